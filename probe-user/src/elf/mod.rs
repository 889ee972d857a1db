//! Reads executables and libraries. They are untrusted: every offset is checked, and files are
//! read rather than mapped, since a mapped file that someone truncates kills its reader.
//!
//! Addresses here are the file's own virtual addresses, before any load bias.

pub mod arch;
mod bare;
mod code;
mod debug;
mod demangle;
mod epilogue;
mod frames;
mod got;
mod references;
mod source;
mod symbols;
pub mod usdt;

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use object::{
    Endianness, Object, ObjectSection,
    elf::{PF_W, PF_X, PT_LOAD},
    read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader},
};
use rustc_hash::FxHashMap;

pub use arch::{Rule, Slot};
pub use code::Body;
pub use debug::{BuildId, DebugLink, has_lines, shared_part_of};
pub use demangle::demangle;
pub use frames::CallFrames;
pub use source::section_of;
use source::{Source, section_bytes};
pub use symbols::{Symbols, matches};

/// No section or segment larger than this is read.
const MAX_READ_BYTES: u64 = 1 << 30;
/// Linkers make four or five.
const MAX_SEGMENTS: usize = 32;
const MAX_DYNAMIC_STRINGS: usize = 1024;

type Elf<'a> = ElfFile64<'a, Endianness, &'a Source<'a>>;

pub struct Binary {
    pub file: File,
    /// As the target sees it.
    pub path: PathBuf,
    /// An executable, not a library.
    pub is_program: bool,
    pub symbols: Symbols,
    pub frames: CallFrames,
    pub usdt: Vec<usdt::Usdt>,
    /// The libraries that it asks for, and where it asks that they be looked for.
    pub needed: Vec<String>,
    pub search_path: Vec<String>,
    /// Its writable segments, with the part of each that the loader fills with zeros.
    pub variables: Vec<Range<u64>>,
    own_slots: FxHashMap<u64, u64>,
    section_names: Vec<String>,
    segments: Vec<Segment>,
}

struct Segment {
    addresses: Range<u64>,
    file_offset: u64,
    executable: bool,
}

impl Binary {
    pub fn read(file: File, path: &Path) -> Result<Self> {
        check_kind(&file, path)?;
        let file_bytes = file.metadata()?.len();
        let source = Source::new(&file)?;
        let elf = Elf::parse(&source)
            .with_context(|| format!("{} is damaged; reinstall or rebuild it", path.display()))?;
        let endian = elf.endian();
        ensure!(
            elf.elf_header().e_machine(endian) == arch::ELF_MACHINE,
            "{} is built for {:?}, and this gcprobe traces only {} programs; trace it on its own \
             kind of machine, with the gcprobe for that",
            path.display(),
            elf.architecture(),
            arch::NAME
        );
        let segments = (elf.elf_program_headers().iter())
            .filter(|header| header.p_type(endian) == PT_LOAD)
            .filter_map(|header| {
                let (start, (file_offset, size)) =
                    (header.p_vaddr(endian), header.file_range(endian));
                let executable = header.p_flags(endian) & PF_X != 0;
                let addresses = start..start.checked_add(size)?;
                let is_in_file = file_offset.checked_add(size)? <= file_bytes;
                (is_in_file && addresses.end >> 48 == 0).then_some(Segment {
                    addresses,
                    file_offset,
                    executable,
                })
            })
            .take(MAX_SEGMENTS)
            .collect();
        let variables = (elf.elf_program_headers().iter())
            .filter(|it| it.p_type(endian) == PT_LOAD && it.p_flags(endian) & PF_W != 0)
            .map(|it| it.p_vaddr(endian)..it.p_vaddr(endian).saturating_add(it.p_memsz(endian)))
            .filter(|addresses| addresses.end >> 48 == 0)
            .take(MAX_SEGMENTS)
            .collect();
        let frames = match elf.section_by_name(".eh_frame") {
            Some(section) => CallFrames::new(section_bytes(&elf, ".eh_frame"), section.address()),
            None => CallFrames::default(),
        };
        let symbols = Symbols::read(&elf);
        let needed = dynamic_strings(&elf, &[object::elf::DT_NEEDED]);
        let search_path = dynamic_strings(&elf, &[object::elf::DT_RUNPATH, object::elf::DT_RPATH]);
        let (usdt, own_slots) = (usdt::read(&elf), got::own_slots(&elf));
        let names = elf.sections().filter_map(|section| section.name().ok());
        let section_names = names.filter(|name| name.len() < 64).map(String::from).collect();
        let is_program = elf.elf_header().e_type(endian) == object::elf::ET_EXEC
            || dynamic_strings(&elf, &[object::elf::DT_SONAME]).is_empty() && elf.entry() != 0;
        drop(elf);
        let path = path.into();
        Ok(Self {
            file,
            path,
            is_program,
            symbols,
            frames,
            usdt,
            needed,
            search_path,
            variables,
            own_slots,
            section_names,
            segments,
        })
    }

    pub fn file_name(&self) -> std::borrow::Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.section_names.iter().any(|known| known == name)
    }

    /// Where an address of code is in the file.
    pub fn code_offset(&self, address: u64) -> Option<u64> {
        self.segment_of(address).filter(|segment| segment.executable)?;
        self.file_offset(address)
    }

    /// The inverse of `code_offset`.
    pub fn code_address(&self, file_offset: u64) -> Option<u64> {
        let byte = file_offset..file_offset.checked_add(1)?;
        Some(file_offset.wrapping_sub(self.load_bias(&byte, file_offset)?))
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let segment = self.segment_of(address)?;
        Some(segment.file_offset + (address - segment.addresses.start))
    }

    /// What to subtract from the addresses of a mapping of code to get the file's own.
    pub fn load_bias(&self, mapped: &Range<u64>, file_offset: u64) -> Option<u64> {
        let mapped_end = file_offset.saturating_add(mapped.end - mapped.start);
        let segment = self.segments.iter().find(|segment| {
            let end = segment.file_offset + (segment.addresses.end - segment.addresses.start);
            segment.executable && segment.file_offset < mapped_end && file_offset < end
        })?;
        let start_in_memory =
            mapped.start.wrapping_add(segment.file_offset).wrapping_sub(file_offset);
        Some(start_in_memory.wrapping_sub(segment.addresses.start))
    }

    /// `None` unless all of the range is in one segment of the file.
    pub fn bytes(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let segment = self.segment_of(addresses.start)?;
        let length = addresses.end.checked_sub(addresses.start)?;
        if addresses.end > segment.addresses.end || length > MAX_READ_BYTES {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        let offset = segment.file_offset + (addresses.start - segment.addresses.start);
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    /// To the end of the segment, if that comes first.
    pub fn bytes_from(&self, start: u64, at_most: u64) -> Option<Vec<u8>> {
        self.bytes(start..start.saturating_add(at_most).min(self.segment_of(start)?.addresses.end))
    }

    fn segment_of(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses.contains(&address))
    }
}

fn check_kind(file: &File, path: &Path) -> Result<()> {
    let mut start = [0; 128];
    let length = file.read_at(&mut start, 0).with_context(|| path.display().to_string())?;
    let path = path.display();
    match &start[..length] {
        [0x7f, b'E', b'L', b'F', 2, ..] => Ok(()),
        [0x7f, b'E', b'L', b'F', ..] => {
            bail!("{path} is a 32-bit program; gcprobe traces only 64-bit {} programs", arch::NAME)
        }
        [b'#', b'!', line @ ..] => {
            let line = String::from_utf8_lossy(line);
            bail!(
                "{path} is a script (#!{}), not a binary; give its process with --pid, or launch \
                 it with `-- {path}`",
                line.lines().next().unwrap_or_default().trim()
            )
        }
        _ => bail!("{path} is not an ELF binary; give an executable or a shared library"),
    }
}

fn dynamic_strings(elf: &Elf, tags: &[i64]) -> Vec<String> {
    let (endian, data, sections) = (elf.endian(), elf.data(), elf.elf_section_table());
    let Ok(Some((entries, link))) = sections.dynamic(endian, data) else { return Vec::new() };
    let strings = sections.strings(endian, data, link).unwrap_or_default();
    (entries.iter().filter(|entry| tags.contains(&entry.d_tag(endian))))
        .take(MAX_DYNAMIC_STRINGS)
        .filter_map(|entry| strings.get(entry.val32(endian)?).ok())
        .map(|text| String::from_utf8_lossy(text).into_owned())
        .collect()
}
