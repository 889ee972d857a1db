//! Reads from an untrusted file, in bounded amounts: a sparse file of any size costs its maker
//! nothing, and a few compressed bytes can stand for gigabytes.

use std::{
    cell::Cell,
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
};

use object::{CompressionFormat, Object, ObjectSection, ReadCache, ReadRef};

use super::{Elf, MAX_READ_BYTES};

/// Real debug sections shrink to a fifth or a tenth, and small ones further.
const MAX_EXPANSION: u64 = 200;

pub(super) struct Source<'a> {
    cache: ReadCache<Positioned<'a>>,
    bytes_left: Cell<u64>,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a File) -> io::Result<Self> {
        let positioned = Positioned { file, length: file.metadata()?.len(), position: 0 };
        Ok(Self { cache: ReadCache::new(positioned), bytes_left: Cell::new(MAX_READ_BYTES) })
    }

    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.bytes_left.get().checked_sub(bytes).map(|left| self.bytes_left.set(left)).ok_or(())
    }
}

impl<'a> ReadRef<'a> for &'a Source<'_> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        // The cache keeps each string in a buffer of its own, of at least this size.
        self.spend(256)?;
        let text = self.cache.read_bytes_at_until(range, delimiter)?;
        self.spend(text.len() as u64).map(|()| text)
    }
}

/// `None` if it can't be parsed.
pub(super) fn with_elf<T>(file: &File, read: impl FnOnce(&Elf) -> T) -> Option<T> {
    let source = Source::new(file).ok()?;
    let elf = Elf::parse(&source).ok()?;
    Some(read(&elf))
}

/// Uncompressed; empty where there is none, or it is damaged or too large.
pub fn section_of(file: &File, name: &str) -> Vec<u8> {
    with_elf(file, |elf| section_bytes(elf, name)).unwrap_or_default()
}

pub(super) fn section_bytes(elf: &Elf, name: &str) -> Vec<u8> {
    let read = || {
        let stored = elf.section_by_name(name)?.compressed_data().ok()?;
        let (packed, size) = (stored.data, stored.uncompressed_size);
        let most = MAX_READ_BYTES.min((1 << 20) + packed.len() as u64 * MAX_EXPANSION);
        let reader: Box<dyn Read> = match stored.format {
            CompressionFormat::None => return Some(packed.to_vec()),
            _ if size > most => return None,
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
            _ => return None,
        };
        let mut bytes = vec![0; size as usize];
        { reader }.read_exact(&mut bytes).ok().map(|()| bytes)
    };
    read().unwrap_or_default()
}

/// Reads a shared file without moving its offset, so that two threads may.
struct Positioned<'a> {
    file: &'a File,
    length: u64,
    position: u64,
}

impl object::read::ReadCacheOps for Positioned<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.length)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let count = self.file.read_at(buffer, self.position).map_err(drop)?;
        self.position += count as u64;
        Ok(count)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        self.file.read_exact_at(buffer, self.position).map_err(drop)?;
        self.position += buffer.len() as u64;
        Ok(())
    }
}
