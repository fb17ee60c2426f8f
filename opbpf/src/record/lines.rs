//! Adds source lines and inlined functions to frames that are written already. A file's DWARF is
//! read once, when nothing maps it any longer or the recording has ended, so it costs a running
//! target nothing.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};

use anyhow::Result;

use super::builder::Builder;
use crate::image::ImageFile;
use crate::profile::format::{Naming, Place};
use crate::symbols::Name;
use crate::symbols::debug_info::{self, Source};
use crate::units::ElfAddress;

pub struct Job {
    /// Of the image, for messages.
    pub path: String,
    pub dwarf_file: Arc<ImageFile>,
    pub frames: Vec<Unplaced>,
}

/// A frame that has a function but no line.
pub struct Unplaced {
    pub frame: u32,
    pub address: ElfAddress,
    pub function: u32,
    pub is_placeholder: bool,
}

pub struct Done(Job, Result<Vec<Vec<Source>>>);

/// Starts the thread that does jobs. It ends when the sender is dropped and all are done.
pub fn start(give_up: Arc<AtomicBool>) -> (mpsc::Sender<Job>, mpsc::Receiver<Done>) {
    let (jobs, waiting) = mpsc::channel::<Job>();
    let (done, results) = mpsc::channel();
    std::thread::spawn(move || {
        waiting.into_iter().try_for_each(|job| {
            let addresses: Vec<ElfAddress> = job.frames.iter().map(|frame| frame.address).collect();
            let sources = debug_info::look_up(&job.dwarf_file, &addresses, &give_up);
            done.send(Done(job, sources)).ok()
        })
    });
    (jobs, results)
}

impl Done {
    pub fn add_to(self, builder: &mut Builder) -> Result<(), String> {
        let Self(job, sources) = self;
        let sources =
            sources.map_err(|error| format!("no source lines for {}: {error:#}", job.path))?;
        for (unplaced, sources) in job.frames.iter().zip(sources).filter(|(_, it)| !it.is_empty()) {
            let place = |(depth, source): (usize, Source)| Place {
                // A symbol is the better name: DWARF calls `malloc` `__GI___libc_malloc`.
                function: match (depth, source.symbol.as_bytes()) {
                    (0, symbol) if symbol.is_empty() || !unplaced.is_placeholder => {
                        unplaced.function
                    }
                    (_, b"") => builder.function(Name::placeholder("[inlined]")),
                    (_, symbol) => builder.function(Name::of_exact_symbol(symbol)),
                },
                source_file: builder.source_file(source.file),
                line: source.line,
            };
            let places = sources.into_iter().enumerate().map(place).collect();
            builder.record.namings.push(Naming {
                frame: unplaced.frame,
                places,
                ..Naming::default()
            });
        }
        Ok(())
    }
}
