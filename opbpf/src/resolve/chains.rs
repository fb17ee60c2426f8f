//! The caller chains that the kernel has sent or the recorder has unwound, by id. The kernel sends
//! each once in an epoch, and a new epoch starts when they take too much memory.

use std::ops::Range;

use opbpf_common::hash::mix;
use opbpf_common::unwind::hotspot::JavaFrame;

use super::OrderedMap;
use crate::profile::Cut;

/// 8 MB.
const MAX_WORDS: usize = 1 << 20;
/// What a chain costs besides its frames.
const OVERHEAD_WORDS: usize = 8;

pub struct RawChain<'a> {
    /// Innermost first, without the leaf.
    pub callers: &'a [u64],
    pub cut: Option<Cut>,
}

struct Kept {
    callers: Range<u32>,
    cut: Option<Cut>,
    epoch: u32,
}

#[derive(Default)]
pub struct Chains {
    by_id: OrderedMap<u64, Kept>,
    /// Of all chains, one after another.
    callers: Vec<u64>,
}

impl Chains {
    pub fn get(&self, id: u64) -> Option<RawChain<'_>> {
        let Kept { callers: Range { start, end }, cut, .. } = *self.by_id.get(&id)?;
        Some(RawChain { callers: &self.callers[start as usize..end as usize], cut })
    }

    /// `frames` starts with a leaf, which is left out.
    pub fn insert(&mut self, id: u64, epoch: u32, frames: &[u64], cut: Option<Cut>) {
        self.by_id.entry(id).or_insert_with(|| {
            let is_frame =
                |word: &&u64| !matches!(JavaFrame::decode(**word), Some(JavaFrame::Method { .. }));
            let start = self.callers.len() as u32;
            self.callers.extend(frames.iter().skip(1).filter(is_frame));
            Kept { callers: start..self.callers.len() as u32, cut, epoch }
        });
    }

    /// Inserts a chain that has no id from the kernel, and returns the one that it gets.
    pub fn insert_unwound(
        &mut self,
        salt: u64,
        epoch: u32,
        frames: &[u64],
        cut: Option<Cut>,
    ) -> u64 {
        let start = mix(mix(salt, epoch.into()), cut.map_or(0, |cut| cut as u64 + 1));
        let id = frames.iter().skip(1).fold(start, |id, address| mix(id, *address));
        self.insert(id, epoch, frames, cut);
        id
    }

    pub fn is_over_budget(&self) -> bool {
        self.words() > MAX_WORDS
    }

    /// Whether a recording without end should let go of them, to keep its memory level.
    pub fn are_many(&self) -> bool {
        self.words() > MAX_WORDS / 16
    }

    /// Moves a chain to a later epoch.
    pub fn renew(&mut self, id: u64, epoch: u32) {
        self.by_id.entry(id).and_modify(|chain| chain.epoch = epoch);
    }

    pub fn keep_only(&mut self, epoch: u32) {
        self.by_id.retain(|_, chain| chain.epoch == epoch);
        let all = std::mem::take(&mut self.callers);
        for Kept { callers, .. } in self.by_id.values_mut() {
            let start = self.callers.len() as u32;
            self.callers.extend(&all[callers.start as usize..callers.end as usize]);
            *callers = start..self.callers.len() as u32;
        }
    }

    fn words(&self) -> usize {
        self.callers.len() + self.by_id.len() * OVERHEAD_WORDS
    }
}
