//! The memory of the [arena](opbpf_common::arena). The kernel allocates and clears all of an array at
//! once, so each bank is an array of its own, made when it is first needed. The recorder maps them side by side.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, bail};
use aya::maps::{Array, IterableMap, Map, MapData};
use opbpf_common::arena::BANK_WORDS;

use super::SharedWords;

pub const BANK_BYTES: u32 = 8 * BANK_WORDS;

const BPF_MAP_LOOKUP_ELEM: i32 = 1;
const BPF_MAP_UPDATE_ELEM: i32 = 2;
const BPF_F_MMAPABLE: u32 = 1 << 10;

pub struct Arena {
    pub memory: SharedWords,
    /// The sampler's list of banks. `None` for the perf engine, which shares none.
    list: Option<Arc<OwnedFd>>,
    banks: u32,
}

impl Arena {
    pub(super) fn private(bytes: u32) -> Result<Self> {
        Ok(Self { memory: SharedWords::private(bytes as usize)?, list: None, banks: 0 })
    }

    /// It starts with one bank, unless it is to be `whole`.
    pub(super) fn shared(bytes: u32, list: &Map, whole: bool) -> Result<Self> {
        let Map::ArrayOfMaps(list) = list else { bail!("the arena is no array of maps") };
        let list = list.fd().as_fd().try_clone_to_owned()?;
        let mut arena = Self { list: Some(list.into()), ..Self::private(bytes)? };
        let end = if whole { arena.memory.words().len() } else { 1 };
        arena.share_up_to(end).context("cannot allocate the unwind memory")?;
        Ok(arena)
    }

    /// The first position from `free` on at which so many `words` lie within one bank, if there is one.
    pub fn place(&mut self, free: usize, words: usize) -> Option<usize> {
        let next_bank = free.next_multiple_of(BANK_WORDS as usize);
        let position = if free + words <= next_bank { free } else { next_bank };
        let fits = words <= BANK_WORDS as usize && position + words <= self.memory.words().len();
        (fits && self.share_up_to(position + words).is_ok()).then_some(position)
    }

    fn share_up_to(&mut self, end: usize) -> Result<()> {
        let Some(list) = &self.list else { return Ok(()) };
        while (self.banks * BANK_WORDS) < end as u32 {
            let bank = Array::<_, [u64; BANK_WORDS as usize]>::create(1, BPF_F_MMAPABLE)?;
            let start = (self.banks * BANK_WORDS) as usize;
            self.memory.replace(start..start + BANK_WORDS as usize, bank.map().fd().as_fd())?;
            enter(list.clone(), self.banks, bank)?;
            self.banks += 1;
        }
        Ok(())
    }
}

/// Returns once the sampler finds the bank. The kernel's call goes on to wait for a grace period
/// of RCU, in which spills would pile up, so a passing thread makes it.
fn enter(
    list: Arc<OwnedFd>,
    number: u32,
    bank: Array<MapData, [u64; BANK_WORDS as usize]>,
) -> io::Result<()> {
    let (own_list, bank) = (list.clone(), Arc::new(bank));
    let update =
        move || access(BPF_MAP_UPDATE_ELEM, &own_list, number, bank.map().fd().as_fd().as_raw_fd());
    // The targets may have taken all the threads that their cgroup or their user may have.
    let Ok(updating) = thread::Builder::new().spawn(update.clone()) else { return update() };
    while access(BPF_MAP_LOOKUP_ELEM, &list, number, 0).is_err() {
        if updating.is_finished() {
            return updating.join().unwrap_or_else(|panic| resume_unwind(panic));
        }
        thread::sleep(Duration::from_micros(50));
    }
    Ok(())
}

/// aya's lookup also opens the map that it finds, which takes CAP_SYS_ADMIN.
fn access(command: i32, list: &OwnedFd, number: u32, mut value: i32) -> io::Result<()> {
    // The member of `union bpf_attr` for elements: a map, then the addresses of a key and a value.
    let mut request = [0, &raw const number as u64, &raw mut value as u64];
    bytemuck::cast_slice_mut(&mut request)[0] = list.as_raw_fd();
    // SAFETY: the keys and the values of this map have four bytes.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &request, size_of_val(&request)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_placed_across_two_banks_or_past_the_end() {
        let bank = BANK_WORDS as usize;
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let end = random.usize(512..4 * bank);
            let (mut arena, mut free) = (Arena::private(8 * end as u32).unwrap(), 1);
            for _ in 0..20 {
                let to_the_brim = bank - free % bank;
                let sizes = [1, to_the_brim, to_the_brim + 1, random.usize(1..bank)];
                let words = random.choice(sizes).unwrap();
                let fits = |at: &usize| at / bank == (at + words - 1) / bank && at + words <= end;
                let first = [free, free + to_the_brim].into_iter().find(fits);
                assert_eq!(arena.place(free, words), first, "seed {seed}");
                free = first.map_or(free, |it| it + words);
            }
        }
    }
}
