//! Rules for code that toolchains leave without call frame information and without a frame pointer.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use opbpf_common::unwind::End;
use opbpf_common::unwind::x86_64::{Rule, Slot};

use crate::image::{CallFrames, Layout};
use crate::units::ElfAddress;
use crate::unwind::rows::{Canvas, MAX_STUB_BYTES};

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// `sub $8, %rsp`
const ALIGN_STACK: &[u8] = &[0x48, 0x83, 0xec, 0x08];
/// `push ...(%rip)`, with which the header of a lazy PLT starts.
const PUSH_FROM_GOT: &[u8] = &[0xff, 0x35];
/// `mov $15, %rax; syscall`
const SIGRETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// `syscall; test %rax, %rax`
const CLONE: &[u8] = &[0x0f, 0x05, 0x48, 0x85, 0xc0];
/// `syscall; test %eax, %eax; jnz PARENT`, and in the child `xor %ebp, %ebp; pop %rdi; call *%r9`
const MUSL_CLONE: &[u8] = &[0x0f, 0x05, 0x85, 0xc0, 0x75, 0x0f, 0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];
/// `mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi`
const END_OF_CONTEXT: &[u8] = &[0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24, 0x48, 0x85, 0xff];
/// `push %r11`, with which the header of mold's PLT starts.
const PUSH_R11: &[u8] = &[0x41, 0x53];
/// `xor %ebp, %ebp`
const CLEAR_EBP: &[u8] = &[0x31, 0xed];
const MAX_ENTRY_INSTRUCTIONS: usize = 16;

const fn pushed(words: i32) -> Rule {
    Rule::pushed(words, Slot::UNCHANGED)
}

/// `open` has the stretches of code that are not described.
pub fn paint(canvas: &mut Canvas<'_>, layout: &Layout, frames: &CallFrames, open: &[Range<usize>]) {
    paint_plt(canvas, layout);
    paint_init_and_fini(canvas, layout);
    paint_sigreturn(canvas);
    paint_musl_clone(canvas, open);
    paint_entry(canvas, layout, frames);
    // glibc ends `clone`'s entry before the system call, since the child has another stack.
    let addresses = canvas.addresses().clone();
    let from = ElfAddress(addresses.start.0.saturating_sub(MAX_STUB_BYTES));
    let ends = frames.functions_from(from).iter().map(|function| function.addresses.end);
    for end in ends.take_while(|end| *end < addresses.end) {
        if canvas.code_at(end).starts_with(CLONE) {
            canvas.paint_gap(frames, end, Rule::Clone);
        }
    }
}

/// The dynamic linker's entry point has no rule that says that it is the outermost frame. Nor has that
/// of a program built with musl or an old glibc, which clears rbp and makes a call that never returns.
fn paint_entry(canvas: &mut Canvas<'_>, layout: &Layout, frames: &CallFrames) {
    canvas.paint_gap(frames, layout.entry, Rule::Stop(End::Root));
    let code = canvas.code_at(layout.entry);
    let first = code.strip_prefix(ENDBR64).unwrap_or(code);
    if !first.strip_prefix(&[0x48]).unwrap_or(first).starts_with(CLEAR_EBP) {
        return;
    }
    let decoder = Decoder::with_ip(64, code, layout.entry.0, DecoderOptions::NONE);
    let call =
        decoder.into_iter().take(MAX_ENTRY_INSTRUCTIONS).find(|it| it.mnemonic() == Mnemonic::Call);
    if let Some(call) = call {
        canvas.paint(layout.entry..ElfAddress(call.next_ip()), Rule::Stop(End::Root));
    }
}

/// The function of a coroutine from glibc's `makecontext` returns to the first byte of this code.
pub fn paint_context_root(canvas: &mut Canvas<'_>) {
    for body in canvas.find(END_OF_CONTEXT) {
        let guard = ElfAddress(body.0.saturating_sub(ENDBR64.len() as u64));
        let start = if canvas.code_at(guard).starts_with(ENDBR64) { guard } else { body };
        canvas.paint(ElfAddress(start.0.saturating_sub(1))..body.plus(1), Rule::Stop(End::Root));
    }
}

fn paint_musl_clone(canvas: &mut Canvas<'_>, open: &[Range<usize>]) {
    for call in canvas.find_in(open, MUSL_CLONE) {
        let (child, parent) = (call.plus(6), call.plus(6 + 0x0f));
        canvas.paint(call..child, Rule::Clone);
        canvas.paint(child..parent, Rule::Stop(End::Root));
        canvas.paint(parent..parent.plus(1), pushed(0));
    }
}

/// lld describes no PLT, and no linker describes that of a static program.
fn paint_plt(canvas: &mut Canvas<'_>, layout: &Layout) {
    for section in layout.plt_sections() {
        canvas.paint(section.addresses(), pushed(0));
    }
    let Some(plt) = layout.section(".plt") else { return };
    if canvas.code_at(plt.address).strip_prefix(ENDBR64).is_some_and(|it| it.starts_with(PUSH_R11))
    {
        canvas.paint(plt.address.plus(6)..plt.address.plus(12), pushed(1));
        canvas.paint(plt.address.plus(12)..plt.address.plus(18), pushed(2));
    }
    if canvas.code_at(plt.address).starts_with(PUSH_FROM_GOT) {
        let first_entry = plt.address.plus(16);
        let pushed_from = if canvas.code_at(first_entry).starts_with(ENDBR64) { 9 } else { 11 };
        canvas.paint(plt.addresses(), Rule::Plt { pushed_from });
        canvas.paint(plt.address..first_entry, pushed(2));
        canvas.paint(plt.address..plt.address.plus(6), pushed(1));
    }
}

/// `_init` is often the first code of its file to run, and so takes a slow page fault.
fn paint_init_and_fini(canvas: &mut Canvas<'_>, layout: &Layout) {
    for section in [".init", ".fini"].into_iter().filter_map(|name| layout.section(name)) {
        let code = canvas.code_at(section.address);
        if let Some(body) = code.strip_prefix(ENDBR64).unwrap_or(code).strip_prefix(ALIGN_STACK) {
            let body_start = section.address.plus((code.len() - body.len()) as u64);
            let final_return = section.address.plus(section.bytes.saturating_sub(1));
            canvas.paint(section.addresses(), pushed(0));
            canvas.paint(body_start..final_return, pushed(1));
        }
    }
}

/// musl does not describe its signal trampoline. A handler returns to its first byte, so the rule
/// is looked up for the byte before.
fn paint_sigreturn(canvas: &mut Canvas<'_>) {
    for start in canvas.find(SIGRETURN) {
        let end = start.plus(SIGRETURN.len() as u64);
        canvas.paint(ElfAddress(start.0.saturating_sub(1))..end, Rule::Signal);
    }
}
