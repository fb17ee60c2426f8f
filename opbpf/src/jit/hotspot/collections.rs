//! Whether the JVM may have unloaded a class since some moment. That takes a garbage collection
//! which starts after the class last ran.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::structs::{Field, Structs};
use crate::target::Memory;
use crate::units::Time;

/// Too short to end a class's last call, collect it, and load another class in its place.
const TOO_SOON: Duration = Duration::from_millis(2);

/// Earlier JDKs have a thread that frees compiled code between collections.
const FIRST_WITHOUT_SWEEPER: u32 = 20;
/// This collector does not count all its cycles in every JDK.
pub(super) const UNCOUNTED: &str = "UseShenandoahGC";

pub struct Collections {
    memory: Arc<Memory>,
    heap: u64,
    counter: Field,
    count: Option<u64>,
    /// When the counter was first seen at `count`.
    since: Time,
}

impl Collections {
    /// The first spills of a JVM go by their age alone, as there is no earlier count to compare.
    pub(super) fn new(structs: &Structs, memory: Arc<Memory>) -> Result<Self> {
        let heap = structs.global(&memory, "Universe::_collectedHeap")?;
        let counter = structs.field("CollectedHeap::_total_collections")?;
        let count = counter.at(&memory, heap);
        Ok(Self { memory, heap, counter, count, since: Time::default() })
    }

    /// See [`Jvm::collections`](opbpf_common::unwind::hotspot::Jvm::collections).
    pub(super) fn counter_for_sampler(&self, version: u32, flags: &[&str]) -> u64 {
        let is_enough = version >= FIRST_WITHOUT_SWEEPER && !flags.contains(&UNCOUNTED);
        if is_enough { self.heap.wrapping_add(self.counter.offset) } else { 0 }
    }

    pub fn look(&mut self) {
        let count = self.counter.at(&self.memory, self.heap);
        if std::mem::replace(&mut self.count, count) != count {
            self.since = Time::now();
        }
    }

    pub fn spare_classes_since(&mut self, time: Time) -> bool {
        self.look();
        self.since <= time || Time::now().since(time) <= TOO_SOON
    }
}
