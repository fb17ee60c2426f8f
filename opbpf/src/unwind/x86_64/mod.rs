//! Where x86-64 rules come from: a file's `.eh_frame` or Go's tables, and for code that lacks an
//! entry there, its machine code.

mod dwarf;
mod frame;
mod go;
pub mod narrow;
mod narrow_edges;
mod stubs;
mod trace;

pub use self::dwarf::TRANSLATION;
use super::rows::Canvas;
use crate::image::{ImageFile, Layout};

pub fn paint(canvas: &mut Canvas<'_>, layout: &Layout, file: &ImageFile) {
    let (frames, module) = (file.call_frames(), file.go_module());
    let (code, start) = canvas.code();
    let end = start.plus(code.len() as u64);
    let in_go = module.into_iter().flat_map(|module| module.functions_from(start));
    let in_go: Vec<_> = in_go.take_while(|it| it.addresses.start < end).collect();
    let described = frames.functions_from(start).iter().map(|it| it.addresses.clone());
    let described = described.take_while(|it| it.start < end);
    let described: Vec<_> = described.chain(in_go.iter().map(|it| it.addresses.clone())).collect();
    let mut open = canvas.open_stretches(layout, described.iter().cloned());
    open.retain(|stretch| !trace::is_padding(&code[stretch.clone()]));
    if !open.is_empty() {
        trace::paint(canvas, &open, &described);
    }
    if let Some(module) = module {
        go::paint(canvas, file, module, &in_go);
    }
    stubs::paint(canvas, layout, frames, &open);
    TRANSLATION.paint(canvas, frames);
    stubs::paint_context_root(canvas);
}
