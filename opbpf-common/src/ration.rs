//! Whether a new Java method wakes the recorder from one CPU. A wake costs the thread as much as
//! several samples do. So where new methods keep coming, as in a large program, none does, and
//! all wait for the recorder's next visit.
//!
//! Wakes are earned by sampled work and not by waiting. Otherwise a service that idles between
//! requests would pay for a whole burst in each.

const WORK_FOR_A_WAKE_NS: u64 = 5_000_000;
const WAKES_IN_A_BURST: u64 = 32;
/// A flood of new methods is over after about so many wakes' worth of work without one.
const CALM_WAKES: u64 = 4;

/// All zeros is a full one.
#[derive(Default)]
#[repr(C)]
pub struct WakeRation {
    /// The work that has yet to pay for earlier methods.
    owed_ns: u64,
    last_sample_ns: u64,
}

impl WakeRation {
    /// Call it for each sample of a JVM.
    #[inline(always)]
    pub fn earn(&mut self, time_ns: u64) {
        let worked_ns = time_ns.wrapping_sub(self.last_sample_ns).min(WORK_FOR_A_WAKE_NS);
        self.owed_ns = self.owed_ns.saturating_sub(worked_ns);
        self.last_sample_ns = time_ns;
    }

    /// Call it for each new method. Returns whether there was a wake left.
    #[inline(always)]
    pub fn spend(&mut self) -> bool {
        let is_left = self.owed_ns <= (WAKES_IN_A_BURST - 1) * WORK_FOR_A_WAKE_NS;
        self.owed_ns = (self.owed_ns + WORK_FOR_A_WAKE_NS)
            .min((WAKES_IN_A_BURST + CALM_WAKES) * WORK_FOR_A_WAKE_NS);
        is_left
    }
}

#[cfg(test)]
mod tests {
    use super::WakeRation;

    /// Of samples that all have a new method, at these microseconds.
    fn wakes(ration: &mut WakeRation, times_us: impl Iterator<Item = u64>) -> usize {
        let wakes = |time_us: &u64| {
            ration.earn(time_us * 1000);
            ration.spend()
        };
        times_us.filter(wakes).count()
    }

    #[test]
    fn a_flood_gets_one_burst_however_long_it_waits() {
        let ration = &mut WakeRation::default();
        assert_eq!(wakes(ration, (0..1_000_000).step_by(100)), 32);
        assert_eq!(wakes(ration, (60_000_000..61_000_000).step_by(100)), 0);
    }

    #[test]
    fn two_hundred_methods_a_second_all_wake() {
        assert_eq!(wakes(&mut WakeRation::default(), (0..5_000_000).step_by(5000)), 1000);
    }

    #[test]
    fn work_without_new_methods_earns_wakes_back() {
        for (calm_ms, expected) in [(20, 0), (30, 2), (1000, 32)] {
            let ration = &mut WakeRation::default();
            wakes(ration, 0..100);
            (1..=calm_ms).for_each(|time_ms| ration.earn(time_ms * 1_000_000));
            let now_us = calm_ms * 1000 + 100;
            assert_eq!(wakes(ration, now_us..now_us + 100), expected, "after {calm_ms} ms");
        }
    }
}
