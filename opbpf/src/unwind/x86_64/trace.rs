//! Derives rules for code that has no call frame information, by following what it does to the
//! stack. musl has none, and nor have GCC's start-up files and much assembly.
//!
//! Nothing says where such functions start, so every place that might is tried. A try counts only
//! if no path contradicts it and one bears it out. What is left goes by frame pointers.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use opbpf_common::unwind::x86_64::Rule;

use super::frame::Frame;
use crate::units::ElfAddress;
use crate::unwind::rows::Canvas;

/// Limits how often failed tries can go over the same code.
const STEPS_PER_INSTRUCTION: usize = 16;
/// The ABI aligns the stack so for a call.
const CALL_ALIGNMENT: i32 = 16;
/// `push %rbp; mov %rsp, %rbp`, and `pop %rbp; ret`
const PROLOGUE: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
const EPILOGUE: &[u8] = &[0x5d, 0xc3];
/// Code with so many in a chunk was built with frame pointers. Following it would add little, and
/// take seconds for a program like Chromium.
const MANY_PROLOGUES: usize = 16;

struct Tracer {
    /// Ascending, with gaps where code is described.
    code: Vec<Instruction>,
    rules: Vec<Option<Rule>>,
    /// Whether the rule is from a function whose try has ended.
    is_settled: Vec<bool>,
    /// Where functions are sure to start, as calls lead there or they are described.
    starts: HashSet<u64>,
    /// The frames at jumps through tables, whose cases nothing else leads to.
    dispatches: BTreeMap<usize, Frame>,
    steps_left: usize,
}

/// What a try has found from its start, or from the end of one call, up to the next calls.
#[derive(Default)]
struct Paths {
    visited: Vec<usize>,
    /// The calls. Some never return, so what follows each may fail by itself.
    calls: Vec<(usize, Frame)>,
    dispatches: Vec<(usize, Frame)>,
    /// The index of the part whose call leads here.
    parent: usize,
    is_borne_out: bool,
    /// Whether it goes on in code that is known, out of sight, or behind a table.
    leads_on: bool,
}

#[derive(PartialEq, Eq)]
enum Contradiction {
    /// The frame is left over, as when a path has run on into the next function.
    FrameRemains,
    /// More is taken from the stack than was put there, as when a try starts inside a function.
    FrameLacks,
}

/// `described` has the functions that have rules from elsewhere, and `open` the rest of the code.
pub fn paint(canvas: &mut Canvas<'_>, open: &[Range<usize>], described: &[Range<ElfAddress>]) {
    let prologues = canvas.find_in(open, PROLOGUE);
    if prologues.len() >= MANY_PROLOGUES {
        for push in prologues {
            canvas.paint(push..push.plus(1), Rule::NO_FRAME);
            canvas.paint(push.plus(1)..push.plus(2), Rule::whole_frame(16));
        }
        for pop in canvas.find_in(open, EPILOGUE) {
            canvas.paint(pop.plus(1)..pop.plus(2), Rule::NO_FRAME);
        }
        return;
    }
    let code = decode(canvas, open, 64);
    let calls = code.iter().filter(|it| it.mnemonic() == Mnemonic::Call).filter_map(target);
    let mut tracer = Tracer {
        rules: vec![None; code.len()],
        is_settled: vec![false; code.len()],
        starts: calls.chain(described.iter().map(|it| it.start.0)).collect(),
        dispatches: BTreeMap::new(),
        steps_left: STEPS_PER_INSTRUCTION * code.len(),
        code,
    };
    tracer.trace();
    let mut first = 0;
    let traced: Vec<_> = tracer.code.iter().zip(tracer.rules).collect();
    for run in traced.chunk_by(|a, b| a.1 == b.1 && a.0.next_ip() == b.0.ip()) {
        if let Some(rule) = traced[first].1 {
            canvas
                .paint(ElfAddress(run[0].0.ip())..ElfAddress(run[run.len() - 1].0.next_ip()), rule);
        }
        first += run.len();
    }
}

/// Whether `code` is only what assemblers and linkers put between functions: `int3` and the `nop`s of
/// each length, which are `66`s and a `2e` before `90` or `0f 1f /0`.
pub fn is_padding(mut code: &[u8]) -> bool {
    loop {
        code = match code {
            [] => return true,
            [0xcc | 0x90, rest @ ..]
            | [0x0f, 0x1f, 0x00, rest @ ..]
            | [0x0f, 0x1f, 0x40, 0, rest @ ..]
            | [0x0f, 0x1f, 0x44, 0, 0, rest @ ..]
            | [0x0f, 0x1f, 0x80, 0, 0, 0, 0, rest @ ..]
            | [0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0, rest @ ..]
            | [0x66 | 0x2e, rest @ ..] => rest,
            _ => return false,
        };
    }
}

pub fn decode(canvas: &Canvas<'_>, open: &[Range<usize>], bits: u32) -> Vec<Instruction> {
    let (bytes, start) = canvas.code();
    let mut code = Vec::new();
    for &Range { start: mut at, end } in open {
        while at < end {
            let address = start.plus(at as u64).0;
            let instruction =
                Decoder::with_ip(bits, &bytes[at..end], address, DecoderOptions::NONE).decode();
            // Linkers pad with zeros, of which an odd number would swallow the next instruction.
            if bytes[at] == 0 && code.last().is_none_or(ends_block) {
                at += 1;
                continue;
            }
            at += instruction.len().max(1);
            code.push(instruction);
        }
    }
    code
}

fn target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

pub fn is_trap(instruction: &Instruction) -> bool {
    matches!(
        instruction.mnemonic(),
        Mnemonic::INVALID | Mnemonic::Int3 | Mnemonic::Ud2 | Mnemonic::Hlt
    )
}

fn ends_block(instruction: &Instruction) -> bool {
    is_trap(instruction)
        || matches!(instruction.mnemonic(), Mnemonic::Jmp | Mnemonic::Ret | Mnemonic::Nop)
}

impl Tracer {
    fn trace(&mut self) {
        for at in 0..self.code.len() {
            if self.starts.contains(&self.code[at].ip()) && self.rules[at].is_none() {
                self.attempt(at, Frame::ENTRY);
            }
        }
        for at in 0..self.code.len() {
            if self.may_start_block(at)
                && !self.attempt(at, Frame::ENTRY)
                && let Some((_, frame)) = self.dispatches.range(..at).next_back()
            {
                self.attempt(at, *frame);
            }
        }
    }

    fn may_start_block(&self, at: usize) -> bool {
        let instruction = &self.code[at];
        let leads_here = |it: &Instruction| {
            it.next_ip() == instruction.ip() && !ends_block(it) && it.mnemonic() != Mnemonic::Call
        };
        self.rules[at].is_none()
            && instruction.mnemonic() != Mnemonic::Nop
            && !is_trap(instruction)
            && !self.code[..at].last().is_some_and(leads_here)
    }

    /// Returns whether the try counts.
    fn attempt(&mut self, start: usize, frame: Frame) -> bool {
        let first = self.code[start];
        let is_sure = frame == Frame::ENTRY && self.starts.contains(&first.ip());
        let mut parts = vec![Paths::default()];
        let mut holds = self.follow(first.ip(), frame, None, &mut parts[0]).is_ok();
        // Only a prologue takes a stack from how a call leaves it to how the next one needs it. A lone
        // `push %rax` is that of a function's cold part.
        let is_aligned =
            |(_, at_call): &(usize, Frame)| at_call.sp.is_some_and(|it| it % CALL_ALIGNMENT == 0);
        let has_prologue = frame == Frame::ENTRY
            && first.op0_register() != Register::RAX
            && parts[0].calls.first().is_some_and(is_aligned);
        // Without one, it is more likely the middle of a function, after a call that never returns.
        holds &= is_sure || parts[0].calls.iter().all(|(_, at_call)| at_call.sp != Frame::ENTRY.sp);
        let mut parent = 0;
        while holds && parent < parts.len() {
            for (call, frame) in std::mem::take(&mut parts[parent].calls) {
                let mut part = Paths { parent, ..Paths::default() };
                match self.follow(self.code[call].next_ip(), frame, Some(frame), &mut part) {
                    Ok(()) => parts.push(part),
                    Err(found) => {
                        part.visited.into_iter().for_each(|at| self.rules[at] = None);
                        holds &= is_sure || found == Contradiction::FrameRemains;
                    }
                }
            }
            parent += 1;
        }
        for index in (1..parts.len()).rev() {
            let Paths { parent, is_borne_out, leads_on, .. } = parts[index];
            parts[parent].is_borne_out |= is_borne_out;
            parts[parent].leads_on |= leads_on;
        }
        let returns = parts[0].is_borne_out;
        let counts = holds && (is_sure || has_prologue || returns);
        for (index, part) in parts.into_iter().enumerate() {
            // What leads nowhere may follow a call that never returns, unless all of a function does.
            let counts = counts && (index == 0 || part.is_borne_out || part.leads_on || !returns);
            for at in part.visited {
                (self.is_settled[at], self.rules[at]) = (counts, self.rules[at].filter(|_| counts));
            }
            self.dispatches.extend(part.dispatches.into_iter().filter(|_| counts));
        }
        counts
    }

    /// Goes along all paths up to their calls. `last_call` is the frame at the one that leads here.
    fn follow(
        &mut self,
        start: u64,
        frame: Frame,
        last_call: Option<Frame>,
        paths: &mut Paths,
    ) -> Result<(), Contradiction> {
        let mut pending = vec![(start, frame)];
        while let Some((address, frame)) = pending.pop() {
            self.steps_left = self.steps_left.checked_sub(1).ok_or(Contradiction::FrameLacks)?;
            let rule = frame.rule().ok_or(Contradiction::FrameLacks)?;
            let is_frameless = frame.sp == Frame::ENTRY.sp && rule != Rule::FramePointer;
            let next = paths.visited.last().map_or(0, |last| last + 1);
            let found = match self.code.get(next) {
                Some(it) if it.ip() == address => Ok(next),
                _ => self.code.binary_search_by_key(&address, Instruction::ip),
            };
            // GCC describes a function's cold part by itself, and jumps there with a frame.
            let Ok(at) = found else {
                paths.leads_on |= address != start;
                continue;
            };
            if self.starts.contains(&address) && (address != start || last_call.is_some()) {
                if address == start {
                    return Err(Contradiction::FrameRemains);
                }
                paths.is_borne_out =
                    is_frameless.then_some(true).ok_or(Contradiction::FrameRemains)?;
                continue;
            }
            match self.rules[at] {
                Some(known) if known == rule => {
                    paths.is_borne_out |= self.is_settled[at] && address != start;
                    paths.leads_on |= address != start;
                    continue;
                }
                Some(Rule::NO_FRAME) => return Err(Contradiction::FrameRemains),
                Some(_) => return Err(Contradiction::FrameLacks),
                None => self.rules[at] = Some(rule),
            }
            paths.visited.push(at);
            let instruction = &self.code[at];
            // After a call that never returns, this is the prologue of the next function.
            if (instruction.op0_register(), instruction.op1_register())
                == (Register::RBP, Register::RSP)
                && self.code[..at].last().is_some_and(|it| it.mnemonic() == Mnemonic::Push)
                && last_call.is_some_and(|it| it.sp.map(|sp| sp + 8) == frame.sp)
            {
                return Err(Contradiction::FrameRemains);
            }
            if frame.reaches_into_another(instruction) {
                return Err(Contradiction::FrameLacks);
            }
            let (next, after) = (instruction.next_ip(), frame.after(instruction));
            match (instruction.mnemonic(), target(instruction)) {
                (Mnemonic::Ret, _) if is_frameless => paths.is_borne_out = true,
                (Mnemonic::Ret, _) => return Err(Contradiction::FrameRemains),
                (Mnemonic::Call, _) => {
                    let depths = frame.sp.zip(last_call.and_then(|it| it.sp));
                    if depths.is_some_and(|(now, then)| (now - then) % CALL_ALIGNMENT != 0) {
                        return Err(Contradiction::FrameRemains);
                    }
                    paths.calls.push((at, frame));
                }
                (Mnemonic::Jmp, Some(target)) => pending.push((target, after)),
                (Mnemonic::Jmp, None) => {
                    paths.dispatches.push((at, frame));
                    paths.leads_on = true;
                }
                (_, Some(target)) => pending.extend([(target, after), (next, after)]),
                _ if is_trap(instruction) => {}
                _ => pending.push((next, after)),
            }
        }
        Ok(())
    }
}
