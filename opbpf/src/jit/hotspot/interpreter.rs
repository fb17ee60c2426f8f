//! Rules for the interpreter on x86-64. Its frames have a frame pointer, but the few instructions
//! that build and remove them take a good part of its time, so those are found in its code.

use std::ops::Range;

use anyhow::Result;
use memchr::memmem;
use opbpf_common::unwind::x86_64::{R11, R13, RAX, RBX, RDI, ReturnAt, Rule};

use super::structs::{Structs, Unreadable};
use crate::target::Memory;
use crate::units::Address;
use crate::unwind::Overlay;

/// `pop %rax; lea -8(%rsp,%rcx,8), %r14`: takes the return address, to put the locals below it.
const TAKES_RETURN_ADDRESS: &[u8] = &[0x58, 0x4c, 0x8d, 0x74, 0xcc, 0xf8];
/// `push %rax; push %rbp; mov %rsp, %rbp; push %r13`
const STARTS_FRAME: &[u8] = &[0x50, 0x55, 0x48, 0x8b, 0xec, 0x41, 0x55];
/// `lea N(%r13), %r13`, which `push %rbx` follows to put the method into the frame.
const FINDS_BYTECODE: &[u8] = &[0x4d, 0x8d, 0x6d];

/// A return is `leave`, a `pop` of the return address, a move of the caller's stack pointer into
/// rsp, perhaps some bookkeeping, and a jump.
struct Return {
    leave_and_pop: &'static [u8],
    restore: &'static [u8],
    jump: &'static [u8],
    sp: u8,
    return_address: u8,
}

const RETURNS: [Return; 2] = [
    // From bytecode.
    Return {
        leave_and_pop: &[0xc9, 0x41, 0x5d],
        restore: &[0x48, 0x8b, 0xe3],
        jump: &[0x41, 0xff, 0xe5],
        sp: RBX,
        return_address: R13,
    },
    // From a native method.
    Return {
        leave_and_pop: &[0xc9, 0x5f],
        restore: &[0x49, 0x8b, 0xe3],
        jump: &[0xff, 0xe7],
        sp: R11,
        return_address: RDI,
    },
];
const MAX_RETURN_BYTES: usize = 64;

pub struct Interpreter {
    start: u64,
    code: Vec<u8>,
    /// The pieces of the code, with their descriptions.
    codelets: Vec<(Range<usize>, String)>,
}

impl Interpreter {
    pub fn read(structs: &Structs, memory: &Memory) -> Result<Self> {
        let queue = structs.global(memory, "AbstractInterpreter::_code")?;
        let start = structs.get(memory, queue, "StubQueue::_stub_buffer")?;
        let code = memory
            .bytes(start, structs.get(memory, queue, "StubQueue::_queue_end")?)
            .ok_or(Unreadable)?;
        let (size, description) = (
            structs.field("InterpreterCodelet::_size")?,
            structs.field("InterpreterCodelet::_description")?,
        );
        let (mut codelets, mut at) = (Vec::new(), 0);
        // Each is aligned to at least 16 bytes.
        while let Some(bytes @ 16..) = code.get(at..).and_then(|rest| size.of(rest)) {
            let text = description.of(&code[at..]).and_then(|address| memory.text(address));
            let end = at.saturating_add(bytes as usize).min(code.len());
            codelets.push((at..end, text.unwrap_or_default()));
            at = end;
        }
        Ok(Self { start, code, codelets })
    }

    /// From JDK 9 on, this is the last piece to be generated.
    pub fn is_known_complete(&self) -> bool {
        self.codelets.last().is_some_and(|(_, text)| text == "deoptimization entry points")
    }

    pub fn paint(&self, overlay: &mut Overlay) {
        let address = |offset: usize| Address(self.start.wrapping_add(offset as u64));
        let mut paint = |offsets: Range<usize>, rule: Rule| {
            overlay.paint(address(offsets.start)..address(offsets.end), Some(rule))
        };
        paint(0..self.code.len(), Rule::Interpreted { is_unfinished: false });
        for (codelet, _) in
            self.codelets.iter().filter(|(_, text)| text.starts_with("method entry point"))
        {
            self.paint_entry(codelet.clone(), &mut paint);
        }
        for Return { leave_and_pop, restore, jump, sp, return_address } in RETURNS {
            let rule = |return_at: ReturnAt| Rule::Handover { sp, return_at, enters_method: false };
            for at in memmem::find_iter(&self.code, &[leave_and_pop, restore].concat()) {
                let popped = at + leave_and_pop.len();
                let jump_at = self.find(popped..popped + MAX_RETURN_BYTES, jump);
                paint(at + 1..popped, rule(ReturnAt::Top));
                paint(
                    popped..jump_at.unwrap_or(popped) + 1,
                    rule(ReturnAt::Register(return_address)),
                );
            }
        }
    }

    /// A caller passes its stack pointer in r13. Entries for intrinsics never build a frame.
    fn paint_entry(&self, codelet: Range<usize>, paint: &mut impl FnMut(Range<usize>, Rule)) {
        let rule = |return_at: ReturnAt| Rule::Handover { sp: R13, return_at, enters_method: true };
        let Some(frame) = self.find(codelet.clone(), STARTS_FRAME) else {
            return paint(codelet, rule(ReturnAt::Top));
        };
        let has_frame_pointer = frame + STARTS_FRAME.len();
        paint(codelet.start..frame + 2, rule(ReturnAt::Top));
        paint(frame + 2..has_frame_pointer, rule(ReturnAt::AboveRbp));
        if let Some(taken) = self.find(codelet.start..frame, TAKES_RETURN_ADDRESS) {
            paint(taken + 1..frame + 1, rule(ReturnAt::Register(RAX)));
        }
        if let Some(found) = self.find(has_frame_pointer..has_frame_pointer + 24, FINDS_BYTECODE) {
            paint(
                has_frame_pointer..found + FINDS_BYTECODE.len() + 2,
                Rule::Interpreted { is_unfinished: true },
            );
        }
    }

    fn find(&self, within: Range<usize>, pattern: &[u8]) -> Option<usize> {
        let code = self.code.get(within.start..within.end.min(self.code.len()))?;
        memmem::find(code, pattern).map(|at| within.start + at)
    }
}
