//! The executable mappings of one address space through time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::units::{Address, Time};

/// `code` was at `addresses` from `from` until just before `until`.
#[derive(Clone, Debug)]
pub struct Mapping<Code> {
    pub addresses: Range<Address>,
    pub code: Code,
    pub from: Time,
    until: Time,
    /// When the kernel last reported it.
    confirmed: Time,
}

impl<Code> Mapping<Code> {
    pub fn lifetime(&self) -> Range<Time> {
        self.from..self.until
    }
}

/// `Code` says what is at an address, so it stays the same when a mapping is split.
#[derive(Debug)]
pub struct Timeline<Code> {
    /// By first address. None overlaps another. Most children run `exec` before they change theirs.
    current: Arc<BTreeMap<Address, Mapping<Code>>>,
    past: Vec<Mapping<Code>>,
    changed_at: Time,
    changes: u64,
    removals: u64,
}

impl<Code: Clone + PartialEq> Timeline<Code> {
    pub fn new() -> Self {
        let (current, past) = (Arc::default(), Vec::new());
        Self { current, past, changed_at: Time::default(), changes: 0, removals: 0 }
    }

    /// The timeline of a child that is forked now.
    pub fn fork(&self) -> Self {
        Self { current: self.current.clone(), past: Vec::new(), ..*self }
    }

    pub fn current(&self) -> impl Iterator<Item = &Mapping<Code>> {
        self.current.values()
    }

    /// The time of the latest change.
    pub fn changed_at(&self) -> Time {
        self.changed_at
    }

    /// Rises with every change.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Rises whenever an address loses its code.
    pub fn removals(&self) -> u64 {
        self.removals
    }

    /// The one mapping that held `address` at all times from `first` to `last`.
    pub fn during(&self, address: Address, first: Time, last: Time) -> Option<&Mapping<Code>> {
        let current = self.current.range(..=address).next_back().map(|(_, mapping)| mapping);
        current.into_iter().chain(self.past.iter().rev()).find(|mapping| {
            mapping.addresses.contains(&address) && mapping.from <= first && last < mapping.until
        })
    }

    /// Where the same code is there already, as after `mprotect`, nothing changes. But code
    /// that a reading has found ahead of its report counts from the report's time.
    pub fn map(&mut self, addresses: Range<Address>, code: Code, time: Time) {
        self.remove(&addresses, |it| (it.code != code || it.from > time).then_some(time));
        let mut next = addresses.start;
        let mut holes = Vec::new();
        for start in self.overlapping(&addresses) {
            let kept = self.current_mut().get_mut(&start).expect("it was just found");
            kept.confirmed = kept.confirmed.max(time);
            holes.push(next..start);
            next = kept.addresses.end;
        }
        let last = next..addresses.end;
        for addresses in holes.into_iter().chain([last]).filter(|hole| !hole.is_empty()) {
            let (code, from, until) = (code.clone(), time, Time::NEVER);
            self.current_mut()
                .insert(addresses.start, Mapping { addresses, code, from, until, confirmed: time });
            self.note_change(time);
        }
    }

    /// Nothing was at `addresses` at `time`. This news may come after that of later mappings.
    pub fn vacate(&mut self, addresses: &Range<Address>, time: Time) {
        self.remove(addresses, |mapping| (mapping.confirmed < time).then_some(time));
    }

    /// Whatever is at `addresses` was there only until `time`.
    pub fn end(&mut self, addresses: &Range<Address>, time: Time) {
        self.remove(addresses, |_| Some(time));
    }

    pub fn current_in(&self, addresses: &Range<Address>) -> Vec<&Mapping<Code>> {
        self.overlapping(addresses).iter().map(|start| &self.current[start]).collect()
    }

    /// If `code` is at `address` now, it was there at `time` already.
    pub fn backdate(&mut self, address: Address, code: &Code, time: Time) {
        let last = self.current_mut().range_mut(..=address).next_back().map(|(_, mapping)| mapping);
        if let Some(mapping) = last.filter(|it| it.addresses.contains(&address) && it.code == *code)
        {
            mapping.from = mapping.from.min(time);
        }
    }

    /// Makes up for reports that were lost from `since` on, given what is mapped at `now`. What has
    /// gone may have gone at any moment in between, so it is trusted only up to `since`.
    pub fn resynchronize(&mut self, mapped: Vec<(Range<Address>, Code)>, since: Time, now: Time) {
        let mut unconfirmed_from = Address(0);
        for (addresses, code) in mapped {
            self.remove(&(unconfirmed_from..addresses.start), |_| Some(since));
            self.remove(&addresses, |mapping| (mapping.code != code).then_some(since));
            unconfirmed_from = addresses.end;
            self.map(addresses, code, now);
        }
        self.remove(&(unconfirmed_from..Address(u64::MAX)), |_| Some(since));
        for mapping in &mut self.past {
            mapping.until = mapping.until.min(since);
        }
    }

    /// Forgets the mappings that no sample from `time` on can be in.
    pub fn forget_before(&mut self, time: Time) {
        self.past.retain(|mapping| mapping.until > time);
    }

    /// The first addresses of the current mappings that overlap `addresses`, ascending.
    fn overlapping(&self, addresses: &Range<Address>) -> Vec<Address> {
        if addresses.is_empty() {
            return Vec::new();
        }
        let mut starts: Vec<Address> = (self.current.range(..addresses.end).rev())
            .take_while(|(_, mapping)| mapping.addresses.end > addresses.start)
            .map(|(start, _)| *start)
            .collect();
        starts.reverse();
        starts
    }

    /// Ends the parts within `addresses` of the mappings for which `end_time` gives a time.
    fn remove(
        &mut self,
        addresses: &Range<Address>,
        end_time: impl Fn(&Mapping<Code>) -> Option<Time>,
    ) {
        for start in self.overlapping(addresses) {
            let Some(until) = end_time(&self.current[&start]) else { continue };
            let mapping = self.current_mut().remove(&start).expect("it was just found");
            let end = mapping.addresses.end;
            for rest in [start..addresses.start, addresses.end..end] {
                if !rest.is_empty() {
                    self.current_mut()
                        .insert(rest.start, Mapping { addresses: rest, ..mapping.clone() });
                }
            }
            let addresses = start.max(addresses.start)..end.min(addresses.end);
            self.past.push(Mapping { addresses, until, ..mapping });
            self.removals += 1;
            self.note_change(until);
        }
    }

    fn current_mut(&mut self) -> &mut BTreeMap<Address, Mapping<Code>> {
        Arc::make_mut(&mut self.current)
    }

    fn note_change(&mut self, time: Time) {
        self.changes += 1;
        self.changed_at = self.changed_at.max(time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESSES: u64 = 24;
    type Snapshot = [Option<u8>; ADDRESSES as usize];

    fn random_range(random: &mut fastrand::Rng) -> Range<Address> {
        let start = random.u64(..ADDRESSES);
        Address(start)..Address(random.u64(start + 1..=ADDRESSES.min(start + 8)))
    }

    fn reading(now: &Snapshot) -> Vec<(Range<Address>, u8)> {
        (0..ADDRESSES)
            .filter_map(|at| Some((Address(at)..Address(at + 1), now[at as usize]?)))
            .collect()
    }

    /// Changes the truth at random, and tells `timeline` unless the report is lost.
    fn change(
        random: &mut fastrand::Rng,
        truth: &mut Vec<Snapshot>,
        timeline: Option<&mut Timeline<u8>>,
    ) {
        let (addresses, time) = (random_range(random), Time(truth.len() as u64));
        let code = (random.u8(..4) > 0).then(|| random.u8(..3));
        let mut now = *truth.last().unwrap();
        now[addresses.start.0 as usize..addresses.end.0 as usize].fill(code);
        truth.push(now);
        match (timeline, code) {
            (Some(timeline), Some(code)) => timeline.map(addresses, code, time),
            (Some(timeline), None) => timeline.vacate(&addresses, time),
            (None, _) => {}
        }
    }

    #[test]
    fn an_address_has_code_during_a_span_exactly_if_that_code_never_left_it() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut timeline, mut truth) = (Timeline::new(), vec![[None; ADDRESSES as usize]]);
            for _ in 0..40 {
                change(&mut random, &mut truth, Some(&mut timeline));
            }
            let oldest = random.usize(..20);
            timeline.forget_before(Time(oldest as u64));
            for _ in 0..300 {
                let (address, first) =
                    (random.usize(..ADDRESSES as usize), random.usize(oldest..=40));
                let last = random.usize(first..=40.min(first + 5));
                let code = truth[first][address];
                let stayed = truth[first..=last].iter().all(|then| then[address] == code);
                let found =
                    timeline.during(Address(address as u64), Time(first as u64), Time(last as u64));
                assert_eq!(found.map(|it| it.code), code.filter(|_| stayed), "seed {seed}");
            }
        }
    }

    #[test]
    fn after_lost_reports_code_that_changed_is_unknown_and_never_wrong() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut timeline, mut truth) = (Timeline::new(), vec![[None; ADDRESSES as usize]]);
            for _ in 0..15 {
                change(&mut random, &mut truth, Some(&mut timeline));
            }
            change(&mut random, &mut truth, None);
            let now = *truth.last().unwrap();
            truth.push(now);
            timeline.resynchronize(reading(&now), Time(16), Time(17));
            for (time, then) in truth.iter().enumerate() {
                for (address, code) in then.iter().enumerate() {
                    let at = Time(time as u64);
                    let found = timeline.during(Address(address as u64), at, at).map(|it| it.code);
                    let is_in_doubt = time == 16 && truth[15][address] != *code;
                    assert_eq!(found, code.filter(|_| !is_in_doubt), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn reports_that_a_reading_has_overtaken_still_date_their_code() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut timeline, mut truth) = (Timeline::new(), vec![[None; ADDRESSES as usize]]);
            let mut reports = Vec::new();
            for time in 1..=10 {
                let (addresses, code) = (random_range(&mut random), random.u8(..3));
                let mut now = *truth.last().unwrap();
                now[addresses.start.0 as usize..addresses.end.0 as usize].fill(Some(code));
                truth.push(now);
                reports.push((addresses, code, Time(time)));
            }
            timeline.resynchronize(reading(&truth[10]), Time(11), Time(12));
            reports.into_iter().for_each(|(at, code, time)| timeline.map(at, code, time));
            for (time, then) in truth.iter().enumerate() {
                for (address, code) in then.iter().enumerate() {
                    let at = Time(time as u64);
                    let found = timeline.during(Address(address as u64), at, at).map(|it| it.code);
                    assert_eq!(found, *code, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn late_news_of_a_vacancy_spares_what_was_mapped_since() {
        let (mut timeline, addresses) = (Timeline::new(), Address(0)..Address(8));
        timeline.map(addresses.clone(), 1, Time(1));
        timeline.map(addresses.clone(), 1, Time(5));
        timeline.vacate(&addresses, Time(4));
        assert_eq!(timeline.during(Address(3), Time(6), Time(6)).map(|it| it.code), Some(1));
    }
}
