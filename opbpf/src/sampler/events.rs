//! The perf events that run the sampler: one for each CPU, whatever runs there. An event of a
//! thread's own would start a fresh period with every thread, and so miss the short ones.

use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use perf_event::events::Software;
use perf_event::{Builder, Counter};

pub struct Events {
    /// With the count at which each was last read.
    counters: Vec<(Counter, u64)>,
}

/// A disabled event for all that runs on `cpu`, kernel included.
pub(super) fn on_cpu(event: Software, cpu: u32) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder.any_pid().one_cpu(cpu as usize).include_kernel().include_hv();
    builder
}

impl Events {
    pub(super) fn open(cpus: &[u32], period_ns: u64, program: BorrowedFd<'_>) -> Result<Self> {
        let open = |cpu: &u32| -> Result<(Counter, u64)> {
            let mut counter = on_cpu(Software::CPU_CLOCK, *cpu)
                .sample_period(period_ns)
                .build()
                .with_context(|| format!("cannot open cpu-clock on CPU {cpu}"))?;
            counter.set_bpf(program.as_raw_fd()).context("cannot attach the sampler")?;
            Ok((counter, 0))
        };
        Ok(Self { counters: cpus.iter().map(open).collect::<Result<_>>()? })
    }

    pub fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        for (counter, _) in &mut self.counters {
            if enabled { counter.enable() } else { counter.disable() }
                .context("cannot switch an event")?;
        }
        Ok(())
    }

    /// What each CPU's event has counted since the last call. Divided by the period, that is the
    /// samples that were due, whether or not the kernel ran the sampler for them.
    pub fn take_counts(&mut self) -> Result<Vec<u64>> {
        let take = |(counter, last): &mut (Counter, u64)| -> Result<u64> {
            let count = counter.read().context("cannot read an event")?;
            Ok(count.saturating_sub(std::mem::replace(last, count)))
        };
        self.counters.iter_mut().map(take).collect()
    }
}
