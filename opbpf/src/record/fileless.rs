//! The frames of code that is in no file. They belong to one address space, and those of a JIT file
//! may be renamed when it has caught up.

use foldhash::HashMap;

use super::builder::Builder;
use super::code::{self, HotCode, Leaf};
use super::frames::frame;
use super::numbering::{Numbering, SOME};
use crate::jit;
use crate::jit::files::{Naming, News, Placed};
use crate::profile::format::{self, Frame, FrameKind, JitFile, Place};
use crate::resolve::Tally;
use crate::symbols::Name;
use crate::units::{Address, Time};

const ANONYMOUS: &str = "[anonymous code]";
const UNKNOWN: &str = "[unknown]";
const UNKNOWN_JAVA: &str = "[unknown Java method]";

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Java {
        word: u64,
        is_named: bool,
    },
    /// With the serial number of its code, or 0.
    Generated(Address, u64),
    Unknown(Address),
}

pub struct FilelessFrames {
    /// The start of the recording.
    origin: Time,
    /// By space.
    frames: Numbering<(u64, Key), SOME>,
    /// By space and number. These must not be forgotten before they are settled.
    tentative: HashMap<(u64, u64), u32>,
    /// By tentative frame: its code so far and its samples, which count once that is certain.
    uncounted: HashMap<u32, (Option<Placed>, Vec<Leaf>)>,
}

impl FilelessFrames {
    pub fn new(origin: Time) -> Self {
        Self {
            origin,
            frames: Numbering::default(),
            tentative: HashMap::default(),
            uncounted: HashMap::default(),
        }
    }

    pub fn java(
        &mut self,
        word: u64,
        named: Option<&jit::Frame>,
        tally: &Tally,
        builder: &mut Builder,
    ) -> u32 {
        let key = (tally.thread.process.space, Key::Java { word, is_named: named.is_some() });
        self.frames.get_or_add(key, |_| {
            let frame = match named {
                Some(named) => jit_frame(named, builder),
                None => unnamed(FrameKind::Unknown, UNKNOWN_JAVA, Address(0), builder),
            };
            builder.add_frame(frame)
        })
    }

    pub fn generated(&mut self, naming: &Naming, tally: &Tally, builder: &mut Builder) -> u32 {
        let (space, origin) = (tally.thread.process.space, self.origin);
        let mut add = |last: Option<Time>| {
            let frame = generated_frame(naming, builder);
            let last_seen_ns = last.map_or(0, |last| last.since(origin).as_nanos() as u64);
            add_with_time(Frame { last_seen_ns, ..frame }, tally, origin, builder)
        };
        match naming.tentative {
            Some((number, last)) => {
                *self.tentative.entry((space, number)).or_insert_with(|| add(last))
            }
            None => {
                let code = naming.code.as_ref().map_or(0, |code| code.serial);
                self.frames.get_or_add((space, Key::Generated(naming.address, code)), |_| add(None))
            }
        }
    }

    pub fn unknown(&mut self, address: Address, tally: &Tally, builder: &mut Builder) -> u32 {
        self.frames.get_or_add((tally.thread.process.space, Key::Unknown(address)), |_| {
            add_with_time(
                unnamed(FrameKind::Unknown, UNKNOWN, address, builder),
                tally,
                self.origin,
                builder,
            )
        })
    }

    pub fn count(&mut self, space: u64, naming: &Naming, leaf: Leaf, hot: &mut HotCode) {
        if naming.tentative.is_none() {
            return credit(space, naming.code.as_ref(), leaf, hot);
        }
        let (_, leaves) = self
            .uncounted
            .entry(leaf.frame)
            .or_insert_with(|| (naming.code.clone(), Vec::with_capacity(1)));
        match leaves.iter_mut().find(|it| it.event == leaf.event) {
            Some(earlier) => earlier.samples += leaf.samples,
            None => leaves.push(leaf),
        }
    }

    pub fn take_news(&mut self, news: News, hot: &mut HotCode, builder: &mut Builder) {
        for (space, number, naming) in news.settled {
            let Some(frame) = self.tentative.remove(&(space, number)) else { continue };
            if let Some((first_guess, leaves)) = self.uncounted.remove(&frame) {
                let code = naming.as_ref().map_or(first_guess.as_ref(), |it| it.code.as_ref());
                leaves.into_iter().for_each(|leaf| credit(space, code, leaf, hot));
            }
            if let Some(naming) = naming {
                let Frame { places, body, image, .. } = generated_frame(&naming, builder);
                builder.record.namings.push(format::Naming { frame, places, body, image });
            }
        }
        builder.record.jit_files.extend(news.awaited.into_iter().map(|file| JitFile {
            pid: file.pid.0,
            path: file.path.to_string_lossy().into_owned(),
            is_dump: file.is_dump,
            owner: file.owner,
            shares_root: file.shares_root,
            process_start_ticks: file.start_ticks,
            process_start_unix_ns:
                file.started.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos()
                    as u64,
        }));
    }
}

fn credit(space: u64, placed: Option<&Placed>, leaf: Leaf, hot: &mut HotCode) {
    let Some(placed) = placed else { return };
    let key = code::Key::Generated(space, placed.serial);
    if hot.add(key, leaf) {
        hot.set_listing(key, placed.listing(), 0);
    }
}

fn add_with_time(frame: Frame, tally: &Tally, origin: Time, builder: &mut Builder) -> u32 {
    let process = builder.process(tally.thread.process);
    builder.add_frame(Frame {
        process,
        first_seen_ns: tally.first.since(origin).as_nanos() as u64,
        ..frame
    })
}

fn unnamed(kind: FrameKind, label: &str, address: Address, builder: &mut Builder) -> Frame {
    Frame {
        image: builder.image(label.into(), &[]),
        ..frame(kind, builder.function(Name::placeholder(label)), address)
    }
}

fn generated_frame(naming: &Naming, builder: &mut Builder) -> Frame {
    match &naming.code {
        Some(code) => jit_frame(&code.frame(naming.address), builder),
        None => unnamed(FrameKind::Generated, ANONYMOUS, naming.address, builder),
    }
}

fn jit_frame(named: &jit::Frame, builder: &mut Builder) -> Frame {
    let place = |(function, line): &(std::sync::Arc<jit::Function>, u32)| Place {
        function: builder.function(function.name.clone()),
        source_file: builder.source_file(function.source_file.clone()),
        line: *line,
    };
    Frame {
        places: named.places.iter().map(place).collect(),
        kind: FrameKind::Generated.into(),
        image: builder.image(named.body.image().into(), &[]),
        address: named.address.0,
        body: Some(Box::new(named.body.into())),
        ..Frame::default()
    }
}
