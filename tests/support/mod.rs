//! A scratch folder in which a test compiles, records and reports.

mod cgroup;
mod running;
mod stacks;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub use self::cgroup::Cgroup;
pub use self::running::{Finished, Running};
pub use self::stacks::{Stack, Stacks};

pub const OPBPF: &str = env!("CARGO_BIN_EXE_opbpf");

pub fn in_tree(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path).display().to_string()
}

/// The number of the line of a workload's source that ends in `marker`.
pub fn line_with(workload: &str, marker: &str) -> usize {
    let source = fs::read_to_string(in_tree(&format!("tests/workloads/{workload}"))).unwrap();
    source.lines().position(|line| line.ends_with(marker)).unwrap() + 1
}

/// A folder of what `cargo xtask test` has fetched, such as `guests` or `runtimes`.
pub fn fetched(folder: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(folder);
    assert!(path.exists(), "there is no {}; `cargo xtask test` fetches it", path.display());
    path
}

/// The samples that `cpu_ns` calls for.
pub fn due(cpu_ns: u64, frequency_hz: u64) -> f64 {
    cpu_ns as f64 * frequency_hz as f64 / 1e9
}

#[track_caller]
pub fn assert_share(what: &str, part: u64, whole: f64, allowed: std::ops::RangeInclusive<f64>) {
    let share = part as f64 / whole;
    println!("{what}: {part} of {whole:.0} = {:.2}%, in {allowed:?}", 100.0 * share);
    assert!(
        allowed.contains(&share),
        "{what}: {part} of {whole:.0} is {share:.4}, outside {allowed:?}"
    );
}

/// The second is the recorder's cache, so that no test meets another's.
pub struct Scene(TempDir, TempDir);

impl Scene {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        Self(folder, tempfile::tempdir().unwrap())
    }

    /// Puts the links of `opbpf links`, such as `operf`, on the path of its commands.
    pub fn with_links() -> Self {
        let scene = Self::new();
        scene.run("opbpf links links");
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `$XDG_CACHE_HOME`, which does not exist at first.
    pub fn cache(&self) -> PathBuf {
        self.1.path().join("cache")
    }

    /// A shell command in the folder, where `opbpf` is the binary under test and `$W` the folder of
    /// the workloads. A simple one takes the shell's place.
    pub fn command(&self, line: &str) -> Command {
        let path = format!(
            "{}:{}:{}",
            Path::new(OPBPF).parent().unwrap().display(),
            self.path("links").display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new("bash");
        command
            .args(["-c", line])
            .current_dir(&self.0)
            .env("PATH", path)
            .env("XDG_CACHE_HOME", self.cache())
            .env("W", in_tree("tests/workloads"));
        command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("RUST_BACKTRACE");
        // No test may export to a collector of the machine's.
        for (name, _) in
            std::env::vars_os().filter(|it| it.0.to_string_lossy().starts_with("OTEL_"))
        {
            command.env_remove(name);
        }
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::new(self.command(line))
    }

    #[track_caller]
    pub fn try_run(&self, line: &str) -> Finished {
        self.start(line).finish()
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.try_run(line).succeeded()
    }

    /// For a short recording at a high rate. In some seconds, a host stalls its guest so often that
    /// several percent of the timers never fire. So it is made up to twice more while the recorder
    /// says that, each time with an empty cache. The last one is judged as it is.
    pub fn undisturbed(&self, mut record: impl FnMut() -> Finished) -> Finished {
        for _ in 0..2 {
            let run = record();
            if !run.stderr.contains("the kernel did not deliver") {
                return run;
            }
            println!("recording again, after: {}", run.stderr);
            fs::remove_dir_all(self.cache()).ok();
        }
        record()
    }

    /// Compiles a workload as a distribution would: optimized, and without frame pointers.
    #[track_caller]
    pub fn compile(&self, output: &str, source_and_flags: &str) -> &Self {
        self.compile_with("gcc", output, source_and_flags)
    }

    #[track_caller]
    pub fn compile_with(&self, compiler: &str, output: &str, source_and_flags: &str) -> &Self {
        let flags = "-O2 -fomit-frame-pointer -pthread -Wall -Wextra -Werror -D_GNU_SOURCE";
        self.run(&format!("{compiler} {flags} -o '{output}' $W/{source_and_flags}"));
        self
    }

    /// Starts a recorder that has no command, and waits until it is ready.
    #[track_caller]
    pub fn attach(&self, arguments: &str) -> Running {
        let mut recorder = self.start(&format!("opbpf record {arguments}"));
        recorder.await_message("opbpf: ");
        recorder
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("opbpf report --format json {arguments}")).stdout)
            .unwrap()
    }

    #[track_caller]
    pub fn stacks(&self, arguments: &str) -> Stacks {
        Stacks::parse(&self.run(&format!("opbpf report --format folded {arguments}")).stdout)
    }

    /// The totals of the last profile, which must balance, and agree with its stacks.
    #[track_caller]
    pub fn totals(&self) -> Totals {
        self.totals_of("")
    }

    #[track_caller]
    pub fn totals_of(&self, arguments: &str) -> Totals {
        let json = self.json(arguments)["totals"].take();
        println!("{json}");
        let get = |name: &str| json[name].as_u64().unwrap();
        let stacks = self.stacks(arguments);
        assert_eq!(get("counted") + get("dropped"), get("taken"));
        assert_eq!(stacks.count(|_| true), get("counted"));
        assert_eq!(stacks.count(|stack| stack.is_whole()), get("whole"));
        Totals {
            taken: get("taken"),
            dropped: get("dropped"),
            whole: get("whole"),
            spilled: get("spilled"),
            json,
        }
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            println!("the files of this test are in {}", self.0.path().display());
        }
    }
}

pub struct Totals {
    pub taken: u64,
    pub dropped: u64,
    pub whole: u64,
    pub spilled: u64,
    pub json: Value,
}

impl Totals {
    pub fn cut(&self, reason: &str) -> u64 {
        self.json["cut_by_reason"][reason].as_u64().unwrap_or(0)
    }

    #[track_caller]
    pub fn assert_whole(&self, least: f64) {
        assert_share("whole stacks", self.whole, self.taken as f64, least..=1.0);
    }
}

/// The rows of a JSON report.
pub fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

/// The sum of `column` over the rows whose `key` is `value`.
pub fn sum(report: &Value, column: &str, key: &str, value: impl Into<Value>) -> u64 {
    let value = value.into();
    rows(report)
        .iter()
        .filter(|row| row[key] == value)
        .map(|row| row[column].as_u64().unwrap())
        .sum()
}

/// The samples of `heavy` and `light` must be enough, and divide as `run` says its time did.
#[track_caller]
pub fn assert_split(run: &Finished, heavy: u64, light: u64) {
    let truth = run.told("heavy_ns") as f64 / (run.told("heavy_ns") + run.told("light_ns")) as f64;
    assert!(
        heavy + light >= 5000 && (truth - 0.75).abs() < 0.05,
        "{heavy} and {light}, for {truth}"
    );
    assert_share("heavy", heavy, (heavy + light) as f64, truth - 0.03..=truth + 0.03);
}

/// Runs `line` with a `/tmp` of its own, so that it meets and leaves no perf map. The scene, the tree
/// and the target folder stay in sight if they are there.
pub fn with_own_tmp(line: &str) -> String {
    let enter = r#"exec 7</tmp && mount -t tmpfs none /tmp &&
        for kept; do [[ $kept != /tmp/* ]] || {
            mkdir -p "$kept" && mount --no-canonicalize --rbind "/proc/self/fd/7${kept#/tmp}" "$kept"; }
        done && exec 7<&- && cd "$PWD""#;
    let (line, tree) = (line.replace('\'', r"'\''"), in_tree(""));
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap().display();
    format!(
        "unshare --mount bash -c '{enter} && eval \"$0\"' '{line}' \"$PWD\" '{tree}' '{target}'"
    )
}

/// Runs `line` where the whole system is only what it starts: in a PID namespace, with a `/var/lib` of
/// its own for opcontrol. Whatever it leaves running ends with it.
pub fn with_own_system(line: &str) -> String {
    // The `exit` keeps the shell as process 1, which reaps orphans, in place of the last command.
    let enter = r#"mount -t tmpfs -o mode=755 none /var/lib && { eval "$0"; exit; }"#;
    let line = line.replace('\'', r"'\''");
    format!("unshare --pid --fork --kill-child --mount-proc bash -c '{enter}' '{line}'")
}
