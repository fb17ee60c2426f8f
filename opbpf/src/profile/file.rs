//! The framing of a profile file: a header, then one checksummed zstd frame for each record. A file
//! that was cut or damaged gives every record that is intact.

use std::io::{self, Read, Write};

use anyhow::{Result, bail, ensure};
use prost::Message;
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe;

use super::format::{Record, Recording};
use super::weight;

pub const VERSION: u32 = 1;

/// A skippable zstd frame of 12 bytes, which are the name and then the version. So `zstd -d` turns
/// the whole file into protobuf.
const MAGIC: &[u8; 16] = b"\x50\x2a\x4d\x18\x0c\0\0\0opbpf\0\r\n";
pub(super) const HEADER_BYTES: usize = MAGIC.len() + 4;
const FRAME_MAGIC: [u8; 4] = zstd_safe::MAGICNUMBER.to_le_bytes();
const COMPRESSION_LEVEL: i32 = 1;
/// Uncompressed. A slice of 256 busy CPUs at 10 kHz is a tenth of it.
const MAX_RECORD_BYTES: u64 = 512 << 20;
const MAX_FRAME_BYTES: usize = 128 << 20;
/// The records of a file may weigh this much in memory, and so much more for each of their bytes.
const BASE_ALLOWANCE_BYTES: u64 = 256 << 20;
const ALLOWANCE_PER_BYTE: u64 = 1024;
/// What may be unpacked in vain.
const MAX_WASTED_BYTES: u64 = 2 << 30;
/// A byte that is searched for the next frame counts for this many, as it must be read first.
const WASTE_PER_SEARCHED_BYTE: u64 = 16;
/// For each attempt.
const LEAST_WASTE_BYTES: u64 = 4096;
/// More than the header and the checksum of any frame.
const FRAME_HEADER_BYTES: usize = 32;
const READ_BYTES: usize = 64 << 10;
/// Enough for the first record, unless it has a huge command line.
const MAX_DESCRIPTION_BYTES: u64 = 16 << 10;

pub struct Writer<W> {
    output: W,
    compressor: Compressor<'static>,
    bytes: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        let header = [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat();
        output.write_all(&header)?;
        let mut compressor = Compressor::new(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self { output, compressor, bytes: header.len() as u64 })
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
        let frame = self.compressor.compress(&record.encode_to_vec())?;
        self.bytes += frame.len() as u64;
        self.output.write_all(&frame)
    }

    pub fn output(&self) -> &W {
        &self.output
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// A stretch of a file.
pub enum Piece {
    Record(Box<Record>),
    Damaged {
        bytes: usize,
    },
    /// A record that would take far more memory than any real one of its size.
    Oversized,
    /// The rest, which is not read after so much that was of no use.
    Abandoned,
}

/// Checks the header before reading on, and passes the rest to `receive` piece by piece.
pub fn read(mut input: impl Read, mut receive: impl FnMut(Piece)) -> Result<()> {
    let mut data = Vec::new();
    input.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut data)?;
    let Some(version) = data.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk) else {
        ensure!(!data.is_empty(), "it is empty. Make a profile with `opbpf record`");
        ensure!(
            !data.starts_with(b"PERFILE"),
            "it is perf's, not an opbpf profile. Use `perf report`"
        );
        bail!("it is not an opbpf profile. Make one with `opbpf record`");
    };
    let version = u32::from_le_bytes(*version);
    ensure!(
        version == VERSION,
        "it has format version {version}, and this opbpf reads up to {VERSION}. Upgrade opbpf"
    );
    let mut frames = Frames::new(input)?;
    while let Some(piece) = frames.next()? {
        receive(piece);
        if frames.wasted_bytes > MAX_WASTED_BYTES {
            receive(Piece::Abandoned);
            break;
        }
    }
    Ok(())
}

/// Reads only the first record. The outer `None` is for a file that is no profile, and the inner for
/// one that does not say what it has.
pub fn describe(mut input: impl Read) -> io::Result<Option<Option<Recording>>> {
    let mut header = Vec::new();
    input.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header)?;
    if header.strip_prefix(MAGIC) != Some(&VERSION.to_le_bytes()) {
        return Ok(header.starts_with(MAGIC).then_some(None));
    }
    Ok(Some(match Frames::new(input.take(MAX_DESCRIPTION_BYTES))?.next()? {
        Some(Piece::Record(record)) => record.recording,
        _ => None,
    }))
}

/// Holds no more of the file than its next frame.
struct Frames<R> {
    input: R,
    window: Vec<u8>,
    /// Of what is left in `window`.
    start: usize,
    decompressor: Decompressor<'static>,
    /// The memory that further records may take, besides what their own bytes earn.
    allowance: u64,
    wasted_bytes: u64,
}

impl<R: Read> Frames<R> {
    fn new(input: R) -> io::Result<Self> {
        let (decompressor, allowance) = (Decompressor::new()?, BASE_ALLOWANCE_BYTES);
        Ok(Self { input, window: Vec::new(), start: 0, decompressor, allowance, wasted_bytes: 0 })
    }

    fn next(&mut self) -> io::Result<Option<Piece>> {
        let head = self.peek(FRAME_HEADER_BYTES)?;
        if head.is_empty() {
            return Ok(None);
        }
        if let Some(size) = content_size(head) {
            let most = zstd_safe::compress_bound(size as usize) + FRAME_HEADER_BYTES;
            let frame = self.peek(most.min(MAX_FRAME_BYTES))?;
            let whole = zstd_safe::find_frame_compressed_size(frame).ok();
            // A frame that has no end has been searched as far as it could reach.
            let effort = if whole.is_some() { size } else { frame.len() as u64 };
            let piece = whole.and_then(|bytes| self.take_frame(bytes, size));
            if !matches!(piece, Some(Piece::Record(_))) {
                self.wasted_bytes += effort.max(LEAST_WASTE_BYTES);
            }
            if piece.is_some() {
                return Ok(piece);
            }
        }
        let rest = self.peek(READ_BYTES)?;
        // The next frame's mark may lie across the end of what is at hand.
        let searched = rest.len() - if rest.len() == READ_BYTES { FRAME_MAGIC.len() } else { 0 };
        let bytes = memchr::memmem::find(&rest[1..], &FRAME_MAGIC).map_or(searched, |at| at + 1);
        self.start += bytes;
        self.wasted_bytes += LEAST_WASTE_BYTES.max(WASTE_PER_SEARCHED_BYTE * bytes as u64);
        Ok(Some(Piece::Damaged { bytes }))
    }

    /// The next `bytes`, or all that are left.
    fn peek(&mut self, bytes: usize) -> io::Result<&[u8]> {
        let missing = bytes.saturating_sub(self.window.len() - self.start);
        if missing > 0 {
            if self.start > self.window.len() / 2 {
                self.window.drain(..std::mem::take(&mut self.start));
            }
            self.input
                .by_ref()
                .take(missing.max(READ_BYTES) as u64)
                .read_to_end(&mut self.window)?;
        }
        let rest = &self.window[self.start..];
        Ok(&rest[..rest.len().min(bytes)])
    }

    /// Moves past a frame of `bytes` that unpacks to `size`, unless it is damaged.
    fn take_frame(&mut self, bytes: usize, size: u64) -> Option<Piece> {
        let earned = ALLOWANCE_PER_BYTE * bytes as u64;
        let allowance = self.allowance + earned;
        let mut piece = Piece::Oversized;
        if size <= allowance {
            let mut encoded = Vec::new();
            encoded.try_reserve_exact(size as usize).ok()?;
            let frame = &self.window[self.start..][..bytes];
            self.decompressor.decompress_to_buffer(frame, &mut encoded).ok()?;
            // Most records pack so little that they leave a surplus, whatever they hold.
            let weight = match size * weight::MOST_PER_BYTE {
                most if most <= earned / 2 => most,
                _ => weight::of_record(&encoded, allowance)?.max(size),
            };
            if let Some(left) = allowance.checked_sub(weight) {
                piece = Piece::Record(Record::decode(encoded.as_slice()).ok()?.into());
                self.allowance = left;
            }
        }
        self.start += bytes;
        Some(piece)
    }
}

/// What the frame at the start of `data` says that it unpacks to, if it can be a record's.
fn content_size(data: &[u8]) -> Option<u64> {
    // Bit 2 of the frame header's first byte says that there is a checksum.
    data.strip_prefix(&FRAME_MAGIC)?.first().filter(|descriptor| *descriptor & 4 != 0)?;
    zstd_safe::get_frame_content_size(data).ok()?.filter(|it| *it <= MAX_RECORD_BYTES)
}
