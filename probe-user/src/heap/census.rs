//! What is in a heap, and who holds it. It has figures and names, and nothing of the heap's contents.

use serde::Serialize;

use super::allocator::Advice;
use crate::profile::Accuracy;

pub const SCHEMA: u32 = 1;

/// Its fields are those of `gcprobe heap --format json`. What a heap can't give is `None`.
#[derive(Debug, Serialize)]
pub struct Census {
    pub schema: u32,
    pub pid: u32,
    /// Exact only if the process did not run meanwhile, and all of its heap could be read.
    pub accuracy: Accuracy,
    pub rss_bytes: Option<u64>,
    pub used_bytes: u64,
    pub free_bytes: Option<u64>,
    pub unreachable_bytes: Option<u64>,
    /// Each largest first.
    pub heaps: Vec<HeapTotal>,
    pub types: Vec<TypeTotal>,
    pub holders: Vec<HolderTotal>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub command: String,
    /// In blocks that were freed or written to during the reading, and held by nothing else.
    #[serde(skip)]
    pub changed_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct HeapTotal {
    pub name: &'static str,
    pub used_bytes: u64,
    pub free_bytes: Option<u64>,
    /// The resident part of what is free among blocks in use, and the resident part of the rest.
    pub fragmented_bytes: u64,
    pub spare_bytes: u64,
    #[serde(skip)]
    pub holes: u64,
    #[serde(skip)]
    pub advice: Advice,
}

impl HeapTotal {
    /// A collector uses its free memory again, so there is nothing to say of it.
    pub fn collected(name: &'static str, used_bytes: u64, free_bytes: Option<u64>) -> Self {
        let advice = Advice { holes: "", spare: "" };
        Self { name, used_bytes, free_bytes, fragmented_bytes: 0, spare_bytes: 0, holes: 0, advice }
    }
}

#[derive(Debug, Serialize)]
pub struct TypeTotal {
    /// `None` for a size class.
    pub name: Option<String>,
    /// Of its largest block.
    pub size: u64,
    pub bytes: u64,
    pub blocks: u64,
    pub unreachable_bytes: Option<u64>,
    /// What is unreachable of it is garbage, and no leak.
    #[serde(skip)]
    pub is_collected: bool,
    /// As a path shows it.
    #[serde(skip)]
    pub label: String,
}

#[derive(Debug, Serialize)]
pub struct HolderTotal {
    pub name: String,
    pub bytes: u64,
    pub blocks: u64,
    /// Its name, and then the types on the way to most of what it holds.
    pub path: Vec<String>,
}

/// Each size up to 1 KiB, and eight classes to a doubling beyond.
pub fn size_class(bytes: u64) -> u64 {
    const EXACT_UP_TO: u64 = 1024;
    if bytes <= EXACT_UP_TO {
        return bytes;
    }
    let step = bytes.checked_next_power_of_two().unwrap_or(u64::MAX) / 16;
    bytes.checked_next_multiple_of(step).unwrap_or(u64::MAX)
}
