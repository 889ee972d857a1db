//! The handles by which native code and the JVM itself hold objects.

use super::vm::{Vm, pointer};
use crate::heap::memory::Memory;

const MAX_HANDLES: usize = 1 << 22;
/// A block of an `OopStorage` has so many handles, then a bit for each that is in use, then its owner.
const BLOCK_HANDLES: u64 = 64;
/// `Universe::_vm_global`
const JVM_STORAGE: &str = "_ZN8Universe10_vm_globalE";

/// Offsets in a `JNIHandleBlock`: local handles, and in JDK 8 global ones too.
#[derive(Clone, Copy)]
pub struct Chain {
    handles: u64,
    count: u64,
    next: u64,
}

impl Chain {
    pub fn of(vm: &Vm) -> Result<Self, String> {
        Ok(Self {
            handles: vm.at("JNIHandleBlock::_handles")?,
            count: vm.at("JNIHandleBlock::_top")?,
            next: vm.at("JNIHandleBlock::_next")?,
        })
    }

    /// A block is in use only if the one before it is full.
    pub fn handles(self, memory: &mut Memory, first: u64) -> Vec<u64> {
        let room = self.count.saturating_sub(self.handles) / 8;
        let (mut handles, mut next) = (Vec::new(), Some(first));
        while let Some(block) = next.filter(|_| room > 0 && handles.len() < MAX_HANDLES) {
            let count = u64::from(memory.u32(block + self.count)).min(room);
            handles.extend((0..count).map(|index| block + self.handles + 8 * index));
            next = pointer(memory, block + self.next).filter(|_| count == room);
        }
        handles
    }
}

pub fn of_jni(vm: &Vm, memory: &mut Memory) -> Vec<u64> {
    const VARIABLE: &str = "JNIHandles::_global_handles";
    let first = vm.tables.value(&[VARIABLE]).ok().and_then(|variable| pointer(memory, variable));
    let handles = first.and_then(|first| match vm.tables.type_of(VARIABLE) {
        Some("JNIHandleBlock*") => Some(Chain::of(vm).ok()?.handles(memory, first)),
        _ => in_storage(memory, first),
    });
    handles.unwrap_or_default()
}

/// From JDK 16 on these hold the objects of the shared archive, about a megabyte. No table has them.
pub fn of_jvm(vm: &Vm, memory: &mut Memory) -> Vec<u64> {
    let variable = vm.library.symbol(JVM_STORAGE);
    let storage = variable.and_then(|variable| pointer(memory, variable.start));
    storage.and_then(|storage| in_storage(memory, storage)).unwrap_or_default()
}

/// Whether it is of a version that has those, and has been stripped.
pub fn are_hidden(vm: &Vm) -> bool {
    vm.tables.type_of("JavaThread::_threadObj") == Some("OopHandle")
        && vm.library.symbol(JVM_STORAGE).is_none()
}

/// One of a storage's first words points to an array: its capacity, its length, a count of users,
/// and the blocks. It is told by blocks that name the storage as their owner.
fn in_storage(memory: &mut Memory, storage: u64) -> Option<Vec<u64>> {
    let block = |memory: &mut Memory, array: u64, index: u64| {
        let block = pointer(memory, array + 24 + 8 * index)?;
        (memory.word(block + 8 * BLOCK_HANDLES + 8) == storage).then_some(block)
    };
    let array = (0..3).find_map(|word| {
        let array = pointer(memory, storage + 8 * word)?;
        block(memory, array, 0).and(Some(array))
    })?;
    let mut handles = Vec::new();
    for index in 0..memory.word(array + 8).min(MAX_HANDLES as u64 / BLOCK_HANDLES) {
        if let Some(block) = block(memory, array, index) {
            let bits = memory.word(block + 8 * BLOCK_HANDLES);
            let in_use = (0..BLOCK_HANDLES).filter(|bit| bits >> bit & 1 == 1);
            handles.extend(in_use.map(|bit| block + 8 * bit));
        }
    }
    Some(handles)
}
