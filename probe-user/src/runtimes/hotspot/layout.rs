//! Where this JVM keeps what its frames and classes are named from.

use super::{
    memory::{Copied, Field},
    tables::Tables,
};

/// Offsets in bytes, unless they say otherwise. Each is named for its C++ class and field.
pub struct Layout {
    /// Java's: 8, 11, 17.
    pub version: u64,
    pub code_heaps: CodeHeaps,
    /// The address of a variable.
    pub call_stub_return: u64,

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
    pub blob_code: Pointer,
    pub blob_code_end: Pointer,
    pub blob_frame_words: u64,
    pub blob_frame_complete: Field,
    pub nmethod_bytes: u64,
    pub nmethod_method: u64,
    pub nmethod_id: u64,
    pub nmethod_deopt_handlers: Vec<Pointer>,
    pub nmethod_original_pc: u64,
    pub nmethod_metadata: Pointer,
    pub nmethod_scopes: Pointer,
    pub nmethod_pcs: Pointer,
    pub nmethod_pcs_end: Pointer,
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
    pub source_name: SourceName,
    pub class_name: u64,
    pub symbol_length: u64,
    pub symbol_text: u64,
    /// The addresses of the variables that expand a compressed class pointer.
    pub narrow_class_base: Option<u64>,
    pub narrow_class_shift: Option<u64>,
    /// In bits: where a compact header's one word has that pointer.
    pub mark_class_shift: Option<u64>,

    pub thread_buffer_top: u64,
    pub thread_buffer_end: u64,

    /// In words from an interpreted frame's frame pointer.
    pub sender_sp_slot: i64,
    pub method_slot: i64,
    pub bytecode_slot: i64,
}

/// Each has the address of the variable.
pub enum CodeHeaps {
    One(u64),
    Array { variable: u64, length: u64, data: u64 },
}

/// Which structure has the index of the source file's name.
pub enum SourceName {
    InPool(u64),
    InClass(u64),
}

/// An address that a blob gives as the sum of some of its fields. Where none of them is an address,
/// they are offsets from the blob.
pub struct Pointer(Vec<Field>);

impl Pointer {
    /// The first of these sums whose fields this version has.
    fn among(tables: &Tables, sums: &[&[&str]]) -> Result<Self, String> {
        let fields = |sum: &&[&str]| sum.iter().map(|name| tables.field(name).ok()).collect();
        sums.iter().find_map(fields).map(Self).ok_or_else(|| sums[0].join(" and "))
    }

    pub fn read(&self, blob: u64, head: &Copied) -> Option<u64> {
        let base = if self.0.iter().any(|field| field.bytes == 8) { 0 } else { blob };
        self.0.iter().try_fold(base, |sum, &field| sum.checked_add(head.unsigned(field)?))
    }
}

impl Layout {
    /// An error names what is missing.
    pub fn of(tables: &Tables, version: u64) -> Result<Self, String> {
        let at = |name| tables.offset(&[name]);
        let pointer = |sums: &[&[&str]]| Pointer::among(tables, sums);
        let scopes_apart: &[&str] = &["nmethod::_immutable_data", "nmethod::_scopes_data_offset"];
        let [sender_sp_slot, method_slot, bytecode_slot] = interpreter_slots(tables, version)?;
        let compressed = |field: &str| {
            let owners = ["CompressedKlassPointers::", "CompressedKlassPointers::_narrow_klass."];
            let [new, older] = owners.map(|owner| format!("{owner}{field}"));
            tables.value(&[&new, &older, &format!("Universe::_narrow_klass.{field}")]).ok()
        };
        Ok(Self {
            version,
            code_heaps: code_heaps(tables)?,
            call_stub_return: tables.value(&["StubRoutines::_call_stub_return_address"])?,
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
            blob_code: pointer(&[&["CodeBlob::_code_offset"], &["CodeBlob::_code_begin"]])?,
            blob_code_end: pointer(&[&["CodeBlob::_code_end"], &["CodeBlob::_data_offset"]])?,
            blob_frame_words: at("CodeBlob::_frame_size")?,
            blob_frame_complete: tables.field("CodeBlob::_frame_complete_offset")?,
            nmethod_bytes: at("nmethod")?,
            nmethod_method: tables.offset(&["nmethod::_method", "CompiledMethod::_method"])?,
            nmethod_id: at("nmethod::_compile_id")?,
            nmethod_deopt_handlers: deopt_handlers(tables),
            nmethod_original_pc: at("nmethod::_orig_pc_offset")?,
            nmethod_metadata: match tables.has("nmethod::_immutable_data") {
                true => pointer(&[
                    &["CodeBlob::_mutable_data", "CodeBlob::_relocation_size"],
                    &["CodeBlob::_data_offset", "nmethod::_metadata_offset"],
                ])?,
                false => pointer(&[&["nmethod::_metadata_offset"]])?,
            },
            nmethod_scopes: pointer(&[
                scopes_apart,
                &["CompiledMethod::_scopes_data_begin"],
                &["nmethod::_scopes_data_offset"],
            ])?,
            nmethod_pcs: pointer(&[
                &["nmethod::_immutable_data", "nmethod::_scopes_pcs_offset"],
                &["nmethod::_scopes_pcs_offset"],
            ])?,
            nmethod_pcs_end: pointer(&[scopes_apart, &["nmethod::_dependencies_offset"]])?,
            pc_bytes: at("PcDesc")?.max(1),
            pc_offset: at("PcDesc::_pc_offset")?,
            pc_scope: at("PcDesc::_scope_decode_offset")?,
            method_constant: at("Method::_constMethod")?,
            constant_bytes: at("ConstMethod")?,
            constant_words: at("ConstMethod::_constMethod_size")?,
            constant_flags: at("ConstMethod::_flags._flags").or(at("ConstMethod::_flags"))?,
            constant_pool: at("ConstMethod::_constants")?,
            constant_code_bytes: at("ConstMethod::_code_size")?,
            constant_name: at("ConstMethod::_name_index")?,
            pool_bytes: at("ConstantPool")?,
            pool_class: at("ConstantPool::_pool_holder")?,
            source_name: (at("InstanceKlass::_source_file_name_index").map(SourceName::InClass))
                .or(at("ConstantPool::_source_file_name_index").map(SourceName::InPool))?,
            class_name: at("Klass::_name")?,
            symbol_length: at("Symbol::_length")?,
            symbol_text: at("Symbol::_body")?,
            narrow_class_base: compressed("_base"),
            narrow_class_shift: compressed("_shift"),
            mark_class_shift: tables.value(&["markWord::klass_shift"]).ok(),
            thread_buffer_top: at("Thread::_tlab")? + at("ThreadLocalAllocBuffer::_top")?,
            thread_buffer_end: at("Thread::_tlab")? + at("ThreadLocalAllocBuffer::_end")?,
            sender_sp_slot,
            method_slot,
            bytecode_slot,
        })
    }
}

fn code_heaps(tables: &Tables) -> Result<CodeHeaps, String> {
    if let Ok(variable) = tables.value(&["CodeCache::_heap"]) {
        return Ok(CodeHeaps::One(variable));
    }
    Ok(CodeHeaps::Array {
        variable: tables.value(&["CodeCache::_heaps"])?,
        length: tables.offset(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?,
        data: tables.offset(&["GrowableArray<int>::_data"])?,
    })
}

/// Without them, only a frame that is about to be deoptimised can't be read.
fn deopt_handlers(tables: &Tables) -> Vec<Pointer> {
    let names = [
        "nmethod::_deopt_handler_entry_offset",
        "nmethod::_deopt_handler_offset",
        "nmethod::_deopt_mh_handler_offset",
        "CompiledMethod::_deopt_handler_begin",
        "CompiledMethod::_deopt_mh_handler_begin",
        "nmethod::_deoptimize_offset",
        "nmethod::_deoptimize_mh_offset",
    ];
    names.iter().filter_map(|name| Pointer::among(tables, &[&[name]]).ok()).collect()
}

/// The sender's stack pointer, the method and the bytecode pointer. The tables give only the
/// first slots of a frame, and JDK 8's give none. Later frames also hold the method's class.
fn interpreter_slots(tables: &Tables, version: u64) -> Result<[i64; 3], String> {
    if version == 8 {
        return Ok([-1, -3, -7]);
    }
    let slot = |name| tables.value(&[name]).map(|slot| i64::from(slot as i32));
    let last_sp = slot("frame::interpreter_frame_last_sp_offset")?;
    Ok([slot("frame::interpreter_frame_sender_sp_offset")?, last_sp - 1, last_sp - 6])
}
