//! Tells the kernel where the code of a process is, and remembers what it was told.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use opbpf_common::arena::{self, MAX_RANGES, PROCESS_SETS, PROCESS_WAYS, Range, Rules};
use opbpf_common::messages::Spill;

use super::Overlay;
use super::tables::{Full, Tables};
use crate::painting::Painting;
use crate::sampler::SharedWords;
use crate::spaces::{Code, History, Space};
use crate::units::{Pid, Time};

pub struct Publisher {
    /// The kernel's process table.
    slots: SharedWords,
    published: HashMap<Pid, Publication>,
    generations: HashMap<u32, Generation>,
    last_generation: u32,
}

struct Publication {
    space: u64,
    /// The counters of the space's timeline when it was published.
    changes: u64,
    removals: u64,
    overlay_version: u64,
    generation: u32,
    slot_value: u64,
}

struct Generation {
    /// The time of the last change of mappings that it reflects.
    known_until: Time,
    /// The last time at which the kernel could still use it, as far as is known.
    in_use_at: Time,
}

impl Publisher {
    pub fn new(slots: SharedWords) -> Self {
        let (published, generations) = (HashMap::default(), HashMap::default());
        Self { slots, published, generations, last_generation: 0 }
    }

    /// In this generation, the kernel had the right rules for code mapped up to this time.
    pub fn known_until(&self, generation: u32) -> Time {
        self.generations.get(&generation).map_or(Time::default(), |it| it.known_until)
    }

    /// Publishes the current mappings of `space`, which has sent `spill`, unless the kernel has them.
    pub fn publish(
        &mut self,
        space: &Space,
        overlay: &Overlay,
        spill: &Spill,
        tables: &mut Tables,
    ) -> Result<(), Full> {
        let mappings = &space.mappings;
        let before = self
            .published
            .get(&space.pid)
            .filter(|it| it.space == space.serial && it.overlay_version == overlay.version);
        let slot = self.slot_for(space.pid);
        let in_kernel = slot.load(Ordering::Relaxed);
        if before.is_some_and(|it| it.changes == mappings.changes() && it.slot_value == in_kernel) {
            return Ok(());
        }
        let generation = match before.filter(|it| it.removals == mappings.removals()) {
            Some(before) => before.generation,
            // The sampler uses 0 for none.
            None => self.last_generation.checked_add(1).unwrap_or(1),
        };
        let slot_value = store(space, overlay, spill.incarnation, generation, tables)?;
        let all_started_by = &self.slots.words()[(PROCESS_SETS - 1) * PROCESS_WAYS];
        all_started_by.fetch_max(spill.head.time_ns, Ordering::Relaxed);
        slot.store(slot_value, Ordering::Release);

        let known = Generation { known_until: mappings.changed_at(), in_use_at: Time::now() };
        if self.generations.insert(generation, known).is_none() {
            self.last_generation = generation;
        }
        let (changes, removals) = (mappings.changes(), mappings.removals());
        let publication = Publication {
            space: space.serial,
            changes,
            removals,
            overlay_version: overlay.version,
            generation,
            slot_value,
        };
        // Samples up to now may have used the generation that this replaces.
        if let Some(replaced) = self.published.insert(space.pid, publication) {
            self.generations.entry(replaced.generation).and_modify(|it| it.in_use_at = Time::now());
        }
        Ok(())
    }

    /// Makes the process spill again if its mappings are no longer those that were published.
    pub fn withdraw_if_changed(&self, space: &Space) {
        if self.published.get(&space.pid).is_some_and(|it| it.changes != space.mappings.changes()) {
            self.withdraw(space.pid);
        }
    }

    pub fn withdraw_all(&self) {
        self.published.keys().for_each(|pid| self.withdraw(*pid));
    }

    /// Forgets what no sample from `time` on can have used.
    pub fn forget_before(&mut self, time: Time, history: &History) {
        let mut gone = Vec::new();
        for (pid, publication) in &self.published {
            let now = Time::now();
            self.generations.entry(publication.generation).and_modify(|it| it.in_use_at = now);
            if history.living_space(*pid).is_none_or(|space| space.serial != publication.space) {
                gone.push(*pid);
            }
        }
        for pid in gone {
            self.withdraw(pid);
            self.published.remove(&pid);
        }
        self.generations.retain(|_, generation| generation.in_use_at >= time);
    }

    pub fn withdraw(&self, pid: Pid) {
        self.owned_by(pid, pid.0).inspect(|slot| slot.store(0, Ordering::Release));
    }

    fn set(&self, pid: Pid) -> &[AtomicU64] {
        &self.slots.words()[arena::process_set(pid.0) as usize * PROCESS_WAYS..][..PROCESS_WAYS]
    }

    /// The slot that `owner` has in the set of `pid`. Free slots have owner 0.
    fn owned_by(&self, pid: Pid, owner: u32) -> Option<&AtomicU64> {
        self.set(pid).iter().find(|slot| arena::split(slot.load(Ordering::Relaxed)).0 == owner)
    }

    /// A process that loses its slot to another spills once, and gets one again.
    fn slot_for(&self, pid: Pid) -> &AtomicU64 {
        (self.owned_by(pid, pid.0).or_else(|| self.owned_by(pid, 0)))
            .unwrap_or_else(|| &self.set(pid)[fastrand::usize(..PROCESS_WAYS)])
    }
}

/// Puts the list of the current mappings of `space` into the arena, and returns the value for its slot.
fn store(
    space: &Space,
    overlay: &Overlay,
    incarnation: u64,
    generation: u32,
    tables: &mut Tables,
) -> Result<u64, Full> {
    let mut painting = Painting::default();
    for mapping in space.mappings.current() {
        if mapping.code != Code::Anonymous || !overlay.hides_generated_code {
            painting.paint(mapping.addresses.clone(), Some(tables.rules(&mapping.code)?));
        }
    }
    for (addresses, rule) in overlay.rules.ranges() {
        painting.paint(addresses, Some(Rules::Fixed(rule)));
    }
    let ranges = painting.ranges().take(MAX_RANGES as usize);
    let ranges: Vec<Range> =
        ranges.map(|(it, rules)| Range { start: it.start.0, end: it.end.0, rules }).collect();
    let head = arena::Space {
        incarnation,
        generation,
        ranges: ranges.len() as u32,
        jvm: overlay.jvm.map_or(Ok(0), |jvm| tables.store(bytemuck::cast_slice(&[jvm])))?,
        common: tables.common_code(&ranges),
    };
    let words = head.encode().into_iter().chain(ranges.into_iter().flat_map(Range::encode));
    Ok(arena::join(space.pid.0, tables.store(&words.collect::<Vec<u64>>())?))
}
