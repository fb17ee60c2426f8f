//! Names frames of a finished profile from JIT files that were written or completed after it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::advice;
use super::code_map::CodeMap;
use super::reader::Reader;
use crate::image::Root;
use crate::jit::Frame;
use crate::profile::format::JitFile;
use crate::target::procfs;
use crate::units::{Address, Pid, Time};

pub struct LateNames(CodeMap);

impl LateNames {
    /// `None` if the file is not there, or its pid is another process's by now. Once the process has
    /// gone, a file that was changed after `latest` is taken for another's. Takes from `notes` the
    /// advice that this follows.
    pub fn read(
        file: &JitFile,
        latest: Option<SystemTime>,
        notes: &mut Vec<String>,
    ) -> Option<Self> {
        let pid = Pid(file.pid);
        let living = procfs::start(pid).map(|(ticks, _)| ticks == file.process_start_ticks);
        let root_of = match living {
            Some(false) => return None,
            _ if file.shares_root => Pid::own(),
            Some(true) => pid,
            None => return None,
        };
        let path = Path::new(&file.path);
        // As in the recording, no link leads out of its folder.
        let folder = Root::of(root_of).ok()?.folder(path.parent()?).ok()?;
        let contents = folder.open(path.file_name()?.as_ref()).ok()?;
        let modified = contents.metadata().modified().ok()?;
        if living.is_none() && latest.is_some_and(|latest| modified > latest) {
            return None;
        }
        let started = UNIX_EPOCH + Duration::from_nanos(file.process_start_unix_ns);
        let mut reader = Reader::new(
            file.path.clone().into(),
            Arc::new(contents),
            file.is_dump,
            file.owner,
            started,
            notes,
        );
        let (mut map, mut loads) = (CodeMap::new(), Vec::new());
        // This reads up to 16 GiB, and so ends even if the file grows as fast.
        (0..8192).find(|_| reader.read(&mut loads, notes));
        map.apply(loads, Time::default()..reader.written_by());
        reader.finish(notes);
        let outdated =
            [Some(advice::no_file(pid)), living.is_none().then(|| advice::held_back(pid, path))];
        notes.retain(|note| !outdated.iter().flatten().any(|it| it == note));
        Some(Self(map))
    }

    /// Times are those of CLOCK_MONOTONIC.
    pub fn frame(&self, address: u64, first_ns: u64, last_ns: u64) -> Option<Frame> {
        Some(
            self.0.during(Address(address), Time(first_ns), Time(last_ns))?.frame(Address(address)),
        )
    }
}
