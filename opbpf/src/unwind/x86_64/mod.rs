//! Where x86-64 rules come from: a file's `.eh_frame`, and for the few well-known pieces of code
//! that lack an entry there, their machine code.

mod dwarf;
mod stubs;

use opbpf_common::unwind::x86_64::{RSP, Rule, Slot};

use super::rows::Canvas;
use crate::image::{CallFrames, Layout};

pub fn paint(canvas: &mut Canvas, layout: &Layout, frames: &CallFrames) {
    stubs::paint(canvas, layout, frames);
    dwarf::paint(canvas, frames);
}

/// The rule where `words` have been pushed since the call, and no register has been changed.
const fn pushed(words: i32) -> Rule {
    let offset_bytes = 8 + 8 * words;
    Rule::Offset { base: RSP, offset_bytes, rbp: Slot::UNCHANGED, rbx: Slot::UNCHANGED }
}
