//! Maps a file's DWARF sections. A large compressed one is unpacked into a temporary file, so that
//! it too takes only memory that the kernel can reclaim. A smaller one is kept in the cache.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::{Decompress, FlushDecompress, Status};
use gimli::{DwarfPackage, NativeEndian, SectionId};
use memmap2::Mmap;
use object::{CompressedData, CompressionFormat, Object, ObjectSection};

use super::{Bytes, Dwarf};
use crate::disk_cache::DiskCache;

const MAX_IN_MEMORY_BYTES: u64 = 32 << 20;
/// Less is unpacked as fast as an entry is opened.
const LEAST_CACHED_BYTES: u64 = 8 << 10;
const MAX_UNPACKED_BYTES: u64 = 8 << 30;
/// `/tmp` is often in memory.
const SCRATCH_FOLDER: &str = "/var/tmp";

/// Others, such as the large ones that locate variables, are not unpacked.
const NEEDED: [SectionId; 11] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub struct Sections {
    file: object::File<'static>,
    metadata: Metadata,
}

impl Sections {
    pub fn map(path: &Path) -> Result<Self> {
        let opened = File::open(path)?;
        let metadata = opened.metadata()?;
        Ok(Self {
            file: object::File::parse(map(&opened)?).context("the file is damaged")?,
            metadata,
        })
    }

    pub fn dwarf(&self, cache: Option<&DiskCache>) -> Result<Dwarf> {
        Dwarf::load(|id| self.section(id, Some(id.name()), cache))
    }

    /// Of a `.dwo` file.
    pub fn split_dwarf(&self) -> Result<Dwarf> {
        Dwarf::load(|id| self.section(id, id.dwo_name(), None))
    }

    /// Of a `.dwp` file. Its index also points into sections that are not needed otherwise.
    pub fn package(&self) -> Result<DwarfPackage<Bytes>> {
        DwarfPackage::load(|id| self.named(id.dwo_name(), None), Bytes::new(&[], NativeEndian))
    }

    fn section(
        &self,
        id: SectionId,
        name: Option<&str>,
        cache: Option<&DiskCache>,
    ) -> Result<Bytes> {
        self.named(name.filter(|_| NEEDED.contains(&id)), cache)
    }

    fn named(&self, name: Option<&str>, cache: Option<&DiskCache>) -> Result<Bytes> {
        let read = |name: &str| {
            let old_name = name.replacen('.', ".z", 1);
            let named = [name, &old_name].map(|name| {
                self.file.sections().filter(move |it| it.name_bytes() == Ok(name.as_bytes()))
            });
            // In a `.dwo` file, each type may have a section of this name, before that of the code.
            let Some(section) = named.into_iter().flatten().last() else { return Ok(&[][..]) };
            let packed = section.compressed_data().map_err(anyhow::Error::from);
            (packed.and_then(|packed| self.unpack_once(name, packed, cache)))
                .with_context(|| format!("cannot read {name}"))
        };
        Ok(Bytes::new(name.map_or(Ok(&[][..]), read)?, NativeEndian))
    }

    fn unpack_once(
        &self,
        name: &str,
        packed: CompressedData<'static>,
        cache: Option<&DiskCache>,
    ) -> Result<&'static [u8]> {
        let is_worthwhile = packed.format != CompressionFormat::None
            && (LEAST_CACHED_BYTES..=MAX_IN_MEMORY_BYTES).contains(&packed.uncompressed_size);
        let build_id = self.file.build_id().ok().flatten().unwrap_or_default();
        let place = (cache.filter(|_| is_worthwhile))
            .and_then(|it| Some((it, it.key(&self.metadata, build_id, name)?)));
        let Some((cache, key)) = place else { return unpack(packed) };
        match cache.get(&key) {
            Some(entry) => Ok(Box::leak(Box::new(entry))),
            None => unpack(packed).inspect(|bytes| cache.put([(key, bytes)])),
        }
    }
}

fn unpack(packed: CompressedData<'static>) -> Result<&'static [u8]> {
    let bytes = packed.uncompressed_size;
    let decoder: Box<dyn Read> = match packed.format {
        CompressionFormat::None => return Ok(packed.data),
        CompressionFormat::Zlib if bytes <= MAX_IN_MEMORY_BYTES => {
            return inflate(packed.data, bytes);
        }
        CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed.data)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(packed.data)?),
        _ => bail!("its compression is unknown"),
    };
    // Asking for more than there should be makes the decoder reach its checksum.
    let mut decoder = decoder.take(bytes.saturating_add(1));
    let unpacked = if bytes <= MAX_IN_MEMORY_BYTES {
        let mut data = Vec::with_capacity(bytes as usize + 1);
        decoder.read_to_end(&mut data)?;
        data.leak()
    } else {
        let file = scratch_file(bytes)?;
        let mut writer = BufWriter::with_capacity(1 << 20, file);
        io::copy(&mut decoder, &mut writer)?;
        map(&writer.into_inner()?)?
    };
    ensure!(unpacked.len() as u64 == bytes, "it has another size than it claims");
    Ok(unpacked)
}

/// In one call, which saves the copy to a window that a stream needs.
fn inflate(packed: &[u8], bytes: u64) -> Result<&'static [u8]> {
    let mut data = Vec::with_capacity(bytes as usize + 1);
    let status =
        Decompress::new(true).decompress_vec(packed, &mut data, FlushDecompress::Finish)?;
    ensure!(
        status == Status::StreamEnd && data.len() as u64 == bytes,
        "it has another size than it claims"
    );
    Ok(data.leak())
}

fn scratch_file(bytes: u64) -> Result<File> {
    ensure!(bytes <= MAX_UNPACKED_BYTES, "it claims to have {bytes} bytes");
    let folder = std::env::var_os("TMPDIR").map_or(SCRATCH_FOLDER.into(), PathBuf::from);
    let advice =
        || format!("cannot unpack it in {}. Set TMPDIR to another folder", folder.display());
    let file = tempfile::tempfile_in(&folder).with_context(advice)?;
    let disk = nix::sys::statvfs::fstatvfs(&file)?;
    // The services beside the recorder need the disk too.
    ensure!(bytes <= disk.blocks_available() * disk.fragment_size() / 2, advice());
    Ok(file)
}

fn map(file: &File) -> Result<&'static [u8]> {
    // SAFETY: a change to the file can mislead or crash this process, which is only the helper. Its
    // answer is dropped if it fails, or if the main file has changed.
    Ok(Box::leak(Box::new(unsafe { Mmap::map(file) }?)))
}
