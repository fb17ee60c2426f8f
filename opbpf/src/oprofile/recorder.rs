//! A recording as a run of a session, with its entry in the session folder's log.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::session::Setup;
use super::store::{Place, Slot};
use crate::event::Event;
use crate::record::{Options, Progress, Session, Written};
use crate::report::summary::Summary;
use crate::target::{CpuList, Running, Target, priority};
use crate::text::{percent, printable};
use crate::{Engine, Limits};

/// OProfile warns of losses above this share, which is less than opbpf's own warnings take.
const LOSS_WARNING_PERCENT: f64 = 0.01;
/// More than `opbpf record` takes, since OProfile's default count samples some 25 times as often.
const RING_BYTES_PER_CPU: u32 = 16 << 20;

/// The options in which runs differ.
pub struct Start {
    pub target: Target,
    /// Each has a count.
    pub events: Vec<Event>,
    pub is_paused: bool,
    pub limits: Limits,
}

pub struct Recorder {
    session: Session,
    slot: Slot,
    /// Or why there is none.
    log: Result<File>,
    log_path: PathBuf,
}

/// What a run has to say at its end, as lines of text.
pub struct Outcome {
    /// The sample totals.
    pub summary: String,
    pub warnings: String,
}

impl Recorder {
    /// As [`Session::start`]. If it fails, the session folder is as it was.
    pub fn start(place: Place<'_>, start: Start, setup: &Setup) -> Result<Self> {
        let Start { target, events, is_paused, limits } = start;
        let ring_bytes = (CpuList::online()?.0.len() as u32).clamp(2, 8) * RING_BYTES_PER_CPU;
        let limits = Limits { ring_bytes: limits.ring_bytes.or(Some(ring_bytes)), ..limits };
        let (mut slot, file) = Slot::claim(place, setup)?;
        let options = Options {
            target,
            follow_children: true,
            cpus: None,
            engine: Engine::Auto,
            events,
            // It is not used, since every event has a count.
            frequency_hz: 1,
            off_cpu: false,
            delay: Duration::ZERO,
            duration: None,
            start_paused: is_paused,
            slice: Duration::from_secs(1),
            output: slot.profile_path(),
            read_debug_info: true,
            keep_code: true,
            debug_folders: Vec::new(),
            cache_folder: None,
            limits,
            allow_risky_kernel: false,
        };
        let session = Session::start_writing_to(options, file)?;
        slot.keep()?;
        let (log, log_path) = (slot.open_log(place), slot.samples_path().join(place.log));
        let recorder = Self { session, slot, log, log_path };
        recorder.log("started", "");
        Ok(recorder)
    }

    /// As [`Session::record`].
    pub fn record(&mut self, tell: impl FnMut(Progress)) -> Result<Outcome> {
        let (written, tidied) = std::thread::scope(|scope| {
            let tidying = scope.spawn(|| {
                priority::restore();
                self.slot.tidy()
            });
            (self.session.record(tell), tidying.join().unwrap_or(Ok(())))
        });
        let written = written.inspect_err(|error| self.log("failed", &format!("{error:#}\n")))?;
        let summary = summary(&written);
        let totals = text_of(|text| summary.write(text));
        self.log("stopped", &totals);

        let mut warnings = text_of(|text| summary.write_warnings(text));
        for error in [self.log.as_ref().err(), tidied.as_ref().err()].into_iter().flatten() {
            warnings += &format!("Warning: {}\n", printable(&format!("{error:#}")));
        }
        let mut lost = written.totals.iter().map(|it| percent(it.all_dropped(), it.taken));
        if lost.any(|share| share > LOSS_WARNING_PERCENT) {
            let log = self.log_path.to_string_lossy();
            let log = printable(&log);
            warnings += &format!("WARNING: Lost samples detected! See {log} for details.\n");
        }
        Ok(Outcome { summary: totals, warnings })
    }

    pub fn target(&mut self) -> &mut Running {
        self.session.target()
    }

    /// Takes the run out of its session.
    pub fn discard(self) {
        self.slot.remove_run();
    }

    /// One write, so that the entries of recorders that share the log do not mix.
    fn log(&self, news: &str, details: &str) {
        let now = humantime::format_rfc3339_seconds(SystemTime::now());
        let profile = self.slot.profile_path();
        let profile = printable(&profile.to_string_lossy()).into_owned();
        if let Ok(mut log) = self.log.as_ref() {
            log.write_all(format!("Profiling {news} at {now}: {profile}\n{details}").as_bytes())
                .ok();
        }
    }
}

fn summary(written: &Written) -> Summary<'_> {
    let Written { recording, totals, notes, duration, .. } = written;
    let events = recording.events.iter().zip(totals).collect();
    Summary { recording, events, duration: *duration, notes }
}

fn text_of(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut text = Vec::new();
    write(&mut text).ok();
    String::from_utf8_lossy(&text).into_owned()
}
