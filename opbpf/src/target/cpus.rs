//! Sets of CPUs, in the kernel's list format.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Error, Result, ensure};

use super::procfs;
use crate::units::Pid;

/// Eight times the most that Linux can be built for.
const CPU_LIMIT: u32 = 1 << 16;

/// CPU numbers, ascending. As text, `0-3,8`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuList(pub Vec<u32>);

impl CpuList {
    pub(crate) fn online() -> Result<Self> {
        let path = "/sys/devices/system/cpu/online";
        fs::read_to_string(path).with_context(|| format!("cannot read {path}. Mount /sys"))?.parse()
    }

    /// The cpuset of a process. Its affinity would not do, since it can widen that by itself.
    pub(super) fn of_process(pid: Pid) -> Option<Self> {
        let name = fs::read_to_string(pid.proc("cpuset")).ok()?;
        let mounts = [Some("cpuset"), None].into_iter().flat_map(procfs::cgroup_mounts);
        mounts.into_iter().find_map(|mount| {
            let below_root = Path::new(name.trim_end()).strip_prefix(&mount.root).ok()?;
            Self::of_cgroup(&mount.point.join(below_root))
        })
    }

    pub(super) fn of_cgroup(folder: &Path) -> Option<Self> {
        ["cpuset.cpus.effective", "cpuset.effective_cpus"]
            .into_iter()
            .find_map(|file| fs::read_to_string(folder.join(file)).ok()?.parse().ok())
    }
}

impl FromStr for CpuList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut cpus = std::collections::BTreeSet::new();
        for part in text.split(',') {
            let bad = || format!("{:?} is not a CPU or a range of them, as in 0-3,8", part.trim());
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let first: u32 = first.trim().parse().ok().with_context(bad)?;
            let last: u32 = last.trim().parse().ok().with_context(bad)?;
            ensure!(first <= last && last < CPU_LIMIT, bad());
            cpus.extend(first..=last);
        }
        Ok(Self(cpus.into_iter().collect()))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|a, b| a.wrapping_add(1) == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        formatter.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::CpuList;

    #[test]
    fn any_list_survives_printing_and_parsing() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let list = CpuList((0..40).filter(|cpu| *cpu == 20 || random.bool()).collect());
            assert_eq!(format!("{list}\n").parse::<CpuList>().unwrap(), list);
        }
    }

    #[test]
    fn lists_may_be_untidy_but_not_senseless() {
        assert_eq!(" 3, 0 - 1,1".parse::<CpuList>().unwrap().0, [0, 1, 3]);
        for text in ["", "a", "3-1", "1,,2", "-1", "0-4000000000"] {
            assert!(text.parse::<CpuList>().is_err(), "{text}");
        }
    }
}
