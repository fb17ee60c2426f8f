//! Source lines and inlined functions, read in a helper process from DWARF or from Go's own tables.
//! The helper maps files and follows the links in them, so a target could crash or block it; this
//! way that costs the lines of one file. Its memory is limited, and given back at once.
//!
//! The helper is the running executable, called with [`HELPER_COMMAND`] and a path. A program that
//! records through this library must answer that call with [`serve`].

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::go_lines;
use super::name::without_suffixes;
use super::places::{Gatherer, Place, Places, Text};
use super::table::SymbolTable;
use super::{DebugFiles, Name, child, dwarf};
use crate::disk_cache::DiskCache;
use crate::image::{Contents, ImageFile, Root, go};
use crate::units::ElfAddress;

pub const HELPER_COMMAND: &str = "read-debug-info";
/// For one file, and again for each [`BYTES_PER_PATIENCE`] that it takes on its disk.
const PATIENCE: Duration = Duration::from_secs(60);
const BYTES_PER_PATIENCE: u64 = 200_000_000;
const MAX_PATIENCE: Duration = Duration::from_secs(600);
/// Files that it maps do not count.
const MAX_HELPER_DATA_BYTES: u64 = 640 << 20;

/// One function at an address, and the place in its source.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Source {
    pub symbol: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
}

impl Source {
    /// Its function, which is inlined `depth` levels deep. `None` stands for the symbol that holds
    /// the code, which is the better name: DWARF calls `malloc` `__GI___libc_malloc`.
    pub fn name(&self, depth: usize, is_symbol_placeholder: bool) -> Option<Name> {
        match (depth, self.symbol.as_bytes()) {
            (0, symbol) if symbol.is_empty() || !is_symbol_placeholder => None,
            (_, b"") => Some(Name::placeholder("[inlined]")),
            (_, symbol) => Some(Name::of_exact_symbol(symbol)),
        }
    }
}

#[derive(Default)]
pub(crate) struct Lines {
    chains: Vec<Vec<Source>>,
    of_addresses: Vec<u32>,
    /// Warnings about what is missing.
    pub notes: Vec<String>,
}

impl Lines {
    /// For each address, the function that holds it and then those inlined there, outermost first.
    pub fn sources(&self) -> impl Iterator<Item = Vec<Source>> {
        let chain = |number: &u32| self.chains.get(*number as usize).cloned().unwrap_or_default();
        self.of_addresses.iter().map(chain)
    }

    /// Takes the names of the outermost functions from `table`, which has better ones than DWARF.
    fn name_by(&mut self, table: &SymbolTable, addresses: &[ElfAddress]) {
        self.of_addresses.resize(addresses.len(), u32::MAX);
        let mut renamed = foldhash::HashMap::default();
        for (address, number) in addresses.iter().zip(&mut self.of_addresses) {
            let Some((start, symbol)) = table.find(*address) else { continue };
            *number = *renamed.entry((start, *number)).or_insert_with(|| {
                let mut chain = self.chains.get(*number as usize).cloned().unwrap_or_default();
                chain.resize(chain.len().max(1), Source::default());
                chain[0].symbol = without_suffixes(&String::from_utf8_lossy(symbol)).into();
                self.chains.push(chain);
                self.chains.len() as u32 - 1
            });
        }
    }
}

/// Files and roots are given by paths in `/proc`.
#[derive(Serialize, Deserialize)]
struct Question {
    /// Ascending.
    addresses: Vec<u64>,
    supplement: Option<PathBuf>,
    roots: Vec<PathBuf>,
    /// As the target sees it.
    binary: OsString,
    folders: Vec<OsString>,
    cache_folder: Option<OsString>,
}

/// Whether [`look_up`] can find anything in `file` itself.
pub(crate) fn has_lines(file: &ImageFile) -> bool {
    file.has_dwarf() || file.layout().is_some_and(go::is_go)
}

/// Looks in `file`, which is the binary at `path` or its debug file. If that has no DWARF, asks
/// debuginfod for one that has. `supplement` is that of `file`, if it was found beforehand.
pub(crate) fn look_up(
    path: &Path,
    file: &ImageFile,
    supplement: Option<Arc<ImageFile>>,
    addresses: &[ElfAddress],
    debug_files: &DebugFiles,
    give_up: &AtomicBool,
) -> Lines {
    let mut lines = Lines::default();
    let mut fetch = |build_id: &[u8]| {
        let fetched = debug_files.fetch(build_id, give_up);
        fetched.map_err(|error| lines.notes.push(format!("{error:#}"))).ok().flatten()
    };
    let fetched = file.layout().filter(|_| !file.has_dwarf()).and_then(|it| fetch(&it.build_id));
    let source = fetched.as_ref().filter(|it| it.has_dwarf()).unwrap_or(file);
    if has_lines(source) {
        let link = DebugFiles::supplement_link(source);
        let supplement = supplement.or_else(|| {
            debug_files.find_supplement(source).or_else(|| fetch(&link.as_ref()?.1)).map(Arc::new)
        });
        let mut ascending: Vec<u64> = addresses.iter().map(|address| address.0).collect();
        ascending.sort_unstable();
        ascending.dedup();
        let held = supplement.as_ref().and_then(|it| it.contents.hold().ok());
        let question = Question {
            addresses: ascending,
            supplement: held.as_ref().map(|it| it.path()),
            roots: debug_files.roots(file).map(|root| root.proc_path()).collect(),
            binary: path.into(),
            folders: debug_files.folders().iter().map(OsString::from).collect(),
            cache_folder: debug_files.cache_folder.clone().map(OsString::from),
        };
        let path = path.display();
        match ask(source, &question, give_up) {
            Ok(places) => {
                let lacks = link.filter(|_| supplement.is_none());
                let lacks = lacks.map(|(name, _)| format!("{} is not found", name.display()));
                let note = |trouble| format!("the debug data of {path} is incomplete: {trouble}");
                lines.notes.extend(lacks.or(places.trouble.clone()).map(note));
                let chain_of = |address: &ElfAddress| {
                    let index = question.addresses.partition_point(|it| *it < address.0);
                    places.of_addresses.get(index).copied().unwrap_or(0)
                };
                lines.of_addresses = addresses.iter().map(chain_of).collect();
                lines.chains = sources(places);
            }
            Err(error) => lines.notes.push(format!("no source lines for {path}: {error:#}")),
        }
    }
    if let Some((fetched, layout)) = fetched.as_ref().zip(file.layout()) {
        lines.name_by(&SymbolTable::read(file, layout, Some(fetched)), addresses);
    }
    lines
}

fn ask(file: &ImageFile, question: &Question, give_up: &AtomicBool) -> Result<Places> {
    let changed = "the file has changed since it ran";
    ensure!(file.contents.is_unchanged(), changed);
    let mut input = child::scratch_file()?;
    input.write_all(&serde_json::to_vec(question)?)?;
    input.rewind()?;
    let (mut helper, held) = (Command::new("/proc/self/exe"), file.contents.hold()?);
    helper.arg(HELPER_COMMAND).arg(held.path()).stdin(input);
    let stored_bytes = file.contents.metadata().blocks().saturating_mul(512);
    let patience = PATIENCE.mul_f64(1.0 + stored_bytes as f64 / BYTES_PER_PATIENCE as f64);
    let output = child::run(&mut helper, patience.min(MAX_PATIENCE), give_up)?;
    ensure!(file.contents.is_unchanged(), changed);
    ensure!(output.status.success(), "the helper that read it failed: {}", output.status);
    let answer: Result<Places, String> = serde_json::from_slice(&output.stdout)?;
    answer.map_err(anyhow::Error::msg)
}

fn sources(places: Places) -> Vec<Vec<Source>> {
    let texts: Vec<Arc<str>> = places.texts.into_iter().map(Arc::from).collect();
    let text = |Text(number)| texts.get(number as usize).cloned().unwrap_or_default();
    let source =
        |Place(symbol, file, line)| Source { symbol: text(symbol), file: text(file), line };
    places.chains.into_iter().map(|chain| chain.into_iter().map(source).collect()).collect()
}

/// The helper's side: the question comes on standard input, and the answer goes to standard output.
pub fn serve(path: &Path) -> Result<()> {
    child::die_with_parent()?;
    let limit = getrlimit(Resource::RLIMIT_DATA)?.0.min(MAX_HELPER_DATA_BYTES);
    setrlimit(Resource::RLIMIT_DATA, limit, limit)?;
    // A target can crash it, by truncating a file.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    let question = serde_json::from_reader(io::stdin().lock())?;
    let answer = answer(path, question).map_err(|error| format!("{error:#}"));
    let mut output = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut output, &answer)?;
    Ok(output.flush()?)
}

fn answer(path: &Path, question: Question) -> Result<Places> {
    let roots = question.roots.iter().map(|root| Root::at(root).map(Arc::new));
    let roots: Vec<Arc<Root>> = roots.collect::<io::Result<_>>()?;
    let root = roots.first().context("no root folder is given")?.clone();
    let file = ImageFile::new(Contents::new(File::open(path)?)?, root);
    let mut found = Gatherer::new(question.addresses.len());
    if file.has_dwarf() {
        let folders = question.folders.into_iter().map(PathBuf::from).collect();
        let split = dwarf::SplitFiles::new(roots, question.binary.into(), folders);
        let cache = question.cache_folder.and_then(|it| DiskCache::open(it.as_ref()));
        let (supplement, addresses) = (question.supplement.as_deref(), &question.addresses);
        dwarf::read(&file, supplement, split, cache.as_ref(), addresses, &mut found)?;
    } else if let Some(module) = go::Module::read(&file) {
        go_lines::read_lines(&module, &file, &question.addresses, &mut found);
    }
    Ok(found.finish())
}
