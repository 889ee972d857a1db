//! DWARF from an untrusted file.
//!
//! Its tables refer to each other, so a small file can ask for endless work, and its entries nest
//! without limit. Every read therefore draws on an allowance of bytes and of stack.

use std::{
    borrow::Cow,
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use gimli::{EndianArcSlice, LittleEndian, Reader, ReaderOffsetId, Result, SectionId};

use crate::elf::section_of;

/// All of a real file is read once or twice, and some of it several times.
const READS_OF_EACH_BYTE: usize = 8;
/// Added for each address, whose names are read anew.
const BYTES_FOR_A_LOOKUP: usize = 16 << 10;
const MAX_STACK_BYTES: usize = 512 << 10;

pub struct Dwarf {
    context: addr2line::Context<Metered>,
    meter: Arc<Meter>,
}

impl Dwarf {
    /// `shared` holds what `dwz` moved out of `file`.
    pub fn read(file: &File, shared: Option<&File>) -> Option<Self> {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
        let meter = Arc::new(Meter::default());
        let load = |file, section: SectionId| -> Result<_> {
            // Large, and about variables rather than lines.
            let is_unused =
                [DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes].contains(&section);
            let bytes = if is_unused { Vec::new() } else { section_of(file, section.name()) };
            meter.allow(bytes.len() * READS_OF_EACH_BYTE + BYTES_FOR_A_LOOKUP);
            let bytes = EndianArcSlice::new(Arc::from(bytes), LittleEndian);
            Ok(Metered { bytes, meter: meter.clone() })
        };
        let mut dwarf = gimli::Dwarf::load(|section| load(file, section)).ok()?;
        dwarf.debug_info.units().next().ok()??;
        if let Some(shared) = shared {
            dwarf.load_sup(|section| load(shared, section)).ok()?;
        }
        // After `dwz`, thousands of units share one table.
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Some(Self { context: addr2line::Context::from_dwarf(dwarf).ok()?, meter })
    }

    pub fn frames_at(&self, address: u64) -> Option<addr2line::FrameIter<'_, Metered>> {
        self.meter.allow(BYTES_FOR_A_LOOKUP);
        self.context.find_frames(address).skip_all_loads().ok()
    }
}

/// One thread uses it at a time. It is atomic only to be sent to another.
#[derive(Debug, Default)]
struct Meter {
    bytes_left: AtomicUsize,
    stack_start: AtomicUsize,
}

fn stack_position() -> usize {
    let local = 0u8;
    (&raw const local).addr()
}

impl Meter {
    /// The stack is measured from this call.
    fn allow(&self, bytes: usize) {
        self.bytes_left.fetch_add(bytes, Relaxed);
        self.stack_start.store(stack_position(), Relaxed);
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        let is_shallow =
            self.stack_start.load(Relaxed).abs_diff(stack_position()) < MAX_STACK_BYTES;
        let left = self.bytes_left.load(Relaxed).checked_sub(bytes).filter(|_| is_shallow);
        self.bytes_left.store(left.unwrap_or(0), Relaxed);
        left.map(drop).ok_or(gimli::Error::Io)
    }
}

#[derive(Clone, Debug)]
pub struct Metered {
    bytes: EndianArcSlice<LittleEndian>,
    meter: Arc<Meter>,
}

impl Reader for Metered {
    type Endian = LittleEndian;
    type Offset = usize;

    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.meter.spend(buffer.len())?;
        self.bytes.read_slice(buffer)
    }

    fn find(&self, byte: u8) -> Result<usize> {
        self.meter.spend(1)?;
        let found = self.bytes.find(byte);
        self.meter.spend(found.unwrap_or(self.len())).and(found)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        self.meter.spend(self.len()).and_then(|()| self.bytes.to_slice())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        self.meter.spend(self.len()).and_then(|()| Reader::to_string(&self.bytes))
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        self.meter.spend(self.len()).and_then(|()| self.bytes.to_string_lossy())
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        Ok(Self { bytes: self.bytes.split(length)?, meter: self.meter.clone() })
    }

    fn skip(&mut self, length: usize) -> Result<()> {
        self.bytes.skip(length)
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.bytes.truncate(length)
    }

    fn empty(&mut self) {
        self.bytes.empty();
    }

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        Reader::len(&self.bytes)
    }

    fn offset_from(&self, base: &Self) -> usize {
        Reader::offset_from(&self.bytes, &base.bytes)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        self.bytes.offset_id()
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        self.bytes.lookup_offset_id(id)
    }
}
