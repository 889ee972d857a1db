//! What a binary says about its debug files, and what is taken from them.
//!
//! A separate file may name a function, but never bounds one: it could be someone else's work, and
//! a wrong bound would put a probe into the middle of an instruction.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    num::NonZeroUsize,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::sys::memfd::{MFdFlags, memfd_create};
use object::{Object, ObjectSection};
use xz4rust::{DICT_SIZE_MIN, XzDecoder, XzReader};

use super::{
    Binary, Elf, MAX_READ_BYTES,
    source::{section_of, with_elf},
};

const MAX_MINI_BYTES: usize = 64 << 20;
/// Checking a debug link means reading the whole file.
const MAX_SUMMED_BYTES: u64 = 4 * MAX_READ_BYTES;

/// The linker's hash of one build, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BuildId(String);

impl BuildId {
    fn new(bytes: &[u8]) -> Option<Self> {
        let hex = bytes.iter().map(|byte| format!("{byte:02x}"));
        (2..=64).contains(&bytes.len()).then(|| Self(hex.collect()))
    }

    pub fn of(file: &File) -> Option<Self> {
        with_elf(file, |elf| Self::new(elf.build_id().ok()??)).flatten()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Where its debug file is, within a folder of them.
    pub fn path(&self) -> PathBuf {
        format!(".build-id/{}/{}.debug", &self.0[..2], &self.0[2..]).into()
    }
}

/// `.gnu_debuglink`: the name and the checksum of a debug file.
pub struct DebugLink {
    pub name: PathBuf,
    crc: u32,
}

impl DebugLink {
    pub fn of(file: &File) -> Option<Self> {
        let read = with_elf(file, |elf| {
            let (name, crc) = elf.gnu_debuglink().ok()??;
            Some(Self { name: Path::new(OsStr::from_bytes(name)).file_name()?.into(), crc })
        });
        read.flatten()
    }

    pub fn leads_to(&self, file: &File) -> bool {
        let (mut sum, mut chunk) = (crc32fast::Hasher::new(), vec![0; 1 << 20]);
        let mut rest = file.take(MAX_SUMMED_BYTES);
        while let Ok(length @ 1..) = rest.read(&mut chunk) {
            sum.update(&chunk[..length]);
        }
        sum.finalize() == self.crc
    }
}

/// `.gnu_debugaltlink`: the file into which `dwz` moved what several debug files share.
pub fn shared_part_of(file: &File) -> Option<(PathBuf, BuildId)> {
    let read = with_elf(file, |elf| {
        let (path, id) = elf.gnu_debugaltlink().ok()??;
        Some((OsStr::from_bytes(path).into(), BuildId::new(id)?))
    });
    read.flatten()
}

pub fn has_lines(file: &File) -> bool {
    let has = |elf: &Elf| elf.section_by_name(".debug_info").is_some_and(|s| s.size() > 0);
    with_elf(file, has).unwrap_or(false)
}

impl Binary {
    /// Takes the names from a debug file of the same build.
    pub fn add_names_from(&mut self, debug_file: &File) {
        // A file that can't be parsed has no names to give.
        _ = with_elf(debug_file, |elf| self.symbols.add_separate(elf));
    }

    /// MiniDebugInfo: a compressed ELF file inside this one, with the symbols that were stripped.
    pub fn add_embedded_names(&mut self) {
        let packed = section_of(&self.file, ".gnu_debugdata");
        if !packed.is_empty()
            && let Ok(file) = unpack(packed)
        {
            self.add_names_from(&file);
        }
    }
}

fn unpack(packed: Vec<u8>) -> io::Result<File> {
    let decoder = XzDecoder::in_heap_with_alloc_dict_size(DICT_SIZE_MIN, MAX_MINI_BYTES);
    let buffer_bytes = const { NonZeroUsize::new(64 << 10).expect("not zero") };
    let reader =
        XzReader::new_with_buffer_size_and_decoder(io::Cursor::new(packed), buffer_bytes, decoder);
    let mut file = File::from(memfd_create("symbols", MFdFlags::MFD_CLOEXEC)?);
    io::copy(&mut reader.take(MAX_MINI_BYTES as u64), &mut file)?;
    Ok(file)
}
