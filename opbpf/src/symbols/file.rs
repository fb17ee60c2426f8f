//! Names the functions of one file, from all that is quick to read in it.

use std::ops::Range;
use std::sync::Arc;

use super::plt::Plt;
use super::table::SymbolTable;
use super::{DebugFiles, Name};
use crate::image::{Image, ImageFile, Machine, Section, go};
use crate::listing::{self, Listing};
use crate::units::{ElfAddress, FileOffset};

const SIGNAL: &str = "[signal]";
const ARM64_SIGRETURN: &[u8] = b"__kernel_rt_sigreturn";

pub struct FileSymbols {
    /// The last part of the file's path.
    label: String,
    /// `None` if the file is not at hand, or is not ELF.
    elf: Option<Elf>,
}

struct Elf {
    file: Arc<ImageFile>,
    debug_file: Option<Arc<ImageFile>>,
    table: SymbolTable,
    /// There, `main.cold` is the function `cold`, and no piece of `main`.
    is_go: bool,
    plt_sections: Vec<Section>,
    /// Read when a stub is first sampled.
    plt: Option<Plt>,
}

impl Elf {
    fn plt_section(&self, address: ElfAddress) -> Option<&Section> {
        self.plt_sections.iter().find(|it| it.addresses().contains(&address))
    }

    /// A handler returns to the first byte of the trampoline, so its caller is the byte before.
    fn is_before_arm64_sigreturn(&self, address: ElfAddress) -> bool {
        self.file.layout().is_some_and(|it| it.machine == Some(Machine::Aarch64))
            && self.table.find(address.plus(1)).is_some_and(|(_, next)| next == ARM64_SIGRETURN)
    }
}

impl FileSymbols {
    pub fn read(image: &Image, debug_files: &DebugFiles) -> Self {
        let debug_file = image.file.as_ref().and_then(|file| debug_files.find(&image.path, file));
        Self::with_debug_file(image, debug_file.map(Arc::new))
    }

    /// `debug_file` must be of the same build.
    pub fn with_debug_file(image: &Image, debug_file: Option<Arc<ImageFile>>) -> Self {
        let read = |file: &Arc<ImageFile>| -> Option<Elf> {
            let layout = file.layout()?;
            Some(Elf {
                table: SymbolTable::read(file, layout, debug_file.as_deref()),
                plt_sections: layout
                    .plt_sections()
                    .filter(|_| layout.machine.is_some())
                    .cloned()
                    .collect(),
                is_go: go::is_go(layout),
                plt: None,
                file: file.clone(),
                debug_file,
            })
        };
        let label = image.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { label, elf: image.file.as_ref().and_then(read) }
    }

    pub fn build_id(&self) -> &[u8] {
        self.elf.as_ref().and_then(|elf| elf.file.layout()).map_or(&[], |layout| &layout.build_id)
    }

    pub fn file(&self) -> Option<&Arc<ImageFile>> {
        Some(&self.elf.as_ref()?.file)
    }

    /// The file that has DWARF for this one, if any has.
    pub fn dwarf_file(&self) -> Option<&Arc<ImageFile>> {
        let elf = self.elf.as_ref()?;
        [Some(&elf.file), elf.debug_file.as_ref()].into_iter().flatten().find(|it| it.has_dwarf())
    }

    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.elf.as_ref()?.file.layout()?.address_of(offset)
    }

    /// The first address of the symbol that holds `offset`. All within one have the same name.
    pub fn symbol_start(&self, offset: FileOffset) -> Option<ElfAddress> {
        Some(self.elf.as_ref()?.table.bounds(self.address_of(offset)?)?.start)
    }

    /// For an `offset` without a symbol, the start of its function. All such in one have the same name.
    pub fn unnamed_start(&self, offset: FileOffset) -> Option<ElfAddress> {
        let (elf, address) = (self.elf.as_ref()?, self.address_of(offset)?);
        if elf.plt_section(address).is_some() || elf.is_before_arm64_sigreturn(address) {
            return None;
        }
        Some(elf.file.call_frames().function_at(address)?.addresses.start)
    }

    /// That symbol as the linker has it.
    pub fn raw_symbol(&self, offset: FileOffset) -> Option<&[u8]> {
        Some(self.elf.as_ref()?.table.find(self.address_of(offset)?)?.1)
    }

    /// The function that holds `offset`, by its symbol or else by its unwind information.
    pub fn function_at(&self, offset: FileOffset) -> Option<Range<ElfAddress>> {
        let (elf, address) = (self.elf.as_ref()?, self.address_of(offset)?);
        (elf.table.bounds(address))
            .or_else(|| Some(elf.file.call_frames().function_at(address)?.addresses.clone()))
    }

    /// The code of the function that holds `offset`, without lines, and where that is in the file.
    pub fn listing(&mut self, offset: FileOffset) -> Option<(Listing, FileOffset)> {
        let (mut listing, start) = self.code(offset)?;
        self.name_targets(&mut listing);
        Some((listing, start))
    }

    /// Likewise, without the names of what it calls.
    pub fn code(&self, offset: FileOffset) -> Option<(Listing, FileOffset)> {
        let (file, function) = (self.file()?, self.function_at(offset)?);
        let layout = file.layout()?;
        let (start, rest_of_segment) = layout.locate(function.start)?;
        let length = function.end.0 - function.start.0;
        // Symbols and segments are the target's to forge, and only its code may be copied.
        let is_code = layout.address_of(start) == Some(function.start);
        if !is_code || length > rest_of_segment.min(listing::MAX_BYTES) {
            return None;
        }
        let bytes = file.contents.read(start, length)?;
        Some((Listing::new(layout.machine?, function.start.0, bytes), start))
    }

    pub fn name_targets(&mut self, listing: &mut Listing) {
        listing.name_targets(|target| {
            let (offset, _) = self.file()?.layout()?.locate(ElfAddress(target))?;
            let name = Some(self.name(offset)).filter(|name| !name.is_placeholder)?.bare;
            Some(match self.symbol_start(offset).map_or(0, |start| target.wrapping_sub(start.0)) {
                0 => name,
                within => format!("{name}+{within:#x}"),
            })
        });
    }

    /// Code without a symbol is named `file+0xADDRESS`, by the start of its function where the
    /// unwind information gives that, so that a hot static function is still one row of a report.
    pub fn name(&mut self, offset: FileOffset) -> Name {
        let address = self.address_of(offset);
        let unnamed = |at: u64| Name::placeholder(format!("{}+{at:#x}", self.label));
        let (Some(elf), Some(address)) = (&mut self.elf, address) else { return unnamed(offset.0) };
        // mold has symbols of its own for the stubs of the PLT.
        let is_stub = |symbol: &[u8]| symbol.ends_with(b"$plt") || symbol.ends_with(b"$pltgot");
        if let Some((_, symbol)) = elf.table.find(address).filter(|(_, it)| !is_stub(it)) {
            return if elf.is_go { Name::of_go_symbol(symbol) } else { Name::of_symbol(symbol) };
        }
        let section = elf.plt_section(address).cloned();
        if let (Some(section), Some(layout)) = (section, elf.file.layout()) {
            let plt = elf.plt.get_or_insert_with(|| Plt::read(&elf.file, layout));
            return plt.name(&elf.file, &section, address, &elf.table);
        }
        if elf.is_before_arm64_sigreturn(address) {
            return Name::plain(SIGNAL);
        }
        match elf.file.call_frames().function_at(address) {
            Some(function) if function.is_signal_trampoline => Name::plain(SIGNAL),
            function => unnamed(function.map_or(address, |it| it.addresses.start).0),
        }
    }
}
