//! Builds the rows of one chunk of a file.

use std::ops::Range;

use opbpf_common::arena::{CHUNK_BITS, encode_row};
use opbpf_common::unwind::{End, PackedRule, Rule};

use super::{aarch64, x86_64};
use crate::image::{CallFrames, ImageFile, Layout, Machine};
use crate::units::{ElfAddress, FileOffset};

const CHUNK_BYTES: usize = 1 << CHUNK_BITS;
/// Code is read with this much around it, for patterns that cross the edge of a chunk.
const MARGIN_BYTES: u64 = 256;
/// Code of x86-64 can be decoded only from the start of its function, which may lie further off.
const X86_64_MARGIN_BYTES: u64 = 8192;
/// A gap between two described functions is taken for one stub only if it is this short.
pub const MAX_STUB_BYTES: u64 = 128;

/// The rules of one chunk, by offset. Later ones cover earlier ones.
struct Sheet {
    /// For each byte, an index into `rules`.
    bytes: Vec<u16>,
    rules: Vec<PackedRule>,
    /// One bit for each byte, set where its rule may differ from that of the byte before.
    edges: Vec<u64>,
}

impl Sheet {
    fn new() -> Self {
        let mut edges = vec![0; CHUNK_BYTES / 64];
        edges[0] = 1;
        Self { bytes: vec![0; CHUNK_BYTES], rules: vec![PackedRule::NO_TABLE], edges }
    }

    fn paint(&mut self, offsets: Range<usize>, rule: PackedRule) {
        // No real code comes near a rule for each byte.
        let Ok(index) = u16::try_from(self.rules.len()) else { return };
        for edge in [offsets.start, offsets.end % CHUNK_BYTES] {
            self.edges[edge / 64] |= 1 << (edge % 64);
        }
        self.bytes[offsets].fill(index);
        self.rules.push(rule);
    }

    fn rows(&self) -> Vec<u64> {
        let (mut rows, mut last) = (Vec::with_capacity(self.rules.len()), None);
        for (first, mut bits) in (0..).step_by(64).zip(self.edges.iter().copied()) {
            while bits != 0 {
                let offset = first + bits.trailing_zeros() as usize;
                let rule = self.rules[usize::from(self.bytes[offset])];
                if last.replace(rule) != Some(rule) {
                    rows.push(encode_row(offset as u16, rule));
                }
                bits &= bits - 1;
            }
        }
        rows
    }
}

/// A stretch of code, onto which rules are painted. Later ones cover earlier ones.
pub struct Canvas<'a> {
    addresses: Range<ElfAddress>,
    sheet: &'a mut Sheet,
    /// Of the first address, in the sheet.
    first_offset: usize,
    code: Vec<u8>,
    code_start: ElfAddress,
}

impl Canvas<'_> {
    pub fn addresses(&self) -> &Range<ElfAddress> {
        &self.addresses
    }

    /// The machine code in and around the stretch, with its first address.
    pub fn code(&self) -> (&[u8], ElfAddress) {
        (&self.code, self.code_start)
    }

    /// The machine code from `address` on, as far as it is at hand.
    pub fn code_at(&self, address: ElfAddress) -> &[u8] {
        self.code.get(address.0.wrapping_sub(self.code_start.0) as usize..).unwrap_or_default()
    }

    /// The places in and around the stretch that hold `bytes`.
    pub fn find(&self, bytes: &[u8]) -> Vec<ElfAddress> {
        let found = memchr::memmem::find_iter(&self.code, bytes);
        found.map(|at| self.code_start.plus(at as u64)).collect()
    }

    /// Likewise, within the [open](Self::open_stretches) `stretches`.
    pub fn find_in(&self, stretches: &[Range<usize>], bytes: &[u8]) -> Vec<ElfAddress> {
        let finder = memchr::memmem::Finder::new(bytes);
        let within = |stretch: &Range<usize>| {
            let first = self.code_start.plus(stretch.start as u64);
            finder.find_iter(&self.code[stretch.clone()]).map(move |at| first.plus(at as u64))
        };
        stretches.iter().flat_map(within).collect()
    }

    /// The offsets of the machine code at hand that is not `described`.
    pub fn open_stretches(
        &self,
        layout: &Layout,
        described: impl Iterator<Item = Range<ElfAddress>>,
    ) -> Vec<Range<usize>> {
        let length = self.code.len();
        let index =
            |at: ElfAddress| at.0.saturating_sub(self.code_start.0).min(length as u64) as usize;
        // A code segment may also hold constants.
        let constants = layout.sections.iter().filter(|it| !it.is_executable && it.address.0 != 0);
        let closed = constants.take(1024).map(|it| it.addresses()).chain(described);
        let mut closed: Vec<_> = closed.map(|it| (index(it.start), index(it.end))).collect();
        closed.retain(|(start, end)| start < end);
        closed.sort_unstable();
        let (mut open, mut at) = (Vec::new(), 0);
        for (start, end) in closed.into_iter().chain([(length, length)]) {
            open.extend((at < start).then_some(at..start));
            at = at.max(end);
        }
        open
    }

    pub fn paint(&mut self, addresses: Range<ElfAddress>, rule: impl Into<PackedRule>) {
        let start = addresses.start.max(self.addresses.start);
        let end = addresses.end.min(self.addresses.end);
        if start < end {
            let offset =
                |at: ElfAddress| self.first_offset + (at.0 - self.addresses.start.0) as usize;
            self.sheet.paint(offset(start)..offset(end), rule.into());
        }
    }

    /// Paints from `start` to the next described function, if that is near.
    pub fn paint_gap(
        &mut self,
        frames: &CallFrames,
        start: ElfAddress,
        rule: impl Into<PackedRule>,
    ) {
        let next = frames.functions_from(start).first().map(|function| function.addresses.start);
        if let Some(end) = next.filter(|next| *next <= start.plus(MAX_STUB_BYTES)) {
            self.paint(start..end, rule);
        }
    }
}

/// The encoded rows of chunk number `chunk`, the first of them at its start. They are rules of the
/// file's own machine.
pub fn build(file: &ImageFile, layout: &Layout, chunk: u64) -> Vec<u64> {
    let (chunk_start, chunk_end) = (chunk << CHUNK_BITS, (chunk + 1) << CHUNK_BITS);
    let mut sheet = Sheet::new();
    let is_x86_64 = layout.machine == Some(Machine::X86_64);
    let margin_bytes = if is_x86_64 { X86_64_MARGIN_BYTES } else { MARGIN_BYTES };
    for segment in layout.code_segments() {
        let offsets = segment.offset.0..segment.offset.0 + segment.bytes;
        let (start, end) = (offsets.start.max(chunk_start), offsets.end.min(chunk_end));
        if start >= end {
            continue;
        }
        let address_of = |offset: u64| segment.address.plus(offset - offsets.start);
        let code_start = start.saturating_sub(margin_bytes).max(offsets.start);
        let code_bytes = (end + margin_bytes).min(offsets.end) - code_start;
        let Some(code) = file.contents.read(FileOffset(code_start), code_bytes) else {
            return vec![encode_row(0, Rule::Stop(End::UnreadableFile).pack())];
        };
        let mut canvas = Canvas {
            addresses: address_of(start)..address_of(end),
            sheet: &mut sheet,
            first_offset: (start - chunk_start) as usize,
            code,
            code_start: address_of(code_start),
        };
        match layout.machine {
            Some(Machine::X86_64) => x86_64::paint(&mut canvas, layout, file),
            Some(Machine::Aarch64) => aarch64::paint(&mut canvas, layout, file.call_frames()),
            None if layout.is_i386 => {
                x86_64::narrow::paint(&mut canvas, layout, file.call_frames())
            }
            None => {}
        }
    }
    sheet.rows()
}
