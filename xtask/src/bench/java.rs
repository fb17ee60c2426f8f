//! What a JVM pays for opbpf and for async-profiler at 1 kHz, and what the recorder needs for it.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

use super::usage;
use crate::runtimes;

const WARM_UP: Duration = Duration::from_secs(20);
/// A machine's speed drifts by far more than either profiler costs, so they take short turns.
const TURNS: usize = 100;
const TURN: &str = "measure 100";
const SETTLE: Duration = Duration::from_millis(15);
const STEADY: Duration = Duration::from_secs(8);
const CROWD: usize = 8;
const CROWD_SECONDS: &str = "20";

pub struct JavaRound {
    /// Throughput without a profiler over that with it, less one.
    pub opbpf_slowdown: f64,
    pub async_profiler_slowdown: f64,
    /// The recorder's CPU time over the JVM's.
    pub recorder_share: f64,
    pub crowd_peak_mb: f64,
}

/// H2 under load, which does as it is told line by line.
struct Jvm {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Jvm {
    fn start() -> Result<Self> {
        let folder = runtimes::folder();
        let class_path = std::env::join_paths(
            ["classes", "h2.jar", "async-profiler.jar"].map(|it| folder.join(it)),
        )?;
        let mut process = Command::new(folder.join("jdk21/bin/java"))
            .args([
                "-Xms512m",
                "-Xmx512m",
                "-XX:+UnlockDiagnosticVMOptions",
                "-XX:+DebugNonSafepoints",
                "-cp",
            ])
            .arg(class_path)
            .arg("Throughput")
            .arg(folder.join("libasyncProfiler.so"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(process.stdout.take().context("it has no output")?).lines();
        Ok(Self { process, answers })
    }

    fn ask(&mut self, line: &str) -> Result<f64> {
        writeln!(self.process.stdin.as_ref().context("it has no input")?, "{line}")?;
        Ok(self.answers.next().context("the JVM has exited")??.parse()?)
    }

    fn speed(&mut self) -> Result<f64> {
        sleep(SETTLE);
        self.ask(TURN)
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

pub fn round(opbpf: &Path, scratch: &Path) -> Result<JavaRound> {
    let record = |jvms: &[Jvm], options: &[&str]| {
        let pids: Vec<String> = jvms.iter().map(|jvm| jvm.process.id().to_string()).collect();
        let mut recorder = Command::new(opbpf);
        recorder
            .args(["record", "-q", "-F", "1000", "--pid", &pids.join(",")])
            .args(options)
            .current_dir(scratch)
            .spawn()
    };
    let mut jvms = vec![Jvm::start()?];
    let recorder = record(&jvms, &[])?;
    let jvm = &mut jvms[0];
    sleep(WARM_UP);
    let cpu = || Ok::<_, anyhow::Error>((cpu_seconds(&recorder)?, cpu_seconds(&jvm.process)?));
    let before = cpu()?;
    sleep(STEADY);
    let after = cpu()?;

    signal(&recorder, libc::SIGUSR1);
    let mut sums = [0.0; 3];
    for turn in 0..3 * TURNS {
        // Each follows each of the others equally often.
        let which = [0, 1, 2, 0, 2, 1][turn % 6];
        let switch = |jvm: &mut Jvm, is_on: bool| -> Result<()> {
            match which {
                1 => signal(&recorder, if is_on { libc::SIGUSR2 } else { libc::SIGUSR1 }),
                2 => drop(jvm.ask(if is_on { "resume,event=cpu,interval=1ms" } else { "stop" })?),
                _ => {}
            }
            Ok(())
        };
        switch(jvm, true)?;
        sums[which] += jvm.speed()?;
        switch(jvm, false)?;
    }
    signal(&recorder, libc::SIGINT);
    usage::wait(recorder)?;

    jvms = (0..CROWD).map(|_| Jvm::start()).collect::<Result<_>>()?;
    let crowd = usage::wait(record(&jvms, &["-d", CROWD_SECONDS])?)?;
    Ok(JavaRound {
        opbpf_slowdown: sums[0] / sums[1] - 1.0,
        async_profiler_slowdown: sums[0] / sums[2] - 1.0,
        recorder_share: (after.0 - before.0) / (after.1 - before.1),
        crowd_peak_mb: crowd.peak_mb,
    })
}

fn signal(process: &Child, signal: i32) {
    // SAFETY: the call takes no pointers, and the pid is that of a child that is not reaped yet.
    unsafe { libc::kill(process.id() as i32, signal) };
}

/// Of its living threads.
fn cpu_seconds(process: &Child) -> Result<f64> {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id()))?.flatten();
    let of_thread = |thread: fs::DirEntry| -> Option<f64> {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()
    };
    Ok(threads.filter_map(of_thread).sum::<f64>() / 1e9)
}
