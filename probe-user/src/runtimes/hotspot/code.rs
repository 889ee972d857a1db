//! The code cache: what lies at an address, and which methods were inlined there.

use super::{
    layout::{CodeHeaps, Layout, Pointer},
    memory::{self, Copied},
    stream::Stream,
};
use crate::target::Process;

const MAX_HEAPS: u64 = 8;
const FREE_SEGMENT: u8 = 0xff;
/// Each hop goes back up to 254 segments, but merged blocks leave shorter ones.
const MAX_HOPS: usize = 1024;
const MAX_INLINED: usize = 128;
/// A scope starts with three numbers.
const SCOPE_BYTES: u64 = 15;

/// One piece of generated code.
pub struct Blob<'a> {
    process: &'a Process,
    layout: &'a Layout,
    pub address: u64,
    pub name: String,
    head: Copied,
}

/// A method, and where in its bytecode it is.
#[derive(Clone, Copy, PartialEq)]
pub struct Scope {
    pub method: u64,
    pub index: Option<u32>,
}

impl<'a> Blob<'a> {
    pub fn around(process: &'a Process, layout: &'a Layout, ip: u64) -> Option<Self> {
        let heaps = match layout.code_heaps {
            CodeHeaps::One(variable) => vec![process.word(variable)?],
            CodeHeaps::Array { variable, length, data } => {
                let array = process.word(variable)?;
                let count = memory::size(process, array, length)?.min(MAX_HEAPS);
                memory::words(process, memory::word(process, array, data)?, count)?
            }
        };
        let block = heaps.into_iter().find_map(|heap| block_around(process, layout, heap, ip))?;
        memory::short(process, block, layout.block_used).filter(|used| used & 1 != 0)?;
        let address = block + layout.block_bytes;
        let head = (Copied::read(process, address, layout.nmethod_bytes))
            .or_else(|| Copied::read(process, address, layout.blob_bytes))?;
        let code =
            layout.blob_code.read(address, &head)?..=layout.blob_code_end.read(address, &head)?;
        let name = process.text(head.word(layout.blob_name)?).filter(|_| code.contains(&ip))?;
        Some(Self { process, layout, address, name, head })
    }

    fn pointer(&self, pointer: &Pointer) -> Option<u64> {
        pointer.read(self.address, &self.head)
    }

    pub fn is_method(&self) -> bool {
        ["nmethod", "native nmethod"].contains(&self.name.as_str())
    }

    /// No other compilation in this JVM has it.
    pub fn id(&self) -> Option<u64> {
        self.head.size(self.layout.nmethod_id).filter(|_| self.is_method())
    }

    /// With the return address. `None` for code that keeps no frame of a fixed size.
    pub fn frame_bytes(&self) -> Option<u64> {
        self.head.size(self.layout.blob_frame_words).filter(|&words| words > 1).map(|it| 8 * it)
    }

    fn offset_of(&self, ip: u64) -> Option<i32> {
        ip.checked_sub(self.pointer(&self.layout.blob_code)?)?.try_into().ok()
    }

    pub fn is_in_prologue(&self, ip: u64) -> bool {
        self.offset_of(ip) < self.head.signed(self.layout.blob_frame_complete)
    }

    /// A frame that is to be deoptimised returns to a handler, and keeps its true address this
    /// far above its stack pointer.
    pub fn original_ip_offset(&self, ip: u64) -> Option<u64> {
        let mut handlers = self.layout.nmethod_deopt_handlers.iter();
        let is_handler = self.is_method() && handlers.any(|it| self.pointer(it) == Some(ip));
        self.head.size(self.layout.nmethod_original_pc).filter(|_| is_handler)
    }

    /// Innermost first, and whether the compiler recorded them for this very address. It does so
    /// only at calls and safepoints, so elsewhere this gives what the records on both sides agree on.
    pub fn scopes(&self, ip: u64, is_return: bool) -> Option<(Vec<Scope>, bool)> {
        let (layout, offset) = (self.layout, self.offset_of(ip)?);
        let own = Scope { method: self.head.word(layout.nmethod_method)?, index: None };
        let start = self.pointer(&layout.nmethod_pcs)?;
        let bytes = self.pointer(&layout.nmethod_pcs_end)?.checked_sub(start)?;
        let table = Copied::read(self.process, start, bytes)?;
        let records: Vec<(i32, u64)> = (0..bytes / layout.pc_bytes)
            .map(|index| index * layout.pc_bytes)
            .filter_map(|at| {
                Some((table.int(at + layout.pc_offset)?, table.size(at + layout.pc_scope)?))
            })
            .filter(|&(_, scope)| scope != 0)
            .collect();
        let next = records.partition_point(|&(at, _)| at <= offset);
        let (before, after) = (records[..next].last(), records.get(next));
        match (before, after) {
            (Some(&(at, scope)), _) if is_return && at == offset => {
                Some((self.chain(scope)?, true))
            }
            (Some(&(_, before)), Some(&(_, after))) => {
                let agreed = agreed(&self.chain(before)?, &self.chain(after)?);
                Some((if agreed.is_empty() { vec![own] } else { agreed }, false))
            }
            // The wrapper of a native method has no records.
            _ => Some((vec![own], records.is_empty())),
        }
    }

    fn chain(&self, mut offset: u64) -> Option<Vec<Scope>> {
        let scopes = self.pointer(&self.layout.nmethod_scopes)?;
        let metadata = self.pointer(&self.layout.nmethod_metadata)?;
        let mut chain = Vec::new();
        while offset != 0 {
            let Copied(bytes) =
                Copied::read(self.process, scopes.checked_add(offset)?, SCOPE_BYTES)?;
            let mut stream = Stream::new(&bytes, self.layout.version);
            let (caller, method, index) = (stream.number()?, stream.number()?, stream.number()?);
            // Both count from 1. An index of 0 is the method's entry.
            let method =
                memory::word(self.process, metadata, 8 * u64::from(method.checked_sub(1)?))?;
            chain.push(Scope { method, index: Some(index.saturating_sub(1)) });
            offset = Some(caller.into()).filter(|_| chain.len() < MAX_INLINED)?;
        }
        // Misread records would hardly end in the method that was compiled.
        (chain.last()?.method == self.head.word(self.layout.nmethod_method)?).then_some(chain)
    }
}

/// The outer scopes that two chains share. The innermost of them may have no index.
fn agreed(one: &[Scope], other: &[Scope]) -> Vec<Scope> {
    let mut shared = Vec::new();
    for (&one, &other) in one.iter().rev().zip(other.iter().rev()) {
        if one.method == other.method {
            shared.push(Scope { index: one.index.filter(|_| one == other), ..one });
        }
        if one != other {
            break;
        }
    }
    shared.reverse();
    shared
}

/// A heap's map has a byte for each segment, which says how far to go back towards its block's start.
fn block_around(process: &Process, layout: &Layout, heap: u64, ip: u64) -> Option<u64> {
    let heap = Copied::read(process, heap, layout.heap_bytes)?;
    let low = heap.word(layout.heap_memory + layout.space_low)?;
    (low..heap.word(layout.heap_memory + layout.space_high)?).contains(&ip).then_some(())?;
    let map = heap.word(layout.heap_segment_map + layout.space_low)?;
    let log2 = heap.size(layout.heap_segment_log2).filter(|&log2| log2 < 32)?;
    let mut segment = (ip - low) >> log2;
    for _ in 0..MAX_HOPS {
        match Copied::read(process, map.checked_add(segment)?, 1)?.0[0] {
            0 => return Some(low + (segment << log2)),
            FREE_SEGMENT => return None,
            hop => segment = segment.checked_sub(hop.into())?,
        }
    }
    None
}
