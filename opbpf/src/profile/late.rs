//! Adds to a profile in memory the names from JIT files that came after its recording.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use super::Profile;
use super::format::{Frame, FrameKind, Function, Image, JitFile, Place};
use crate::jit::{self, files::late::LateNames};

/// An agent's profile may be read days later, when its pids have been those of many processes.
const AGENT_PATIENCE: Duration = Duration::from_secs(60);

impl Profile {
    /// Does nothing on another host than that of the recording.
    pub fn read_late_jit_files(&mut self) {
        if nix::unistd::gethostname().is_ok_and(|host| host == *self.recording.host) {
            let files = std::mem::take(&mut self.jit_files);
            // A pid that had several programs has the files of its last.
            let last: BTreeMap<u32, &JitFile> = files.iter().map(|it| (it.pid, it)).collect();
            last.into_values().for_each(|file| self.read_late(file));
            self.notes.sort();
            self.notes.dedup();
        }
    }

    fn read_late(&mut self, file: &JitFile) {
        let end = UNIX_EPOCH + Duration::from_nanos(self.recording.start_unix_ns) + self.duration();
        let latest = (self.recording.max_duration_ns != 0).then(|| end + AGENT_PATIENCE);
        let Some(names) = LateNames::read(file, latest, &mut self.notes) else { return };
        let (origin_ns, end_ns) =
            (self.recording.start_monotonic_ns, self.duration().as_nanos() as u64);
        let born_ns = file.process_start_unix_ns.saturating_sub(self.recording.start_unix_ns);
        for number in 0..self.frames.0.len() {
            let frame = &self.frames.0[number];
            let is_waiting = frame.kind() == FrameKind::Generated && frame.body.is_none();
            if !is_waiting
                || self.process(frame.process).pid != file.pid
                || frame.first_seen_ns < born_ns
            {
                continue;
            }
            let last_ns = if frame.last_seen_ns == 0 { end_ns } else { frame.last_seen_ns };
            let [first_ns, last_ns] =
                [frame.first_seen_ns, last_ns].map(|it| origin_ns.saturating_add(it));
            if let Some(named) = names.frame(frame.address, first_ns, last_ns) {
                self.frames.0[number] = self.frame_of(&named);
            }
        }
    }

    fn frame_of(&mut self, named: &jit::Frame) -> Frame {
        let place = |(function, line): &(std::sync::Arc<jit::Function>, u32)| Place {
            function: self.functions.add(Function {
                start: 0,
                name: function.name.bare.clone(),
                signature: function.name.signature.clone(),
                is_placeholder: false,
            }),
            source_file: self.source_files.add(function.source_file.clone()),
            line: *line,
        };
        Frame {
            places: named.places.iter().map(place).collect(),
            kind: FrameKind::Generated.into(),
            image: self.images.add(Image { path: named.body.image().into(), build_id: Vec::new() }),
            address: named.address.0,
            body: Some(Box::new(named.body.into())),
            ..Frame::default()
        }
    }
}
