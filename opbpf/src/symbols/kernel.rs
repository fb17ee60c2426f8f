//! Names the kernel's code, its modules' and its BPF programs'. The kernel's symbols leave out
//! seccomp's filters, which lie among the BPF programs. Neither they nor code that arrives after a
//! symbol was read must be taken for a neighbour.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use foldhash::HashMap;

use super::Name;
use super::bpf_programs::{self, BpfFunction};
use super::kallsyms::{self, BPF, KERNEL, List, Symbol};
use super::table::is_mapping_symbol;
use crate::sampler::{KernelCode, KernelLookup};
use crate::units::{Address, Time};

/// How the names start of the code through which interrupts and exceptions enter, on x86-64 and on
/// arm64. What that code calls ends in `_handler`.
const ENTRY_CODE: [&str; 4] = ["asm_", "end_repeat_nmi", "el1h_64_", "el1t_64_"];
/// Fills a hash table to the brim.
const MAX_OWN_ADDRESSES: usize = 7 << 12;

#[derive(Default)]
pub struct KernelSymbols {
    /// Without it, all symbols are read.
    lookup: Option<KernelLookup>,
    /// Made when first needed.
    table: Option<Table>,
    /// Code that was announced during the recording, by first address.
    announced: BTreeMap<Address, Announced>,
    /// Places that held two programs during this slice, so that a sample there may be of either. Each
    /// has the time by which the earlier one was gone.
    contested: Vec<(Range<Address>, Time)>,
    are_modules_checked: bool,
    /// Addresses in the kernel's own text, which never changes.
    own_text: HashMap<Address, OwnFunction>,
}

#[derive(Clone, Copy)]
struct OwnFunction {
    start: Address,
    is_entry_code: bool,
}

struct Announced {
    end: Address,
    name: String,
    /// It keeps its name for the samples it had until then.
    freed: Time,
}

#[derive(Default)]
struct Table {
    list: Option<List>,
    /// Those that were asked for, by first address.
    found: BTreeMap<Address, Symbol>,
    /// The names and addresses in `/proc/modules` when it was made.
    modules: String,
    /// Likewise, and ascending.
    bpf_functions: Vec<BpfFunction>,
}

impl KernelSymbols {
    /// The lookup would also answer where the administrator has hidden the symbols. It is not asked there.
    pub fn new(lookup: Option<KernelLookup>) -> Self {
        Self { lookup: lookup.filter(|_| kallsyms::are_visible()), ..Self::default() }
    }

    /// Takes the news of a slice whose samples are from `since` on. News is read after the slice has
    /// ended, so some may concern the next one too. Returns whether earlier names outside the kernel's
    /// own text may have become wrong.
    pub fn start_slice(&mut self, since: Time, news: Vec<KernelCode>) -> bool {
        self.are_modules_checked = false;
        let known = self.announced.len();
        self.announced.retain(|_, code| code.freed >= since);
        let any = !news.is_empty() || !self.contested.is_empty() || self.announced.len() < known;
        self.contested.retain(|(_, until)| *until >= since);
        for KernelCode { start, end, name, time } in news {
            let Some(name) = name else {
                // By now the lookup would find whatever has taken its place.
                let is_lost = self.lookup.is_some() && self.table().known(start).is_none();
                let name = if is_lost { KERNEL.into() } else { self.name(start).0.bare };
                let code = Announced { end, name, freed: time };
                self.announced.entry(start).or_insert(code).freed = time;
                continue;
            };
            self.announced.retain(|other_start, other| {
                let shared = start.max(*other_start)..end.min(other.end);
                if !shared.is_empty() && other.name != name {
                    self.contested.push((shared.clone(), other.freed.min(time)));
                }
                shared.is_empty()
            });
            self.announced.insert(start, Announced { end, name, freed: Time::NEVER });
        }
        any
    }

    /// Whether the kernel hides its addresses from this process.
    pub fn are_hidden(&self) -> bool {
        self.table.as_ref().and_then(|table| table.list.as_ref()).is_some_and(List::is_empty)
    }

    /// Whether `address` is in the code through which interrupts and exceptions enter. The next
    /// frame out is then the interrupted instruction, and not a return address.
    pub fn is_entry_code(&mut self, address: Address) -> bool {
        self.in_own_text(address).is_some_and(|it| it.is_entry_code)
    }

    /// Like [`Self::start`], but only where all addresses of a function have one name for good.
    pub fn own_start(&mut self, address: Address) -> Option<Address> {
        let is_generated = self.announced_at(address).is_some() || self.is_contested(address);
        self.in_own_text(address).filter(|_| !is_generated).map(|it| it.start)
    }

    /// Each frame of each stack asks this, and a search of the symbols takes several times as long.
    fn in_own_text(&mut self, address: Address) -> Option<OwnFunction> {
        self.own_text.get(&address).copied().or_else(|| {
            let Symbol { name, addresses, .. } =
                self.symbol(address).filter(|it| it.module == KERNEL)?;
            let is_entry_code = ENTRY_CODE.iter().any(|start| name.starts_with(start))
                && !name.ends_with("_handler");
            let function = OwnFunction { start: addresses.start, is_entry_code };
            if self.own_text.len() >= MAX_OWN_ADDRESSES {
                self.own_text.clear();
            }
            Some(*self.own_text.entry(address).or_insert(function))
        })
    }

    /// Reads the symbols again if `address` may be in a module or a BPF program that has come or gone
    /// unannounced. Returns whether it did.
    pub fn refresh_for(&mut self, address: Address) -> bool {
        let is_known = self.in_own_text(address).is_some()
            || self.announced_at(address).is_some_and(|code| code.freed == Time::NEVER);
        if is_known || self.are_modules_checked {
            return false;
        }
        self.are_modules_checked = true;
        let (before, now) = (self.table().bpf_functions.clone(), bpf_programs::functions());
        let is_unheard = |of: &[BpfFunction], other: &[BpfFunction]| -> Vec<Range<Address>> {
            let changed = of.iter().filter(|it| other.binary_search(it).is_err());
            let unheard = changed.filter(|it| !self.announced.contains_key(&it.start));
            unheard.map(|it| it.start..it.end).collect()
        };
        let (gone, new) = (is_unheard(&before, &now), is_unheard(&now, &before));
        let is_stale =
            loaded_modules() != self.table().modules || !gone.is_empty() || !new.is_empty();
        if is_stale {
            self.table = None;
            self.own_text.clear();
            self.contested.extend(gone.into_iter().map(|place| (place, Time::now())));
        }
        is_stale
    }

    fn is_contested(&self, address: Address) -> bool {
        self.contested.iter().any(|(place, _)| place.contains(&address))
    }

    fn announced_at(&self, address: Address) -> Option<&Announced> {
        let (_, code) = self.announced.range(..=address).next_back()?;
        (address < code.end).then_some(code)
    }

    /// The function at `address`, and its module in brackets.
    pub fn name(&mut self, address: Address) -> (Name, String) {
        if self.is_contested(address) {
            return (Name::placeholder(KERNEL), BPF.into());
        }
        if let Some(code) = self.announced_at(address) {
            let name = Name { is_placeholder: code.name == KERNEL, ..Name::plain(&code.name) };
            return (name, BPF.into());
        }
        match self.symbol(address) {
            Some(symbol) => (Name::of_symbol(symbol.name.as_bytes()), symbol.module.clone()),
            None => (Name::placeholder(KERNEL), KERNEL.into()),
        }
    }

    /// The first address of the function that [`Self::name`] finds.
    pub fn start(&mut self, address: Address) -> Address {
        let announced =
            self.announced.range(..=address).next_back().filter(|it| address < it.1.end);
        let start = announced.map(|(start, _)| *start);
        start.or_else(|| Some(self.symbol(address)?.addresses.start)).unwrap_or(address)
    }

    fn symbol(&mut self, address: Address) -> Option<&Symbol> {
        if self.table().known(address).is_none() {
            let table = self.table.as_mut()?;
            let mut symbol = match (&table.list, &mut self.lookup) {
                (None, Some(lookup)) => Symbol::parse(address, &lookup.text(address)?)
                    .filter(|symbol| !is_mapping_symbol(symbol.name.as_bytes()))?,
                (list, _) => list.as_ref()?.find(address)?,
            };
            let start = symbol.addresses.start;
            if symbol.module == BPF {
                let index = table.bpf_functions.binary_search_by_key(&start, |it| it.start).ok()?;
                symbol.addresses.end = table.bpf_functions[index].end;
            }
            table.found.insert(start, symbol);
        }
        self.table().known(address)
    }

    fn table(&mut self) -> &Table {
        self.table.get_or_insert_with(|| Table {
            modules: loaded_modules(),
            bpf_functions: bpf_programs::functions(),
            list: self.lookup.is_none().then(List::read),
            found: BTreeMap::new(),
        })
    }
}

impl Table {
    fn known(&self, address: Address) -> Option<&Symbol> {
        let (_, symbol) = self.found.range(..=address).next_back()?;
        symbol.addresses.contains(&address).then_some(symbol)
    }
}

fn loaded_modules() -> String {
    let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
    let name_and_address = |line| str::split(line, ' ').step_by(5).take(2);
    modules.lines().flat_map(name_and_address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMBOLS: &str = "1000 T start_here\n1000 T _stext\n1100 t helper.isra.0\n2000 T _etext\n\
                           3000 D jiffies\n9100 d cache\t[ext4]\n9000 t $x\t[ext4]\n\
                           9000 t ext4_read\t[ext4]\n\
                           a0000 t bpf_prog_old\t[bpf]\n";

    fn symbols() -> KernelSymbols {
        let old = BpfFunction { start: Address(0xa0000), end: Address(0xa0100), program: 1 };
        let table = Table {
            bpf_functions: vec![old],
            list: Some(List::parse(SYMBOLS.into())),
            ..Table::default()
        };
        KernelSymbols { table: Some(table), ..Default::default() }
    }

    fn code(start: u64, name: Option<&str>, time: u64) -> KernelCode {
        let (start, end) = (Address(start), Address(start + 0x100));
        KernelCode { start, end, name: name.map(String::from), time: Time(time) }
    }

    fn name(symbols: &mut KernelSymbols, address: u64) -> String {
        let (name, module) = symbols.name(Address(address));
        format!("{} {module}", name.bare)
    }

    #[test]
    fn an_address_outside_all_known_code_gets_no_neighbours_name() {
        let mut symbols = symbols();
        assert_eq!(name(&mut symbols, 0x10ff), "start_here [kernel]");
        assert_eq!(name(&mut symbols, 0x1fff), "helper [kernel]");
        assert_eq!(name(&mut symbols, 0x9010), "ext4_read [ext4]");
        for address in [0xfff, 0x2000, 0x3008, 0x9108, 0xa0100, 0xf0000] {
            assert_eq!(name(&mut symbols, address), "[kernel] [kernel]");
        }
        symbols.start_slice(Time(0), vec![code(0xa0400, Some("bpf_prog_new"), 1)]);
        assert_eq!(name(&mut symbols, 0xa0010), "bpf_prog_old [bpf]");
        assert_eq!(name(&mut symbols, 0xa0410), "bpf_prog_new [bpf]");
    }

    #[test]
    fn a_place_that_held_two_programs_in_a_slice_has_neither_name() {
        let mut symbols = symbols();
        // Each slice lasts 10. Those from 40 and 60 hear of what happened after their ends.
        for (since, news, expected) in [
            (0, vec![(None, 1), (Some("new"), 2)], "[kernel]"),
            (10, vec![], "new"),
            (20, vec![(None, 25)], "new"),
            (30, vec![(Some("third"), 35)], "third"),
            (40, vec![(None, 51)], "third"),
            (50, vec![(Some("fourth"), 55)], "[kernel]"),
            (60, vec![(None, 71), (Some("fifth"), 72)], "[kernel]"),
            (70, vec![], "[kernel]"),
            (80, vec![], "fifth"),
        ] {
            let news = news.into_iter().map(|(name, time)| code(0xa0000, name, time));
            let may_differ = symbols.start_slice(Time(since), news.collect());
            assert!(may_differ);
            assert_eq!(name(&mut symbols, 0xa0010), format!("{expected} [bpf]"), "{since}");
        }
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let list = Some(List::parse("0000 T _stext\n0000 T schedule\n".into()));
        let table = Some(Table { list, ..Table::default() });
        let mut symbols = KernelSymbols { table, ..Default::default() };
        assert_eq!(name(&mut symbols, 0x1000), "[kernel] [kernel]");
        assert!(symbols.are_hidden());
    }
}
