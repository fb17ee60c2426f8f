//! One recording, from its set-up to the exit of its command.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use super::collector::{Collector, Ending};
use super::heap::Heap;
use super::output::Output;
use super::sink::{self, Sink};
use super::writer::{self, Heading, Work, Written};
use super::{Options, Progress};
use crate::disk_cache::DiskCache;
use crate::jit::Runtimes;
use crate::profile::format::{Event, Recording};
use crate::sampler::{self, CpuWatch, Sampled, Sampler};
use crate::spaces::History;
use crate::symbols::{DebugFiles, KernelSymbols};
use crate::target::{
    CpuList, Found, GRACE, Request, Running, Signals, Target, priority, raise_limits,
};
use crate::units::{Pid, Time};

/// A recording that has started. It takes over SIGINT, SIGTERM and SIGHUP, which end it, and
/// SIGUSR1 and SIGUSR2, which pause and resume it; so start it before any other thread. It
/// also tells glibc to keep up to 8 MiB of freed heap, and trims the heap twice a minute, for the
/// whole process.
pub struct Session {
    options: Options,
    target: Running,
    /// Until the recording ends.
    collector: Option<Collector>,
    writer: writer::Handle,
    start: Time,
    is_sampling: bool,
    /// The length of each profile, if there are several.
    interval: Option<Duration>,
    heap: Option<Heap>,
}

enum Destination {
    /// That of the options.
    Output,
    Open(File),
    Intervals(Box<dyn Sink>, Duration),
}

impl Session {
    /// Sets everything up, and only then starts the command, if the target is one.
    pub fn start(options: Options) -> Result<Self> {
        Self::start_with(options, Destination::Output)
    }

    /// Likewise, but writes the profile to an open file or pipe and not to the output of the options.
    pub fn start_writing_to(options: Options, file: impl Into<OwnedFd>) -> Result<Self> {
        Self::start_with(options, Destination::Open(file.into().into()))
    }

    /// Likewise, but gives `sink` one whole profile after another, each of so many `slices`. Their
    /// processes have containers and services.
    pub(crate) fn start_rotating(
        options: Options,
        slices: u32,
        sink: Box<dyn Sink>,
    ) -> Result<Self> {
        let interval = options.slice * slices;
        Self::start_with(options, Destination::Intervals(sink, interval))
    }

    fn start_with(options: Options, destination: Destination) -> Result<Self> {
        ensure!(
            options.frequency_hz > 0 && !options.slice.is_zero(),
            "the rate and the slice cannot be 0"
        );
        let called = Time::now();
        let found = options.target.find()?;
        let signals = Signals::take_over()?;
        raise_limits();
        let is_rotating = matches!(destination, Destination::Intervals(..));
        let heap = (!is_rotating).then(|| Heap::keep_between_slices(called));
        // From the first sample on, the ring fills while this thread waits for a CPU. Among hundreds
        // of busy threads one such wait is half a second, and setting up would take many.
        priority::raise();

        let choice = found.cpus(options.cpus.as_ref())?;
        let cpus = choice.among(&CpuList::online()?);
        let mut sampler = Sampler::open(&sampler::Config {
            engine: options.engine,
            scope: found.scope(options.follow_children),
            cgroup: found.cgroup(),
            cpus: &cpus,
            possible_cpus: &choice.widest()?,
            events: &options.events,
            frequency_hz: options.frequency_hz,
            off_cpu: options.off_cpu,
            tells_kins: is_rotating,
            expects_java: expects_java(&options.target),
            // A recording without end will fill it anyway, and its memory should be level from the start.
            takes_all_memory: is_rotating,
            slice_ns: options.slice.as_nanos().try_into().unwrap_or(u64::MAX),
            limits: options.limits,
            allow_risky_kernel: options.allow_risky_kernel,
        })?;
        let cannot_write = || format!("cannot write the profile to {}", options.output.display());
        let (output, sink, interval) = match destination {
            Destination::Output => {
                let (output, file) = Output::create(&options.output)?;
                (Some(output), sink::of_file(file).with_context(cannot_write)?, None)
            }
            Destination::Open(file) => {
                (None, sink::of_file(file).with_context(cannot_write)?, None)
            }
            Destination::Intervals(sink, interval) => (None, sink, Some(interval)),
        };
        let (mut history, running) = adopt(&found, &mut sampler, options.follow_children)?;
        let mut runtimes = Runtimes::default();
        if let Found::Processes(named) = &found {
            let spaces = named.iter().filter_map(|it| history.living_space(it.pid()));
            spaces.for_each(|space| runtimes.anticipate(space));
        }
        let mut debug_files = DebugFiles::new(history.own_root(), &options.debug_folders)?;
        debug_files.cache_folder.clone_from(&options.cache_folder);

        let (start, watch) = (Time::now(), CpuWatch::new(choice, &cpus));
        let recording = Recording {
            max_duration_ns: interval.map_or(0, |it| 2 * it.as_nanos() as u64),
            ..describe(&options, cpus, &sampler, called, start)?
        };
        let heading = Heading { recording, notes: std::mem::take(&mut sampler.notes) };
        let kernel = KernelSymbols::new(sampler.bpf.as_mut().and_then(|it| it.lookup.take()));
        let writer = writer::Handle::start(sink, heading, debug_files, kernel, &options)
            .with_context(cannot_write)?;
        let is_sampling = options.delay.is_zero() && !options.start_paused;
        sampler.events.set_enabled(is_sampling)?;
        let target = Running::start(found, signals, |command| {
            // The bpf engine has heard of its fork. The other hears only from now on.
            history.adopt(if sampler.follows_threads { command } else { Pid::own() }, start);
            sampler.sideband.learn_names(command);
            sampler.bpf.iter().for_each(|bpf| bpf.targets.await_exec(command));
            sampler.follow(command)
        })?;
        output.into_iter().for_each(Output::keep);
        let mut collector =
            Collector::new(sampler, watch, history, runtimes, &running, start, interval.is_some());
        if let Some(cache) = options.cache_folder.as_deref().and_then(DiskCache::open) {
            collector.tables().share_with(cache);
        }
        Ok(Self {
            options,
            target,
            collector: Some(collector),
            writer,
            start,
            is_sampling,
            interval,
            heap,
        })
    }

    /// Records until the targets exit, the duration is over or a signal comes, and ends the file.
    pub fn record(&mut self, mut tell: impl FnMut(Progress)) -> Result<Written> {
        let mut collector = self.collector.take().context("the recording has ended")?;
        // Another thread may have started the session.
        priority::raise();
        let sampled = self.sample(&mut collector, &mut tell);
        tell(Progress::Finishing);
        // The kernel takes a while to let go of programs and events, which need not delay the file.
        let finished = self.writer.finish_within(Duration::ZERO);
        collector.tables().save();
        drop(collector);
        let written = finished.unwrap_or_else(|| self.wait_for_writer());
        let path = self.options.output.display();
        let written = written
            .with_context(|| format!("cannot write to {path}, so the recording has ended early"))?;
        sampled.map(|()| written)
    }

    pub fn target(&mut self) -> &mut Running {
        &mut self.target
    }

    fn sample(&mut self, collector: &mut Collector, tell: &mut impl FnMut(Progress)) -> Result<()> {
        let begin = self.start.plus(self.options.delay);
        let end = self.options.duration.map_or(Time::NEVER, |duration| begin.plus(duration));
        let mut slice_end = self.start.plus(self.options.slice);
        let interval = self.interval.unwrap_or(Duration::MAX);
        let mut profile_end = self.start.plus(interval);
        let (mut is_paused, mut samples) = (self.options.start_paused, 0);
        loop {
            let now = Time::now();
            let due = [slice_end, end, if now < begin { begin } else { Time::NEVER }];
            // While the disk stalls, the kernel's tables count what they cannot hold.
            let is_stalled = self.writer.is_behind();
            let longest = if collector.is_busy && !is_stalled {
                Duration::ZERO
            } else {
                collector.patience()
            };
            let patience = due.iter().map(|due| due.since(now)).fold(longest, Duration::min);
            let kernel = collector.descriptors().filter(|_| !is_stalled);
            let mut news = None;
            match self.target.wait(kernel, patience) {
                Some(Request::Pause) => (is_paused, news) = (true, Some(Progress::Paused)),
                Some(Request::Resume) => (is_paused, news) = (false, Some(Progress::Resumed)),
                Some(Request::End(_)) | None => {}
            }
            let now = Time::now();
            let is_over = now >= end || self.target.is_over();
            if self.is_sampling != (now >= begin && !is_paused && !is_over) {
                self.is_sampling = !self.is_sampling;
                if self.is_sampling {
                    collector.anticipate(self.target.running_command());
                }
                collector.set_enabled(self.is_sampling)?;
            }
            news.into_iter().for_each(&mut *tell);

            if is_stalled && !is_over {
                slice_end = now.plus(collector.patience());
                continue;
            }
            collector.visit();
            let images = collector.tables().take_newly_used();
            let mut is_writing = images.is_empty() || self.writer.send(Work::Prepare(images));
            if is_over || now >= slice_end || collector.is_slice_large() {
                let ending = match () {
                    () if is_over => Ending::Recording,
                    () if now >= profile_end => Ending::Profile,
                    () => Ending::Slice,
                };
                while profile_end <= now {
                    profile_end = profile_end.plus(interval);
                }
                let slice = collector.end_slice(ending)?;
                samples += slice.accounts.iter().map(|account| account.counters.taken).sum::<u64>();
                while slice_end <= slice.end {
                    slice_end = slice_end.plus(self.options.slice);
                }
                is_writing &= self.writer.send(Work::Slice(slice.into()));
                self.heap.iter_mut().for_each(|heap| heap.trim_if_due(now));
                tell(Progress::Sampled { elapsed: now.since(self.start), samples });
            }
            if is_over || !is_writing {
                return Ok(());
            }
        }
    }

    /// A signal during this wait gives up the source lines. After any signal, a file that takes no
    /// more is given up too.
    fn wait_for_writer(&mut self) -> std::io::Result<Written> {
        loop {
            if let Some(result) = self.writer.finish_within(Duration::from_millis(50)) {
                return result;
            }
            if self.target.take_interruption() {
                self.writer.hurry();
            }
            if self.target.interrupting_signal().is_some() && self.writer.blocked_for() > GRACE {
                return Err(std::io::Error::other("a write to it does not return"));
            }
        }
    }
}

/// Whatever runs already may be a JVM at full speed.
fn expects_java(target: &Target) -> bool {
    let Target::Command { words, .. } = target else { return true };
    words.first().is_some_and(|program| Path::new(program).ends_with("java"))
}

/// Makes targets of the processes that run already, reads their mappings, and lists them.
fn adopt(
    found: &Found,
    sampler: &mut Sampler,
    follow_children: bool,
) -> Result<(History, Vec<Pid>)> {
    let since = Time::now();
    let mut history = History::new(matches!(found, Found::Cgroup(..) | Found::Everything))?;
    let is_named = |pid: Pid| matches!(found, Found::Processes(named) if named.iter().any(|it| it.pid() == pid));
    let follow = |pid: Pid| match sampler.follow(pid) {
        Err(error) if !is_named(pid) => {
            sampler.notes.push(format!("a descendant is left out: {error}"));
            Ok(())
        }
        result => result,
    };
    let running = found.enlist(follow_children, follow)?;
    for &pid in &running {
        sampler.sideband.learn_names(pid);
        if !history.adopt(pid, since) && is_named(pid) {
            let refusal = File::open(pid.proc("maps")).err();
            ensure!(
                refusal.is_none_or(|it| it.kind() != std::io::ErrorKind::PermissionDenied),
                "no rights to read the mappings of pid {pid}. Run opbpf with sudo, or give it CAP_SYS_PTRACE"
            );
        }
    }
    // Of all that run, only a cgroup's own are its targets.
    let members = found.cgroup_members();
    let is_target =
        |pid: &Pid| *pid != Pid::own() && members.as_ref().is_none_or(|it| it.contains(pid));
    Ok((history, running.into_iter().filter(is_target).collect()))
}

fn describe(
    options: &Options,
    cpus: Vec<u32>,
    sampler: &Sampler,
    called: Time,
    start: Time,
) -> Result<Recording> {
    let system = nix::sys::utsname::uname()?;
    let event = |sampled: &Sampled| Event {
        name: sampled.event.name.clone(),
        unit: if sampled.event.is_clock() { Event::NANOSECONDS } else { Event::EVENTS }.into(),
        period: sampled.period,
        follows_threads: sampler.follows_threads,
        is_measured: false,
        has_blind_mode: sampler.bpf.is_none() && sampled.is_partial_clock(),
    };
    Ok(Recording {
        recorder_version: env!("CARGO_PKG_VERSION").into(),
        target: options.target.describe(),
        host: system.nodename().to_string_lossy().into_owned(),
        kernel: system.release().to_string_lossy().into_owned(),
        architecture: std::env::consts::ARCH.into(),
        start_unix_ns: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
            as u64,
        start_monotonic_ns: start.0,
        setup_ns: start.since(called).as_nanos() as u64,
        cpus,
        events: sampler
            .events
            .plan()
            .iter()
            .map(event)
            .chain(options.off_cpu.then(Event::off_cpu))
            .collect(),
        engine: if sampler.bpf.is_some() { "bpf" } else { "perf" }.into(),
        ..Recording::default()
    })
}
