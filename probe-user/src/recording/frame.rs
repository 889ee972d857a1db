//! The magic, the version, and checksummed zstd frames.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use zerocopy::{FromBytes, Immutable, IntoBytes, little_endian::U32};

const MAGIC: [u8; 8] = *b"\x89GCPROBE";
const VERSION: u32 = 2;
const MAX_FRAME_BYTES: usize = 64 << 20;
const ZSTD_LEVEL: i32 = 3;

/// Stands before each frame. One with no stored bytes ends the recording.
#[derive(FromBytes, IntoBytes, Immutable, PartialEq)]
#[repr(C)]
struct Head {
    stored_bytes: U32,
    plain_bytes: U32,
    stored_crc: U32,
    /// Lets a reader distrust a length before it waits for that many bytes. It covers the frame's
    /// position too, so that a missing or repeated frame is noticed.
    own_crc: U32,
}

impl Head {
    fn new(position: u64, stored_bytes: U32, plain_bytes: U32, stored_crc: U32) -> Self {
        let mut crc = crc32fast::Hasher::new();
        crc.update(&position.to_le_bytes());
        crc.update([stored_bytes, plain_bytes, stored_crc].as_bytes());
        Self { stored_bytes, plain_bytes, stored_crc, own_crc: crc.finalize().into() }
    }
}

pub struct FrameWriter<W> {
    out: W,
    position: u64,
    compressor: zstd::bulk::Compressor<'static>,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
        let mut writer = Self { out, position: 0, compressor };
        writer.send(&[&MAGIC, &VERSION.to_le_bytes()])?;
        Ok(writer)
    }

    pub fn write(&mut self, plain: &[u8]) -> io::Result<()> {
        let stored = self.compressor.compress(plain)?;
        if plain.len().max(stored.len()) > MAX_FRAME_BYTES {
            return Err(io::Error::other("one tick exceeds a frame's limit of 64 MiB"));
        }
        self.send_frame(&stored, plain.len())
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.send_frame(&[], 0)?;
        Ok(self.out)
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    fn send_frame(&mut self, stored: &[u8], plain_bytes: usize) -> io::Result<()> {
        let length = |bytes: usize| U32::new(bytes as u32);
        let crc = crc32fast::hash(stored).into();
        let head = Head::new(self.position, length(stored.len()), length(plain_bytes), crc);
        self.send(&[head.as_bytes(), stored])
    }

    fn send(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let bytes = parts.concat();
        self.out.write_all(&bytes)?;
        self.position += bytes.len() as u64;
        self.out.flush()
    }
}

pub struct FrameReader<R> {
    input: R,
    position: u64,
    decompressor: zstd::bulk::Decompressor<'static>,
}

impl<R: Read> FrameReader<R> {
    pub fn new(input: R) -> Result<Self> {
        let mut reader =
            Self { input, position: 0, decompressor: zstd::bulk::Decompressor::new()? };
        let magic = reader.up_to(MAGIC.len())?;
        ensure!(!magic.is_empty(), "it is empty; make a recording with `gcprobe record`");
        ensure!(
            MAGIC.starts_with(&magic),
            "it is not a gcprobe recording; make one with `gcprobe record`"
        );
        let version = reader.value::<U32>()?.get();
        ensure!(
            version <= VERSION,
            "it has format version {version} and this gcprobe reads up to {VERSION}; \
             use a newer gcprobe"
        );
        ensure!(version > 0, "its format version is damaged; copy it again");
        Ok(reader)
    }

    /// `None` at the end mark.
    pub fn read(&mut self) -> Result<Option<Vec<u8>>> {
        let start = self.position;
        let damaged = || format!("the frame at byte {start} is damaged (try a fresh copy)");
        let head: Head = self.value()?;
        let expected = Head::new(start, head.stored_bytes, head.plain_bytes, head.stored_crc);
        ensure!(head == expected, damaged());
        let [stored_bytes, plain_bytes] =
            [head.stored_bytes, head.plain_bytes].map(|length| length.get() as usize);
        let claimed = stored_bytes.max(plain_bytes);
        ensure!(
            claimed <= MAX_FRAME_BYTES,
            "the frame at byte {start} claims {claimed} bytes, past the limit of 64 MiB"
        );
        if stored_bytes == 0 {
            ensure!(self.up_to(1)?.is_empty(), "other data follows the end of the recording");
            return Ok(None);
        }
        let stored = self.exactly(stored_bytes)?;
        ensure!(crc32fast::hash(&stored) == head.stored_crc.get(), damaged());
        self.decompressor.decompress(&stored, plain_bytes).map(Some).with_context(damaged)
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    fn value<T: FromBytes + IntoBytes>(&mut self) -> Result<T> {
        let mut value = T::new_zeroed();
        value.as_mut_bytes().copy_from_slice(&self.exactly(size_of::<T>())?);
        Ok(value)
    }

    fn exactly(&mut self, count: usize) -> Result<Vec<u8>> {
        let bytes = self.up_to(count)?;
        if bytes.len() < count {
            bail!(
                "it is cut off at byte {} (still being written, or by a kill, a full disk or \
                 a partial copy)",
                self.position
            );
        }
        Ok(bytes)
    }

    fn up_to(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count);
        self.position += (&mut self.input).take(count as u64).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }
}
