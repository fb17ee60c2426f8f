//! Turns a slice's counts into places in files. An address is placed by what was mapped there from
//! its entry's first sample to its last; if that changed in between, it is unknown.

mod chains;
mod threads;

use std::sync::Arc;

use foldhash::HashMap;
use opbpf_common::counts::{Detail, Entry};
use opbpf_common::unwind::{End, is_kernel_address};

pub use self::chains::{Chains, RawChain};
pub use self::threads::fold_small_threads;
use crate::image::Image;
use crate::profile::Cut;
use crate::spaces::{History, Space};
use crate::units::{Address, FileOffset, Pid, ThreadName, Time};
use crate::unwind::Publisher;

/// What was at an address.
pub enum Site {
    /// For a caller, this is still its return address.
    Kernel(Address),
    File {
        image: Arc<Image>,
        offset: FileOffset,
        address: Address,
    },
    Anonymous(Address),
    Unknown(Address),
}

pub struct Chain {
    /// Innermost first.
    pub callers: Vec<Site>,
    pub cut: Option<Cut>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Process {
    /// The serial number of its address space, or 0 if that is not known.
    pub space: u64,
    pub pid: Pid,
    pub name: ThreadName,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread {
    pub process: Process,
    /// `None` for several threads of one name together.
    pub tid: Option<Pid>,
    pub name: ThreadName,
}

/// Samples that are all alike.
pub struct Tally {
    pub thread: Thread,
    pub cpu: u32,
    pub leaf: Option<Site>,
    /// An index into [`Resolved::chains`].
    pub chain: usize,
    pub count: u64,
    pub period: u64,
    pub first: Time,
}

#[derive(Default)]
pub struct Resolved {
    pub chains: Vec<Chain>,
    pub tallies: Vec<Tally>,
}

/// Resolves the entries of one slice.
pub struct Resolver<'a> {
    history: &'a History,
    publisher: &'a Publisher,
    raw_chains: &'a Chains,
    /// By chain id and space: chains that ran after the last change of their space, as nearly all
    /// do, and so resolve alike for all their entries.
    settled: HashMap<(u64, u64), usize>,
    resolved: Resolved,
}

/// An entry's view of its address space.
struct Context<'a> {
    space: Option<&'a Space>,
    first: Time,
    last: Time,
    /// Code mapped after this was unwound with the rules of what it replaced.
    known_until: Time,
}

impl<'a> Resolver<'a> {
    pub fn new(history: &'a History, publisher: &'a Publisher, raw_chains: &'a Chains) -> Self {
        let (settled, resolved) = (HashMap::default(), Resolved::default());
        Self { history, publisher, raw_chains, settled, resolved }
    }

    pub fn add(&mut self, cpu: u32, entry: &Entry) {
        let key = &entry.key;
        let (pid, first) = (Pid(key.pid), Time(entry.first_ns));
        let context = Context {
            space: self.history.space(pid, first),
            first,
            last: Time(entry.last_ns),
            known_until: match key.generation {
                0 => Time::NEVER,
                generation => self.publisher.known_until(generation),
            },
        };
        let (leaf, cut) = if key.detail == Detail::PROCESS {
            (None, Some(Cut::TableFull))
        } else {
            let (site, cut) = context.site(key.leaf);
            (Some(site), cut)
        };
        let raw_chains = self.raw_chains;
        let chain = match raw_chains.get(key.chain).filter(|_| key.detail == Detail::CHAIN) {
            Some(raw) if cut.is_none() => self.chain(key.chain, raw, &context),
            _ => self.push(Chain { callers: Vec::new(), cut: cut.or(Some(Cut::RingFull)) }),
        };
        let name = ThreadName::new(bytemuck::bytes_of(&key.name));
        let process = match context.space {
            Some(space) if space.name != ThreadName::default() => {
                Process { space: space.serial, pid, name: space.name }
            }
            space => Process { space: space.map_or(0, |space| space.serial), pid, name },
        };
        let thread = Thread { process, tid: (key.tid != 0).then_some(Pid(key.tid)), name };
        let (count, period) = (entry.count, entry.period);
        self.resolved.tallies.push(Tally { thread, cpu, leaf, chain, count, period, first });
    }

    pub fn finish(self) -> Resolved {
        self.resolved
    }

    fn chain(&mut self, id: u64, raw: &RawChain, context: &Context<'_>) -> usize {
        let settled = context.space.filter(|space| space.mappings.changed_at() <= context.first);
        let cache_key = settled.map(|space| (id, space.serial));
        if let Some(known) = cache_key.and_then(|key| self.settled.get(&key)) {
            return *known;
        }
        let mut chain = Chain { callers: Vec::with_capacity(raw.callers.len()), cut: cut(raw.end) };
        for address in &raw.callers {
            let (site, cut) = context.site(*address);
            chain.callers.push(site);
            if cut.is_some() {
                chain.cut = cut;
                break;
            }
        }
        let index = self.push(chain);
        self.settled.extend(cache_key.map(|key| (key, index)));
        index
    }

    fn push(&mut self, chain: Chain) -> usize {
        self.resolved.chains.push(chain);
        self.resolved.chains.len() - 1
    }
}

impl Context<'_> {
    /// What was at `address`, and the reason if the frames beyond it cannot be trusted.
    fn site(&self, address: u64) -> (Site, Option<Cut>) {
        if is_kernel_address(address) {
            return (Site::Kernel(Address(address)), None);
        }
        let address = Address(address);
        let during = |last: Time| self.space?.mappings.during(address, self.first, last);
        let Some(mapping) = during(self.last) else {
            let cut =
                if during(self.first).is_some() { Cut::CodeReplaced } else { Cut::UnknownCode };
            return (Site::Unknown(address), Some(cut));
        };
        let site = match mapping.code.locate(address) {
            Some((image, offset)) => Site::File { image: image.clone(), offset, address },
            None => Site::Anonymous(address),
        };
        (site, (mapping.from > self.known_until).then_some(Cut::CodeReplaced))
    }
}

fn cut(end: End) -> Option<Cut> {
    Some(match end {
        End::Root => return None,
        End::TooDeep => Cut::TooDeep,
        End::UnreadableStack => Cut::UnreadableStack,
        End::NoFramePointer => Cut::NoUnwindTable,
        End::UnsupportedRule => Cut::UnsupportedRule,
        End::UnreadableFile => Cut::UnreadableFile,
        End::BadStackPointer => Cut::BadStackPointer,
        End::UnknownCode => Cut::UnknownCode,
        End::TableMissing => Cut::UnwindMemoryFull,
    })
}
