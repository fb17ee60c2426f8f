//! The warnings of a recording that a later reading of a JIT file can make untrue.

use std::path::Path;

use crate::units::Pid;

pub fn no_file(pid: Pid) -> String {
    format!(
        "pid {pid} had written no perf map or jitdump for its generated code. Have it write one, as \
         `node --perf-basic-prof` and `python -X perf` do"
    )
}

pub fn held_back(pid: Pid, path: &Path) -> String {
    format!(
        "{} lacked some of the code that ran. Its writer may be holding that back: run `opbpf report \
         --jit` once pid {pid} has exited",
        path.display()
    )
}
