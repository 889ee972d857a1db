//! Where this JVM keeps things, by the VMStructs tables that it exports for debuggers.
//!
//! Static initialisers fill the tables, so they are read from the process and not from the file.

use rustc_hash::FxHashMap;

use super::memory::{self, Copied};
use crate::{elf::Binary, target::Process};

const MAX_ENTRIES: u64 = 10_000;
/// A larger offset or size is damage.
const MAX_STRUCTURE_BYTES: u64 = 1 << 16;

/// Offsets in bytes, unless they say otherwise. Each is named for its C++ class and field.
pub struct Layout {
    pub version: u64,
    /// The addresses of variables.
    pub code_heaps: u64,
    pub call_stub_return: u64,
    pub threads: u64,
    pub exited_threads_bytes: Option<u64>,
    pub narrow_class_base: Option<u64>,
    pub narrow_class_shift: Option<u64>,

    pub array_length: u64,
    pub array_data: u64,
    pub heap_bytes: u64,
    pub heap_memory: u64,
    pub heap_segment_map: u64,
    pub heap_segment_log2: u64,
    pub space_low: u64,
    pub space_high: u64,
    pub block_bytes: u64,
    pub block_used: u64,

    pub blob_bytes: u64,
    pub blob_name: u64,
    pub blob_code: u64,
    pub blob_code_end: u64,
    pub blob_frame_words: u64,
    pub blob_frame_complete: u64,
    pub nmethod_bytes: u64,
    pub nmethod_method: u64,
    pub nmethod_id: u64,
    pub nmethod_deopt_handlers: [u64; 2],
    pub nmethod_original_pc: u64,
    pub nmethod_metadata: u64,
    pub nmethod_scopes: u64,
    pub nmethod_pcs: u64,
    pub nmethod_pcs_end: u64,
    pub pc_bytes: u64,
    pub pc_offset: u64,
    pub pc_scope: u64,

    pub method_constant: u64,
    pub constant_bytes: u64,
    pub constant_words: u64,
    pub constant_flags: u64,
    pub constant_pool: u64,
    pub constant_code_bytes: u64,
    pub constant_name: u64,
    pub pool_bytes: u64,
    pub pool_class: u64,
    pub pool_source: u64,
    pub class_name: u64,
    pub symbol_length: u64,
    pub symbol_text: u64,

    pub threads_length: u64,
    pub threads_list: u64,
    pub thread_allocated: u64,
    pub thread_buffer_top: u64,
    pub thread_buffer_end: u64,

    /// In words from an interpreted frame's frame pointer.
    pub sender_sp_slot: i64,
    pub last_sp_slot: i64,
}

/// Offsets and addresses by `Class::field`, sizes by `Class`, and constants by name.
struct Tables(FxHashMap<String, u64>);

struct Exports<'a> {
    process: &'a Process,
    binary: &'a Binary,
    bias: u64,
}

impl Layout {
    /// `None` until the JVM has set itself up. An error names what is missing.
    pub fn read(process: &Process, binary: &Binary, bias: u64) -> Option<Result<Self, String>> {
        let exports = Exports { process, binary, bias };
        let exited = exports.address("_ZN13ThreadService23_exited_allocated_bytesE");
        let tables = Tables::read(&exports)?;
        let layout = Self::of(&tables, exited);
        let version = |layout: &Self| memory::size(process, layout.version, 0).filter(|&it| it > 0);
        Some(match layout {
            Ok(layout) => Ok(Self { version: version(&layout)?, ..layout }),
            Err(missing) => Err(missing),
        })
    }

    /// Leaves the address of the version in `version`.
    fn of(tables: &Tables, exited_threads_bytes: Option<u64>) -> Result<Self, String> {
        let value = |name: &str| tables.0.get(name).copied().ok_or_else(|| name.to_owned());
        let at = |name: &str| {
            value(name).ok().filter(|&it| it < MAX_STRUCTURE_BYTES).ok_or_else(|| name.to_owned())
        };
        let slot = |name| value(name).map(|slot| i64::from(slot as i32));
        Ok(Self {
            version: value("Abstract_VM_Version::_vm_major_version")?,
            code_heaps: value("CodeCache::_heaps")?,
            call_stub_return: value("StubRoutines::_call_stub_return_address")?,
            threads: value("ThreadsSMRSupport::_java_thread_list")?,
            exited_threads_bytes,
            narrow_class_base: value("CompressedKlassPointers::_narrow_klass._base").ok(),
            narrow_class_shift: value("CompressedKlassPointers::_narrow_klass._shift").ok(),
            array_length: at("GrowableArrayBase::_len")?,
            array_data: at("GrowableArray<int>::_data")?,
            heap_bytes: at("CodeHeap")?,
            heap_memory: at("CodeHeap::_memory")?,
            heap_segment_map: at("CodeHeap::_segmap")?,
            heap_segment_log2: at("CodeHeap::_log2_segment_size")?,
            space_low: at("VirtualSpace::_low")?,
            space_high: at("VirtualSpace::_high")?,
            block_bytes: at("HeapBlock")?,
            block_used: at("HeapBlock::Header::_used")?,
            blob_bytes: at("CodeBlob")?,
            blob_name: at("CodeBlob::_name")?,
            blob_code: at("CodeBlob::_code_begin")?,
            blob_code_end: at("CodeBlob::_code_end")?,
            blob_frame_words: at("CodeBlob::_frame_size")?,
            blob_frame_complete: at("CodeBlob::_frame_complete_offset")?,
            nmethod_bytes: at("nmethod")?,
            nmethod_method: at("CompiledMethod::_method")?,
            nmethod_id: at("nmethod::_compile_id")?,
            nmethod_deopt_handlers: [
                at("CompiledMethod::_deopt_handler_begin")?,
                at("CompiledMethod::_deopt_mh_handler_begin")?,
            ],
            nmethod_original_pc: at("nmethod::_orig_pc_offset")?,
            nmethod_metadata: at("nmethod::_metadata_offset")?,
            nmethod_scopes: at("CompiledMethod::_scopes_data_begin")?,
            nmethod_pcs: at("nmethod::_scopes_pcs_offset")?,
            nmethod_pcs_end: at("nmethod::_dependencies_offset")?,
            pc_bytes: at("PcDesc")?.max(1),
            pc_offset: at("PcDesc::_pc_offset")?,
            pc_scope: at("PcDesc::_scope_decode_offset")?,
            method_constant: at("Method::_constMethod")?,
            constant_bytes: at("ConstMethod")?,
            constant_words: at("ConstMethod::_constMethod_size")?,
            constant_flags: at("ConstMethod::_flags").or(at("ConstMethod::_flags._flags"))?,
            constant_pool: at("ConstMethod::_constants")?,
            constant_code_bytes: at("ConstMethod::_code_size")?,
            constant_name: at("ConstMethod::_name_index")?,
            pool_bytes: at("ConstantPool")?,
            pool_class: at("ConstantPool::_pool_holder")?,
            pool_source: at("ConstantPool::_source_file_name_index")?,
            class_name: at("Klass::_name")?,
            symbol_length: at("Symbol::_length")?,
            symbol_text: at("Symbol::_body")?,
            threads_length: at("ThreadsList::_length")?,
            threads_list: at("ThreadsList::_threads")?,
            thread_allocated: at("Thread::_allocated_bytes")?,
            thread_buffer_top: at("Thread::_tlab")? + at("ThreadLocalAllocBuffer::_top")?,
            thread_buffer_end: at("Thread::_tlab")? + at("ThreadLocalAllocBuffer::_end")?,
            sender_sp_slot: slot("frame::interpreter_frame_sender_sp_offset")?,
            last_sp_slot: slot("frame::interpreter_frame_last_sp_offset")?,
        })
    }
}

impl Tables {
    fn read(exports: &Exports) -> Option<Self> {
        let mut all = FxHashMap::default();
        let text = |address| exports.process.text(address);
        let columns = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"];
        for [class, field, is_static, offset, address] in exports.table("Struct", columns)? {
            let value = if is_static as u32 != 0 { address } else { offset };
            all.insert(format!("{}::{}", text(class)?, text(field)?), value);
        }
        for (table, columns) in [("Type", ["TypeName", "Size"]), ("IntConstant", ["Name", "Value"])]
        {
            for [name, value] in exports.table(table, columns)? {
                all.insert(text(name)?, value);
            }
        }
        Some(Self(all))
    }
}

impl Exports<'_> {
    fn address(&self, symbol: &str) -> Option<u64> {
        Some(self.binary.symbols.matching(symbol).next()?.addresses.start.wrapping_add(self.bias))
    }

    fn value(&self, symbol: &str) -> Option<u64> {
        self.process.word(self.address(symbol)?)
    }

    /// The rows up to the one whose first column is null. The stride is the last thing that the
    /// initialisers set for a table.
    fn table<const N: usize>(&self, name: &str, columns: [&str; N]) -> Option<Vec<[u64; N]>> {
        let stride =
            self.value(&format!("gHotSpotVM{name}EntryArrayStride")).filter(|&it| it > 0)?;
        let first = self.value(&format!("gHotSpotVM{name}s"))?;
        let offsets = columns.map(|it| self.value(&format!("gHotSpotVM{name}Entry{it}Offset")));
        let mut rows = Vec::new();
        for index in 0..MAX_ENTRIES {
            let address = first.checked_add(stride.checked_mul(index)?)?;
            let entry = Copied::read(self.process, address, stride)?;
            let mut row = [0; N];
            for (cell, offset) in row.iter_mut().zip(offsets) {
                *cell = entry.word(offset?)?;
            }
            if row[0] == 0 {
                break;
            }
            rows.push(row);
        }
        Some(rows)
    }
}
