//! The sample totals in words, as `record` and every report state them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use super::View;
use crate::profile::Totals;
use crate::profile::format::{Event, Recording};
use crate::target::CpuList;
use crate::text::{count, percent, printable};

/// A long command line is cut to this many characters.
const MAX_TARGET_WIDTH: usize = 100;

pub struct Summary<'a> {
    pub recording: &'a Recording,
    pub event: &'a Event,
    pub duration: Duration,
    pub totals: &'a Totals,
    pub notes: &'a [String],
}

pub fn write_for(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let (profile, event, totals) = (view.profile, view.event, view.totals);
    let (recording, duration, notes) = (&profile.recording, profile.duration(), &profile.notes);
    Summary { recording, event, duration, totals, notes }.write(output)?;
    if view.shown != totals.counted {
        let share = percent(view.shown, totals.counted);
        writeln!(output, "Shown:   {} samples ({share:.1}%) pass the filters", count(view.shown))?;
    }
    Ok(())
}

pub(super) fn warnings(totals: &Totals, notes: &[String]) -> Vec<String> {
    totals.warnings().into_iter().chain(notes.iter().cloned()).collect()
}

impl Summary<'_> {
    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        let Self { recording, event, totals, .. } = self;
        let mut target: String = recording.target.chars().take(MAX_TARGET_WIDTH).collect();
        if target.len() < recording.target.len() {
            target += "...";
        }
        writeln!(output, "Target:  {}", printable(&target))?;
        let rate = match event.period {
            0 => String::new(),
            period_ns => format!(" at {:.0} Hz", 1e9 / period_ns as f64),
        };
        let (seconds, cpus) = (self.duration.as_secs_f64(), CpuList(recording.cpus.clone()));
        writeln!(
            output,
            "Event:   {}{rate} for {seconds:.2} s on CPUs {cpus}",
            printable(&event.name)
        )?;
        writeln!(
            output,
            "Samples: {} taken = {} counted + {} dropped{}; about {} more ({:.1}%) not delivered by the kernel",
            count(totals.taken),
            count(totals.counted),
            count(totals.all_dropped()),
            itemized(&totals.dropped),
            count(totals.undelivered()),
            totals.undelivered_percent(),
        )?;
        writeln!(
            output,
            "Stacks:  {} whole ({:.1}%), {} cut{}; {} spilled ({:.1}%)",
            count(totals.whole()),
            percent(totals.whole(), totals.counted),
            count(totals.counted - totals.whole()),
            itemized(&totals.cut),
            count(totals.spilled),
            percent(totals.spilled, totals.taken),
        )?;
        self.write_warnings(output)
    }

    pub fn write_warnings(&self, output: &mut dyn Write) -> io::Result<()> {
        for warning in warnings(self.totals, self.notes) {
            writeln!(output, "Warning: {}", printable(&warning))?;
        }
        Ok(())
    }
}

fn itemized(by_name: &BTreeMap<String, u64>) -> String {
    let items: Vec<String> = by_name
        .iter()
        .map(|(name, samples)| format!("{}: {}", printable(name), count(*samples)))
        .collect();
    if items.is_empty() { String::new() } else { format!(" ({})", items.join(", ")) }
}
