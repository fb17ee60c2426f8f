//! Rules for the interpreter. Its frames have a frame pointer, but the few instructions that build
//! and remove them take a good part of its time, so those are found in its code.

mod aarch64;
mod x86_64;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use opbpf_common::unwind::PackedRule;

use super::structs::{Structs, Unreadable};
use crate::target::Memory;
use crate::units::Address;
use crate::unwind::Overlay;

/// Ten times what a JDK has.
const MAX_CODELETS: usize = 4096;

/// Gives a rule to offsets in the interpreter's code. Later ones cover earlier ones.
type Paint<'a> = &'a mut dyn FnMut(Range<usize>, PackedRule);

/// What no table of the JVM says about the interpreter of one architecture.
struct Port {
    /// How many words below its frame pointer a frame keeps its bytecode pointer: in JDK 8, and
    /// since JDK 9 put the class's mirror above it.
    bytecode_pointer_words: [u16; 2],
    /// The register in which a method gets its caller's stack pointer.
    caller_sp_register: fn(&Interpreter) -> Option<u8>,
    paint: fn(&Interpreter, Paint<'_>),
}

const PORT: Port = if cfg!(target_arch = "aarch64") { aarch64::PORT } else { x86_64::PORT };

pub struct Interpreter {
    pub start: u64,
    pub code: Vec<u8>,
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
            ensure!(
                codelets.len() < MAX_CODELETS,
                "its interpreter has over {MAX_CODELETS} pieces"
            );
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

    pub fn bytecode_pointer_bytes(version: u32) -> u16 {
        8 * PORT.bytecode_pointer_words[usize::from(version > 8)]
    }

    pub fn caller_sp_register(&self) -> Result<u8> {
        (PORT.caller_sp_register)(self).context("its interpreter builds frames in an unknown way")
    }

    pub fn paint(&self, overlay: &mut Overlay) {
        let address = |offset: usize| Address(self.start.wrapping_add(offset as u64));
        (PORT.paint)(self, &mut |offsets, rule| {
            overlay.paint(address(offsets.start)..address(offsets.end), Some(rule))
        });
    }

    /// The pieces at which methods are entered.
    fn entries(&self) -> impl Iterator<Item = Range<usize>> {
        let is_entry = |(_, text): &&(_, String)| text.starts_with("method entry point");
        self.codelets.iter().filter(is_entry).map(|(offsets, _)| offsets.clone())
    }
}
