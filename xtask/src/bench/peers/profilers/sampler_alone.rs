//! opbpf's sampler with its tables built and its recorder stopped: what is left of a slowdown if
//! all that is outside the kernel costs nothing.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::opbpf::Opbpf;
use super::{Report, Session, Target};
use crate::bench::bpf_time::Programs;

const WARM_UP: Duration = Duration::from_secs(2);
/// Nothing empties the ring or the tables, so they must hold all turns.
const SIZES: [&str; 2] = ["--ring-size=128M", "--table-entries=262144"];
const PERF_EVENT_IOC_ENABLE: libc::Ioctl = 0x2400;
const PERF_EVENT_IOC_DISABLE: libc::Ioctl = 0x2401;

struct SamplerAlone<'a> {
    opbpf: Opbpf<'a>,
    clocks: Vec<File>,
}

pub fn attach<'a>(target: Target<'a>) -> Result<Box<dyn Session + 'a>> {
    let mut opbpf = Opbpf::start(target, &SIZES)?;
    opbpf.set_sampling(true)?;
    // A process whose mappings have changed is published again only at its next sample. So the
    // recorder is stopped while the work runs.
    std::thread::scope(|scope| {
        let recorder = &opbpf.recorder;
        scope.spawn(|| {
            std::thread::sleep(WARM_UP);
            recorder.signal(libc::SIGSTOP);
        });
        target.worker.keep_busy(WARM_UP + Duration::from_millis(50))
    })?;
    let mut session = SamplerAlone { clocks: clocks_of(opbpf.pid())?, opbpf };
    session.set_sampling(false)?;
    Ok(Box::new(session))
}

/// Copies of a process's descriptors of perf events. Those for the side-band count nothing, and are left out.
fn clocks_of(pid: u32) -> Result<Vec<File>> {
    // SAFETY: the call takes no pointers.
    let process = own(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    let mut clocks = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let entry = entry?;
        if !fs::read_link(entry.path()).is_ok_and(|it| it.ends_with("anon_inode:[perf_event]")) {
            continue;
        }
        let number: i32 = entry.file_name().to_string_lossy().parse()?;
        // SAFETY: as above.
        let copy = unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), number, 0) };
        let (mut event, mut reading) = (File::from(own(copy)?), [0; 64]);
        if event.read(&mut reading)? >= 8 && reading[..8] != [0; 8] {
            clocks.push(event);
        }
    }
    ensure!(!clocks.is_empty(), "the recorder has no clock that has run");
    Ok(clocks)
}

fn own(result: libc::c_long) -> io::Result<OwnedFd> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
    }
}

impl Session for SamplerAlone<'_> {
    fn set_sampling(&mut self, is_on: bool) -> Result<()> {
        let request = if is_on { PERF_EVENT_IOC_ENABLE } else { PERF_EVENT_IOC_DISABLE };
        for clock in &self.clocks {
            // SAFETY: the request takes no pointers.
            let result = unsafe { libc::ioctl(clock.as_raw_fd(), request, 0) };
            ensure!(result == 0, "cannot switch a clock: {}", io::Error::last_os_error());
        }
        Ok(())
    }

    fn programs(&self) -> Result<Programs> {
        self.opbpf.programs()
    }

    fn pid(&self) -> u32 {
        self.opbpf.pid()
    }

    fn finish(self: Box<Self>) -> Result<Option<Report>> {
        Ok(None)
    }
}
