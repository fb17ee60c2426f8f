//! `opbpf record`, which signals pause and resume.

use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::recorder::{Folder, Recorder};
use super::{Report, Session, Target};
use crate::bench::bpf_time::Programs;
use crate::bench::peers::stacks;
use crate::shell::Run;

pub struct Opbpf<'a> {
    target: Target<'a>,
    pub recorder: Recorder,
    messages: BufReader<PipeReader>,
    folder: Folder,
}

pub fn attach<'a>(target: Target<'a>) -> Result<Box<dyn Session + 'a>> {
    Ok(Box::new(Opbpf::start(target, &[])?))
}

impl<'a> Opbpf<'a> {
    /// Returns when it is ready, and paused.
    pub fn start(target: Target<'a>, options: &[&str]) -> Result<Self> {
        let (folder, (messages, errors)) = (Folder::new(target)?, io::pipe()?);
        let mut command = folder.command(target.tools.opbpf)?;
        command.args(["record", "--paused", "--engine=bpf", "-F", &target.rate_hz.to_string()]);
        command.args(options).args(["--pid", &target.worker.cgroup.pids()?]).stderr(errors);
        let (recorder, messages) = (Recorder::start(command)?, BufReader::new(messages));
        let mut session = Self { target, recorder, messages, folder };
        session.await_message("opbpf: paused")?;
        Ok(session)
    }

    fn await_message(&mut self, message: &str) -> Result<()> {
        let mut said = String::new();
        while !said.contains(message) {
            ensure!(self.messages.read_line(&mut said)? > 0, "it exited, and said:\n{said}");
        }
        Ok(())
    }
}

impl Session for Opbpf<'_> {
    fn set_sampling(&mut self, is_on: bool) -> Result<()> {
        self.recorder.signal(if is_on { libc::SIGUSR2 } else { libc::SIGUSR1 });
        self.await_message(if is_on { "opbpf: resumed" } else { "opbpf: paused" })
    }

    fn programs(&self) -> Result<Programs> {
        Programs::held_by(self.pid())
    }

    fn pid(&self) -> u32 {
        self.recorder.pid
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Report>> {
        let start = Instant::now();
        self.recorder.signal(libc::SIGINT);
        let said = io::read_to_string(&mut self.messages)?;
        let recorder = Some(self.recorder.wait().context(said)?);
        let opbpf = || self.folder.command(self.target.tools.opbpf);
        opbpf()?.args(["report", "--format=folded"]).run().with_context(|| self.folder.log())?;
        let time = start.elapsed();
        let tally = stacks::folded(&self.folder.path("output"))?;
        let json = opbpf()?
            .args(["report", "--format=json", "--limit=1"])
            .stdout(Stdio::piped())
            .text()?;
        let entries = serde_json::from_str::<Value>(&json)?["totals"]["entries"].as_f64();
        let entries = entries.context("the report has no total of entries")?;
        let file_bytes = self.folder.bytes("opbpf.data")?;
        Ok(Some(Report { recorder, file_bytes, time, tally, entries }))
    }
}
