//! Which generated code was at which address, and when.

use std::ops::Range;
use std::sync::Arc;

use super::{Code, Load};
use crate::jit::Frame;
use crate::spaces::Timeline;
use crate::units::{Address, Time};

/// Code at an address.
#[derive(Clone)]
pub struct Placed {
    code: Arc<Code>,
    start: Address,
    /// Unique in its address space.
    pub serial: u64,
}

impl PartialEq for Placed {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Placed {
    pub fn frame(&self, address: Address) -> Frame {
        let (code, offset) = (&self.code, address.0.wrapping_sub(self.start.0));
        let line = code.lines
            [..code.lines.partition_point(|(from, ..)| u64::from(*from) <= offset)]
            .last();
        let place = line
            .map_or((code.function.clone(), 0), |(_, function, line)| (function.clone(), *line));
        Frame { address, body: code.body, places: vec![place] }
    }
}

pub struct CodeMap {
    pub timeline: Timeline<Placed>,
    /// The time of the latest load. A writer may hold back later ones in its buffer.
    pub complete_until: Time,
    pub has_times: bool,
    pub loads: u64,
}

impl CodeMap {
    pub fn new() -> Self {
        Self {
            timeline: Timeline::new(),
            complete_until: Time::default(),
            has_times: false,
            loads: 0,
        }
    }

    /// A load without a time was written at some moment in `written`. If it replaces other code,
    /// neither is trusted during that span; if not, it was always there.
    pub(super) fn apply(&mut self, load: Load, written: Range<Time>) {
        self.loads += 1;
        self.has_times |= load.time.is_some();
        let Load { addresses, code, time, moved_from } = load;
        let replaces = || self.timeline.has_any_in(&addresses);
        let Range { start: old_until, end: from } = match time {
            Some(time) => time..time,
            None if replaces() || moved_from.is_some() => written,
            None => Time::default()..Time::default(),
        };
        if let Some(old) = moved_from {
            self.timeline.end(
                &(old..Address(old.0.saturating_add(addresses.end.0 - addresses.start.0))),
                old_until,
            );
        }
        self.timeline.end(&addresses, old_until);
        self.complete_until = self.complete_until.max(time.unwrap_or_default());
        let placed = Placed { code, start: addresses.start, serial: self.loads };
        self.timeline.map(addresses, placed, from);
    }

    pub fn during(&self, address: Address, first: Time, last: Time) -> Option<&Placed> {
        self.timeline.during(address, first, last).map(|mapping| &mapping.code)
    }
}
