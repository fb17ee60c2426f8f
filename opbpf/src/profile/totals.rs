//! The account of a recording: what became of every sample, and what to do about those that fared
//! badly.

use std::collections::BTreeMap;

use super::format::Batch;
use crate::text::{count, percent};

/// Losses above this share of the samples taken are a warning.
const LOSS_WARNING_PERCENT: f64 = 0.1;
const UNDELIVERED_WARNING_PERCENT: f64 = 2.0;
/// Below this, a shortfall may be no more than the rounding of a short recording.
const UNDELIVERED_WARNING_SAMPLES: u64 = 5;

/// Why a stack stops short of its thread's outermost frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cut {
    TooDeep,
    UnreadableStack,
    NoUnwindTable,
    UnsupportedRule,
    UnreadableFile,
    BadStackPointer,
    JavaFrame,
    VirtualThread,
    UnknownCode,
    CodeReplaced,
    UnwindMemoryFull,
    RingFull,
    TableFull,
}

impl Cut {
    /// As it stands in files and reports.
    pub const fn reason(self) -> &'static str {
        match self {
            Self::TooDeep => "too deep",
            Self::UnreadableStack => "stack not readable",
            Self::NoUnwindTable => "no unwind table or frame pointer",
            Self::UnsupportedRule => "unsupported unwind rule",
            Self::UnreadableFile => "file not readable",
            Self::BadStackPointer => "bad stack pointer",
            Self::JavaFrame => "Java frame in transition",
            Self::VirtualThread => "virtual thread",
            Self::UnknownCode => "unknown code",
            Self::CodeReplaced => "code replaced",
            Self::UnwindMemoryFull => "unwind memory full",
            Self::RingFull => "ring full",
            Self::TableFull => "count table full",
        }
    }
}

/// Why a sample that was taken is in no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drop {
    TableFull,
    SpillLate,
}

impl Drop {
    /// As it stands in files and reports.
    pub const fn cause(self) -> &'static str {
        match self {
            Self::TableFull => Cut::TableFull.reason(),
            Self::SpillLate => "spill arrived late",
        }
    }
}

/// For the cuts and drops that the user can prevent.
const ADVICE: [(&str, &str); 4] = [
    (
        Cut::TableFull.reason(),
        "Raise --table-entries or lower -F, and see that the recorder gets CPU time",
    ),
    (
        Cut::RingFull.reason(),
        "Raise --ring-size or lower -F, and see that the recorder gets CPU time",
    ),
    (Cut::UnwindMemoryFull.reason(), "Raise --unwind-memory"),
    (Drop::SpillLate.cause(), "Lower -F, and see that the recorder gets CPU time"),
];

/// The totals of one event. `counted` and `dropped` add up to `taken`, and come from other
/// counters than it does.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Runs of the sampler that found a target.
    pub taken: u64,
    /// Samples in the rows of the profile.
    pub counted: u64,
    pub dropped: BTreeMap<String, u64>,
    /// Counted samples whose stacks are cut, by reason.
    pub cut: BTreeMap<String, u64>,
    /// Samples that the recorder had to unwind.
    pub spilled: u64,
    /// Runs of the sampler that found an idle CPU, or a process that is no target.
    pub idle: u64,
    pub bystanders: u64,
    period: u64,
    /// By CPU.
    shortfalls: BTreeMap<u32, f64>,
}

impl Totals {
    pub fn new(period: u64) -> Self {
        Self { period, ..Self::default() }
    }

    pub fn add(&mut self, batch: &Batch) {
        self.taken += batch.taken;
        self.counted += batch.counts.iter().sum::<u64>();
        self.spilled += batch.spilled;
        self.idle += batch.idle;
        self.bystanders += batch.bystanders;
        for (sums, more) in [(&mut self.dropped, &batch.dropped), (&mut self.cut, &batch.cut)] {
            for (name, samples) in more {
                *sums.entry(name.clone()).or_default() += samples;
            }
        }
        let runs = (batch.idle + batch.bystanders + batch.taken) as f64;
        if runs > 0.0 && self.period > 0 {
            let missing = batch.event_count as f64 / self.period as f64 - runs;
            *self.shortfalls.entry(batch.cpu).or_default() += missing * batch.taken as f64 / runs;
        }
    }

    pub fn all_dropped(&self) -> u64 {
        self.dropped.values().sum()
    }

    pub fn whole(&self) -> u64 {
        self.counted.saturating_sub(self.cut.values().sum())
    }

    /// An estimate of the targets' samples for which the kernel never ran the sampler. On each CPU,
    /// the event's own count says how many runs were due, and the targets bear the missing ones in
    /// the proportion in which they had the others.
    pub fn undelivered(&self) -> u64 {
        self.shortfalls.values().map(|samples| *samples as u64).sum()
    }

    pub fn undelivered_percent(&self) -> f64 {
        percent(self.undelivered(), self.taken + self.undelivered())
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (losses, fate) in [(&self.dropped, "were dropped"), (&self.cut, "lost their callers")] {
            for (cause, advice) in ADVICE {
                let samples = losses.get(cause).copied().unwrap_or(0);
                let share = percent(samples, self.taken);
                if share > LOSS_WARNING_PERCENT {
                    warnings.push(format!(
                        "{} samples ({share:.1}%) {fate}: {cause}. {advice}",
                        count(samples)
                    ));
                }
            }
        }
        let share = self.undelivered_percent();
        if share > UNDELIVERED_WARNING_PERCENT && self.undelivered() >= UNDELIVERED_WARNING_SAMPLES
        {
            warnings.push(format!(
                "the kernel did not deliver about {share:.1}% of the samples that were due. Timers \
                 come late in a busy virtual machine, and other BPF tools can hold samples off. \
                 Lower -F"
            ));
        }
        warnings
    }
}
