//! Translates DWARF call frame information into rules. Expressions are not interpreted: the few
//! forms that linkers, compilers and hand-written assembly use are recognized.

use std::ops::Range;

use gimli::{
    CfaRule, EndianSlice, LittleEndian, Reader, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindTableRow, X86_64,
};
use opbpf_common::unwind::End;
use opbpf_common::unwind::x86_64::{RSP, Rule, Slot};

use crate::image::{CallFrames, Function};
use crate::units::ElfAddress;
use crate::unwind::rows::Canvas;

const DW_OP_DEREF: u8 = 0x06;
const DW_OP_PLUS_UCONST: u8 = 0x23;
const DW_OP_LIT0: u8 = 0x30;
const DW_OP_BREG0: u8 = 0x70;
const DW_OP_BREG_RBP: u8 = 0x76;

pub fn paint(canvas: &mut Canvas<'_>, frames: &CallFrames) {
    let addresses = canvas.addresses().clone();
    let mut context = UnwindContext::new();
    for function in frames.functions_from(addresses.start) {
        if function.addresses.start >= addresses.end {
            break;
        }
        if function.is_signal_trampoline {
            canvas.paint(function.addresses.clone(), Rule::Signal);
        } else if each_rule(frames, function, &mut context, |range, rule| canvas.paint(range, rule))
            .is_err()
        {
            canvas.paint(function.addresses.clone(), Rule::Stop(End::UnsupportedRule));
        }
    }
}

/// The rules in an `.eh_frame` that describes one function, by offsets in that function.
pub fn rules_of_one_function(eh_frame: &[u8]) -> Vec<(Range<u64>, Rule)> {
    // Its addresses are relative, so any will do that leaves room for the code before it.
    let frames = CallFrames::index(eh_frame.into(), ElfAddress(1 << 40));
    let mut rules = Vec::new();
    if let Some(function) = frames.functions_from(ElfAddress(0)).first() {
        let offset = |address: ElfAddress| address.0.saturating_sub(function.addresses.start.0);
        let add = |range: Range<ElfAddress>, rule: Rule| {
            rules.push((offset(range.start)..offset(range.end), rule))
        };
        each_rule(&frames, function, &mut UnwindContext::new(), add).ok();
    }
    rules
}

fn each_rule(
    frames: &CallFrames,
    function: &Function,
    context: &mut UnwindContext<usize>,
    mut receive: impl FnMut(Range<ElfAddress>, Rule),
) -> gimli::Result<()> {
    let (section, bases) = frames.section();
    let bytes_of = |expression: &UnwindExpression<usize>| -> &[u8] {
        expression.get(&section).map(|expression| expression.0.slice()).unwrap_or_default()
    };
    let mut rows = frames.entry(function)?.rows(&section, bases, context)?;
    while let Some(row) = rows.next_row()? {
        let start = ElfAddress(row.start_address()).max(function.addresses.start);
        let end = ElfAddress(row.end_address()).min(function.addresses.end);
        receive(start..end, rule(row, bytes_of).unwrap_or(Rule::Stop(End::UnsupportedRule)));
    }
    Ok(())
}

fn rule<'a>(
    row: &UnwindTableRow<usize>,
    bytes_of: impl Fn(&UnwindExpression<usize>) -> &'a [u8],
) -> Option<Rule> {
    let slot = |register: Register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Slot::UNCHANGED,
        Some(RegisterRule::Offset(offset_bytes)) => Slot::at_cfa(offset_bytes),
        Some(RegisterRule::Expression(at)) if bytes_of(&at) == [DW_OP_BREG_RBP, 0] => Slot::AT_RBP,
        Some(_) => Slot::LOST,
    };
    let (rbp, rbx) = (slot(X86_64::RBP), slot(X86_64::RBX));
    let return_address = row.register(X86_64::RA)?;
    if return_address == RegisterRule::Undefined {
        return Some(Rule::Stop(End::Root));
    }
    // Code that switches stacks, such as `longjmp`, gives the stack pointer a rule of its own.
    if row.register(X86_64::RSP).is_some_and(|rule| rule != RegisterRule::ValOffset(0)) {
        return None;
    }
    match (row.cfa(), return_address) {
        (CfaRule::RegisterAndOffset { register, offset }, return_address) => {
            let base = general(*register)?;
            let offset_bytes = Rule::OFFSET_BYTES.contains(offset).then_some(*offset as i32)?;
            match return_address {
                RegisterRule::Offset(-8) => Some(Rule::Offset { base, offset_bytes, rbp, rbx }),
                RegisterRule::Register(holder) if base == RSP => {
                    Some(Rule::ReturnInRegister { register: general(holder)?, offset_bytes })
                }
                _ => None,
            }
        }
        (CfaRule::Expression(expression), RegisterRule::Offset(-8)) => {
            plt(bytes_of(expression)).or_else(|| indirect(bytes_of(expression), rbp, rbx))
        }
        (CfaRule::Expression(_), _) => None,
    }
}

fn general(register: Register) -> Option<u8> {
    (register.0 < 16).then_some(register.0 as u8)
}

/// `rsp + 8 + (((rip & 15) >= N) << 3)`, which GNU ld and gold write for the PLT.
fn plt(expression: &[u8]) -> Option<Rule> {
    let &[0x77, 8, 0x80, 0, 0x3f, 0x1a, literal, 0x2a, 0x33, 0x24, 0x22] = expression else {
        return None;
    };
    Some(Rule::Plt { pushed_from: literal.checked_sub(DW_OP_LIT0)? })
}

/// `*(register + offset)`, and perhaps `+ constant`: GCC's realigned frames and OpenSSL's assembly.
fn indirect(expression: &[u8], rbp: Slot, rbx: Slot) -> Option<Rule> {
    let mut rest = EndianSlice::new(expression, LittleEndian);
    let base = general(Register(rest.read_u8().ok()?.checked_sub(DW_OP_BREG0)?.into()))?;
    let offset_bytes = rest.read_sleb128().ok()?.try_into().ok()?;
    let add_words = match *rest.slice() {
        [DW_OP_DEREF] => 0,
        [DW_OP_DEREF, DW_OP_PLUS_UCONST, bytes @ 0..0x80] if bytes % 8 == 0 => bytes / 8,
        _ => return None,
    };
    Some(Rule::Indirect { base, offset_bytes, add_words, rbp, rbx })
}
