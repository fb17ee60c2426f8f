//! Turns a slice's counts into places in files. An address is placed by what was mapped there from
//! its entry's first sample to its last; if that changed in between, it is unknown.

mod chains;
mod sites;
mod threads;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use opbpf_common::counts::{Detail, Entry, Key};
use opbpf_common::unwind::End;

pub use self::chains::Chains;
use self::chains::RawChain;
pub use self::sites::Site;
use self::sites::{Context, Sites};
pub use self::threads::fold_small_threads;
use crate::jit::Runtimes;
use crate::profile::Cut;
use crate::spaces::{History, Space};
use crate::units::{Pid, ThreadName, Time};
use crate::unwind::Publisher;

/// For what is asked for in about the order in which it came. Its items lie in that order, so they
/// miss the CPU's caches less than those of a hash table do.
type OrderedMap<Key, Value> = indexmap::IndexMap<Key, Value, foldhash::fast::RandomState>;

pub struct Chain {
    /// Its part of [`Resolved::callers`].
    callers: Range<usize>,
    pub cut: Option<Cut>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Process {
    /// The serial number of its address space, or 0 if that is not known.
    pub space: u64,
    pub pid: Pid,
    pub name: ThreadName,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Thread {
    pub process: Process,
    /// `None` for several threads of one name together.
    pub tid: Option<Pid>,
    pub name: ThreadName,
    /// What its runtime calls it, which need not fit in the kernel's name.
    pub full_name: Option<Arc<str>>,
}

/// Samples that are all alike.
pub struct Tally {
    pub event: u32,
    pub thread: Arc<Thread>,
    pub cpu: u32,
    /// An index into [`Resolved::sites`].
    pub leaf: Option<u32>,
    /// An index into [`Resolved::chains`].
    pub chain: usize,
    pub count: u64,
    pub period: u64,
    pub first: Time,
}

#[derive(Default)]
pub struct Resolved {
    pub sites: Vec<Site>,
    /// Of all chains, as indexes into `sites`.
    callers: Vec<u32>,
    pub chains: Vec<Chain>,
    pub tallies: Vec<Tally>,
    /// The executables of their processes, by space.
    pub programs: HashMap<u64, Arc<Path>>,
}

impl Resolved {
    /// Indexes into [`Self::sites`], innermost first.
    pub fn callers_of(&self, chain: &Chain) -> &[u32] {
        &self.callers[chain.callers.clone()]
    }

    /// A measure of its memory.
    pub fn size(&self) -> usize {
        self.sites.len() + self.callers.len() / 8 + self.tallies.len()
    }
}

/// Resolves the entries of one slice.
pub struct Resolver<'a> {
    history: &'a History,
    publisher: &'a Publisher,
    raw_chains: &'a Chains,
    runtimes: &'a mut Runtimes,
    /// By chain id and space: chains that resolve alike for all their entries, as nearly all do.
    settled: HashMap<(u64, u64), usize>,
    last_settled: Settled<'a>,
    sites: Sites,
    resolved: Resolved,
}

/// Such a chain, and no site of it cuts it. The next one mostly has the same outer frames.
#[derive(Default)]
struct Settled<'a> {
    /// Its space, and [`Context::known_until`].
    view: (u64, Time),
    words: &'a [u64],
    /// Of its part of [`Resolved::callers`].
    end: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(
        history: &'a History,
        publisher: &'a Publisher,
        raw_chains: &'a Chains,
        runtimes: &'a mut Runtimes,
    ) -> Self {
        let (settled, last_settled, sites, resolved) = Default::default();
        Self { history, publisher, raw_chains, runtimes, settled, last_settled, sites, resolved }
    }

    pub fn reserve(&mut self, entries: usize) {
        self.resolved.tallies.reserve_exact(entries);
        self.sites.reserve(entries);
    }

    pub fn add(&mut self, cpu: u32, entry: &Entry) {
        let key = &entry.key;
        let (pid, first) = (Pid(key.pid), Time(entry.first_ns));
        let space = self.history.space(pid, first);
        let mut context = Context {
            space,
            runtime: space.and_then(|space| self.runtimes.get(space)),
            first,
            last: Time(entry.last_ns),
            known_until: match key.generation {
                0 => Time::NEVER,
                generation => self.publisher.known_until(generation),
            },
            is_timed: false,
        };
        let (leaf, cut) = if key.detail == Detail::PROCESS {
            (None, Some(Cut::TableFull))
        } else {
            let (site, cut) = self.sites.find(&mut context, key.leaf, true);
            if let Some(jvm) = context.runtime.as_mut().and_then(|it| it.jvm()) {
                jvm.count(key.leaf, key.event.into(), entry.count);
            }
            (Some(site), cut)
        };
        let Resolved { chains, callers, .. } = &mut self.resolved;
        let has_callers = key.detail == Detail::CHAIN && cut.is_none();
        let unchanged = space.filter(|space| has_callers && space.mappings.changed_at() <= first);
        let cache_key = unchanged.map(|space| (key.chain, space.serial));
        let chain = cache_key.and_then(|it| self.settled.get(&it).copied()).unwrap_or_else(|| {
            context.is_timed = false;
            let start = callers.len();
            let cut = match self.raw_chains.get(key.chain).filter(|_| has_callers) {
                Some(RawChain { callers: words, cut: raw_cut }) => {
                    let view = unchanged.map(|space| (space.serial, context.known_until));
                    let last = &mut self.last_settled;
                    let shared =
                        if view == Some(last.view) { common_end(words, last.words) } else { 0 };
                    let inner = &words[..words.len() - shared];
                    let cut = self.sites.find_callers(&mut context, inner, callers);
                    if cut.is_none() {
                        callers.extend_from_within(last.end - shared..last.end);
                        if let Some(view) = view.filter(|_| !context.is_timed) {
                            *last = Settled { view, words, end: callers.len() };
                        }
                    }
                    cut.or(raw_cut)
                }
                None => cut.or(Some(Cut::RingFull)),
            };
            chains.push(Chain { callers: start..callers.len(), cut });
            self.settled
                .extend(cache_key.filter(|_| !context.is_timed).map(|it| (it, chains.len() - 1)));
            chains.len() - 1
        });
        let thread = self.resolved.thread(&mut context, key);
        let (event, count, period) = (key.event.into(), entry.count, entry.period);
        self.resolved.tallies.push(Tally { event, thread, cpu, leaf, chain, count, period, first });
    }

    pub fn finish(self) -> Resolved {
        Resolved { sites: self.sites.all, ..self.resolved }
    }
}

impl Resolved {
    /// Entries come in runs of one thread, which share it.
    fn thread(&mut self, context: &mut Context<'_>, key: &Key) -> Arc<Thread> {
        let last = self.tallies.last().map(|tally| &tally.thread);
        let name = last.map(|it| it.name).filter(|it| it.words() == key.name);
        let name = name.unwrap_or_else(|| ThreadName::new(bytemuck::bytes_of(&key.name)));
        let process = Process {
            space: context.space.map_or(0, |space| space.serial),
            pid: Pid(key.pid),
            name: (context.space.map(|it| it.name))
                .filter(|it| *it != ThreadName::default())
                .unwrap_or(name),
        };
        let tid = (key.tid != 0).then_some(Pid(key.tid));
        if let Some(last) = last.filter(|it| (it.process, it.tid, it.name) == (process, tid, name))
        {
            return last.clone();
        }
        if let Some(Space { serial, program: Some(program), .. }) = context.space {
            self.programs.entry(*serial).or_insert_with(|| program.clone());
        }
        let jvm = context.runtime.as_mut().and_then(|runtime| runtime.jvm());
        let full_name = jvm.and_then(|jvm| jvm.thread_name(tid?, name));
        Arc::new(Thread { process, tid, name, full_name })
    }
}

/// How many outer frames two chains share.
pub fn common_end<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}

/// Why a walk that has come to `end` is not whole.
pub fn cut_at(end: End) -> Option<Cut> {
    Some(match end {
        End::Root => return None,
        End::TooDeep => Cut::TooDeep,
        End::UnreadableStack => Cut::UnreadableStack,
        End::NoFramePointer => Cut::NoUnwindTable,
        End::UnsupportedRule => Cut::UnsupportedRule,
        End::UnreadableFile => Cut::UnreadableFile,
        End::BadStackPointer => Cut::BadStackPointer,
        End::JavaFrame | End::UnreadableJvm => Cut::JavaFrame,
        End::VirtualThread => Cut::VirtualThread,
        End::UnknownCode => Cut::UnknownCode,
        End::TableMissing => Cut::UnwindMemoryFull,
    })
}
