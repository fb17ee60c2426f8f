//! All state. The recorder sets the sizes given as 1 here, and reaches every array that it needs
//! through `mmap`: while a map system call runs, the kernel skips samples on that CPU.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, CgroupArray, ProgramArray, RingBuf};
use aya_ebpf::macros::btf_map;
use opbpf_common::arena::{BANK_WORDS, PROCESS_SETS, PROCESS_WAYS};
use opbpf_common::blocks::{Block, Holder, Switch, WAYS};
use opbpf_common::catalog::{self, SEED_SET};
use opbpf_common::counts::{Entry, Lane, Turn};
use opbpf_common::kin::{FAMILIAR_BITS, LAST_SAMPLE_SLOTS};
use opbpf_common::messages::{ChainMessage, SYMBOL_BYTES, SpillMessage};
use opbpf_common::ration::WakeRation;
use opbpf_common::settings::{COMMAND_WORD, Settings};

use crate::count::EntryIndex;
use crate::kernel::KernelWalk;
use crate::news::SENT_BITS;
use crate::notes::Notes;
use crate::rules::RuleCache;
use crate::sampler::Sample;
use crate::spill::Copying;
use crate::walk::Walker;
use crate::window::CACHE_LINE_BYTES;
use crate::young::Young;

type Shared<T, const N: usize> = Array<T, N, { BPF_F_MMAPABLE as usize }>;

#[unsafe(no_mangle)]
pub static SETTINGS: aya_ebpf::Global<Settings> = {
    // SAFETY: `Settings` is plain data.
    aya_ebpf::Global::new(unsafe { core::mem::zeroed() })
};

/// Reads one member of the settings. The read is volatile, or the compiler would fold in zeros.
macro_rules! setting {
    ($($member:ident).+) => {{
        let settings = (&raw const $crate::maps::SETTINGS).cast::<opbpf_common::settings::Settings>();
        // SAFETY: `Global` is a transparent wrapper, and the loader has filled it.
        unsafe { (&raw const (*settings).$($member).+).read_volatile() }
    }};
}
pub(crate) use setting;

/// Empty until a JVM or a 32-bit program appears: see `sample_native`.
#[btf_map]
pub static SUCCESSOR: ProgramArray<1> = ProgramArray::new();

/// One bit for each pid.
#[btf_map]
pub static TARGETS: Shared<u64, { COMMAND_WORD as usize + 1 }> = Array::new();

#[btf_map]
pub static CGROUP: CgroupArray<1> = CgroupArray::new();

#[btf_map]
pub static PROCESSES: Shared<[u64; PROCESS_WAYS], PROCESS_SETS> = Array::new();

#[btf_map]
pub static CATALOG: Shared<[u64; catalog::WAYS], { SEED_SET as usize + 1 }> = Array::new();

/// By bank. Each is an array of one value.
#[btf_map]
pub static ARENA: ArrayOfMaps<Shared<[u64; BANK_WORDS as usize], 1>, 1> = ArrayOfMaps::new();

#[btf_map]
pub static TURN: Shared<Turn, 1> = Array::new();

/// By CPU.
#[btf_map]
pub static LANES: Shared<Lane, 1> = Array::new();

/// Two buffers for each CPU.
#[btf_map]
pub static ENTRIES: Shared<Entry, 1> = Array::new();

/// For `off-cpu`: by set, and by place.
#[btf_map]
pub static HOLDERS: Shared<[Holder; WAYS], 1> = Array::new();
#[btf_map]
pub static BLOCKS: Shared<Block, 1> = Array::new();

#[btf_map]
pub static SWITCH: Shared<Switch, 1> = Array::new();

/// The answer of `look_up`.
#[btf_map]
pub static SYMBOL: Shared<[u8; SYMBOL_BYTES], 1> = Array::new();

/// The ids of the chains and sightings that the recorder has. One that is overwritten is only sent again.
#[btf_map]
pub static SENT: Array<u64, { 1 << SENT_BITS }> = Array::new();

#[btf_map]
pub static FAMILIAR: Shared<u64, { 1 << FAMILIAR_BITS }> = Array::new();

#[btf_map]
pub static LAST_SAMPLES: Shared<u64, LAST_SAMPLE_SLOTS> = Array::new();

#[btf_map]
pub static RING: RingBuf<u64, 4096> = RingBuf::new();

/// By CPU. A per-CPU array would limit the value to 32 KiB, and only a shared one starts on a page.
#[btf_map]
pub static SCRATCH: Shared<ScratchSlot, 1> = Array::new();

/// Whole lines of the CPU's cache, so that each window starts on one. The stack is copied faster so.
#[repr(C)]
pub struct ScratchSlot {
    pub scratch: Scratch,
    _padding: [u8; size_of::<Scratch>().wrapping_neg() % CACHE_LINE_BYTES as usize],
}

/// A CPU's working memory. Loop state lives here and not on the stack, where the verifier would
/// follow its value through every turn.
#[repr(C)]
pub struct Scratch {
    /// It starts with the window.
    pub walker: Walker,
    pub sample: Sample,
    pub copying: Copying,
    /// The one whose name is to be copied next.
    pub cgroup_state: u64,
    /// Those that the scheduler's tracepoint had on top of the last stack.
    pub own_frames: u64,
    pub wakes: WakeRation,
    /// As of the last chain that was sent.
    pub is_ring_filling: u64,
    pub young: Young,
    pub chain: ChainMessage,
    pub rules: RuleCache,
    pub kernel: KernelWalk,
    pub notes: Notes,
    pub index: EntryIndex,
    pub spill: SpillMessage,
}
