//! The account of a recording: what became of every sample, and what to do about those that fared
//! badly.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::format::{Batch, Event};
use crate::text::{count, percent};

/// Losses above this share of the samples taken are a warning.
const LOSS_WARNING_PERCENT: f64 = 0.1;
const UNDELIVERED_WARNING_PERCENT: f64 = 2.0;
/// Below this, a shortfall may be no more than the rounding of a short recording.
const UNDELIVERED_WARNING_SAMPLES: u64 = 5;
/// Of the time, multiplexed or throttled.
const OFF_WARNING_PERCENT: f64 = 0.1;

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
    ShortCopy,
    Unchecked,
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
            Self::ShortCopy => "stack copy too small",
            Self::Unchecked => "by frame pointers alone",
        }
    }
}

/// Why a sample that was taken is in no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drop {
    TableFull,
    SpillLate,
    RingFull,
    PerfRingFull,
}

impl Drop {
    /// As it stands in files and reports.
    pub const fn cause(self) -> &'static str {
        match self {
            Self::TableFull => Cut::TableFull.reason(),
            Self::SpillLate => "spill arrived late",
            Self::RingFull => Cut::RingFull.reason(),
            Self::PerfRingFull => "perf ring full",
        }
    }
}

/// For the cuts and drops that the user can prevent.
const ADVICE: [(&str, &str); 6] = [
    (
        Cut::TableFull.reason(),
        "Raise --table-entries or sample less often, and see that the recorder gets CPU time",
    ),
    (
        Cut::RingFull.reason(),
        "Raise --ring-size or sample less often, and see that the recorder gets CPU time",
    ),
    (
        Drop::PerfRingFull.cause(),
        "Lower --stack-size, sample less often, or raise --ring-size and with it ulimit -Hl",
    ),
    (Cut::UnwindMemoryFull.reason(), "Raise --unwind-memory"),
    (Cut::ShortCopy.reason(), "Raise --stack-size, or use the bpf engine"),
    (Drop::SpillLate.cause(), "Sample less often, and see that the recorder gets CPU time"),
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
    /// What left the kernel for the counted samples: entries of its tables, and single samples.
    pub entries: u64,
    /// Runs of the sampler that found an idle CPU, or a process that is no target.
    pub idle: u64,
    pub bystanders: u64,
    /// What the rows stand for in the event's unit, scaled for the time in which it was off.
    pub events: u64,
    enabled_ns: u64,
    multiplexed_ns: u64,
    /// An estimate of those that the targets have lost to throttling.
    throttled_samples: f64,
    event: Event,
    /// By CPU.
    shortfalls: BTreeMap<u32, f64>,
}

fn add_each<K: Clone + Ord, V: AddAssign + Copy + Default>(
    sums: &mut BTreeMap<K, V>,
    more: &BTreeMap<K, V>,
) {
    more.iter().for_each(|(key, part)| *sums.entry(key.clone()).or_default() += *part);
}

impl Totals {
    pub fn new(event: &Event) -> Self {
        Self { event: event.clone(), ..Self::default() }
    }

    pub fn add(&mut self, batch: &Batch) {
        self.taken += batch.taken;
        self.counted += batch.counts.iter().sum::<u64>();
        self.spilled += batch.spilled;
        self.entries += batch.entries;
        self.idle += batch.idle;
        self.bystanders += batch.bystanders;
        add_each(&mut self.dropped, &batch.dropped);
        add_each(&mut self.cut, &batch.cut);
        self.events = batch.row_events(self.event.period).fold(self.events, u64::saturating_add);
        self.enabled_ns += batch.enabled_ns;
        self.multiplexed_ns += batch.multiplexed_ns;
        let unthrottled_ns = batch.enabled_ns.saturating_sub(batch.throttled_ns).max(1);
        self.throttled_samples +=
            batch.taken as f64 * batch.throttled_ns as f64 / unthrottled_ns as f64;
        let runs = (batch.idle + batch.bystanders + batch.taken) as f64;
        if self.event.period > 0 && (runs > 0.0 || self.event.follows_threads) {
            let missing = batch.event_count as f64 / self.event.period as f64 - runs;
            let targets_share = if runs > 0.0 { batch.taken as f64 / runs } else { 1.0 };
            *self.shortfalls.entry(batch.cpu).or_default() += missing * targets_share;
        }
    }

    /// Adds the totals of the same event in another profile.
    pub(super) fn merge(&mut self, more: &Self) {
        for (sum, part) in [
            (&mut self.taken, more.taken),
            (&mut self.counted, more.counted),
            (&mut self.spilled, more.spilled),
            (&mut self.entries, more.entries),
            (&mut self.idle, more.idle),
            (&mut self.bystanders, more.bystanders),
            (&mut self.events, more.events),
            (&mut self.enabled_ns, more.enabled_ns),
            (&mut self.multiplexed_ns, more.multiplexed_ns),
        ] {
            *sum += part;
        }
        self.throttled_samples += more.throttled_samples;
        add_each(&mut self.dropped, &more.dropped);
        add_each(&mut self.cut, &more.cut);
        add_each(&mut self.shortfalls, &more.shortfalls);
    }

    /// The share of the time in which other events had the PMU.
    pub fn multiplexed_percent(&self) -> f64 {
        percent(self.multiplexed_ns, self.enabled_ns)
    }

    /// The share of the targets' time in which the kernel held the event back. It throttles a clock
    /// on an idle CPU too, where no timer tick starts its count of samples again.
    pub fn throttled_percent(&self) -> f64 {
        100.0 * self.throttled_samples / (self.taken as f64 + self.throttled_samples).max(1.0)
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
                "the kernel did not deliver about {share:.1}% of the samples that were due. {}",
                self.why_undelivered()
            ));
        }
        warnings.extend(self.time_off_warnings());
        warnings
    }

    fn why_undelivered(&self) -> &'static str {
        match &self.event {
            Event { has_blind_mode: true, follows_threads: true, .. } => {
                "That is time in the mode that is not sampled, and in threads that ran for less \
                 than a period. The bpf engine sees both"
            }
            Event { has_blind_mode: true, .. } => "That is time in the mode that is not sampled",
            Event { follows_threads: true, .. } => {
                "Each thread starts a period of its own, so short ones are missed. Sample more \
                 often, or use the bpf engine"
            }
            event if event.is_time() => {
                "Timers come late in a busy virtual machine, and other BPF tools can hold samples \
                 off. Sample less often"
            }
            _ => "Other events and other BPF tools can hold samples off. Sample less often",
        }
    }

    fn time_off_warnings(&self) -> impl Iterator<Item = String> {
        let outcome =
            if self.counted == 0 { "so it has no samples" } else { "which is scaled for" };
        let causes = [
            (self.multiplexed_percent(), "other events had the PMU", "Record fewer events at once"),
            (self.throttled_percent(), "the kernel throttled the event", "Give it a larger count"),
        ];
        (causes.into_iter().filter(|(share, ..)| *share > OFF_WARNING_PERCENT)).map(
            move |(share, cause, advice)| {
                format!("{cause} for {share:.1}% of the time, {outcome}. {advice}")
            },
        )
    }
}
