//! The frames of the kernel, its modules and its BPF programs.

use super::builder::Builder;
use super::frames::frame;
use super::numbering::{MANY, Numbering, Recent};
use crate::profile::format::{Frame, FrameKind};
use crate::sampler::KernelCode;
use crate::symbols::KernelSymbols;
use crate::units::{Address, Time};

pub struct KernelFrames {
    pub symbols: KernelSymbols,
    frames: Numbering<Address>,
    /// The image and the function, by their start, of those in the kernel's own text.
    own_functions: Recent<Address, (u32, u32), MANY>,
}

impl KernelFrames {
    pub fn new(symbols: KernelSymbols) -> Self {
        Self { symbols, frames: Numbering::default(), own_functions: Recent::default() }
    }

    /// Forgets the numbers of the last profile.
    pub fn start_profile(&mut self) {
        self.frames.clear();
        self.own_functions.clear();
    }

    pub fn start_slice(&mut self, since: Time, news: Vec<KernelCode>) {
        if self.symbols.start_slice(since, news) {
            self.frames.clear();
        }
    }

    pub fn frame(&mut self, address: Address, builder: &mut Builder) -> u32 {
        if self.symbols.refresh_for(address) {
            self.frames.clear();
        }
        self.frames.get_or_add(address, |_| {
            let (image, function) = match self.symbols.own_start(address) {
                Some(start) => self.own_functions.get_or_add(start, |_| {
                    let (name, module) = self.symbols.name(address);
                    (builder.image(module, &[]), builder.add_symbol(name, start.0))
                }),
                None => {
                    let (name, module) = self.symbols.name(address);
                    let start = if name.is_placeholder { 0 } else { self.symbols.start(address).0 };
                    (builder.image(module, &[]), builder.symbol(name, start))
                }
            };
            builder.add_frame(Frame { image, ..frame(FrameKind::Kernel, function, address) })
        })
    }
}
