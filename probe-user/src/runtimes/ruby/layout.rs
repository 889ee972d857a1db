//! The offsets of Ruby 3.1 on x86-64, each named after its structure.

use gcprobe_ebpf::{FrameLayout, Hops};

pub const VERSION: [u32; 2] = [3, 1];
pub const SLOT_BYTES: u64 = 40;
pub const SLOTS_PER_PAGE: u64 = 409;

pub const VM_OBJSPACE: u16 = 0x450;
const VM_MAIN_RACTOR: u16 = 0x20;
pub const RACTOR_FREE_LIST: u16 = 0x280;

pub const OBJSPACE_FLAGS: u16 = 0x10;
pub const OBJSPACE_OBJECTS: u16 = 0x18;
pub const OBJSPACE_PAGES: u16 = 0x108;
pub const OBJSPACE_REASON: u16 = 0x154;
pub const OBJSPACE_COUNT: u16 = 0x1b8;
pub const OBJSPACE_TIME_NS: u16 = 0x1d8;

pub const CLASS_EXTENSION: u16 = 24;
pub const CLASS_SERIAL: u16 = 32;
pub const EXTENSION_VARIABLES: u16 = 8;
pub const TABLE_BOUND: u16 = 40;
pub const TABLE_ENTRIES: u16 = 48;

/// Of a string or an array: its contents if they fit the slot, and otherwise their length.
pub const EMBEDDED: u16 = 16;
pub const STRING_BYTES: u16 = 24;

pub const ISEQ_BODY: u16 = 16;
pub const BODY_WORDS: u16 = 4;
pub const BODY_INSTRUCTIONS: u16 = 8;
pub const BODY_PATH: u16 = 64;
pub const BODY_LABEL: u16 = 80;
pub const BODY_LINES: u16 = 120;
pub const BODY_LINE_COUNT: u16 = 136;
pub const BODY_LINE_INDEX: u16 = 144;

/// The root is `ruby_current_vm_ptr`, a state is an execution context, and its anchor is the tag
/// that exceptions unwind to.
pub const FRAMES: FrameLayout = FrameLayout {
    running_thread: Hops::new([0, VM_MAIN_RACTOR, 0x208, 48]),
    first_thread: Hops::new([0, VM_MAIN_RACTOR, 0x130]),
    next_thread: 0,
    state: Hops::new([40]),
    anchor: 24,
    frame: Hops::new([16]),
    caller: 0,
    frame_bytes: 64,
    block: 0,
    block_words: 8,
    code: 16,
    position: 0,
    stamp: ISEQ_BODY,
    padding: [0; 3],
};

/// Functions, and offsets that their code must have.
pub const EVIDENCE: &[(&str, &[u16])] = &[
    ("rb_gc_count", &[VM_OBJSPACE, OBJSPACE_COUNT]),
    ("rb_wb_protected_newobj_of", &[OBJSPACE_FLAGS, OBJSPACE_OBJECTS, RACTOR_FREE_LIST]),
    ("rb_iseq_path", &[ISEQ_BODY, BODY_PATH]),
];

/// The same for collections, whose function a build without USDT notes may not show.
pub const COLLECTION_EVIDENCE: &[(&str, &[u16])] =
    &[("gc_start", &[OBJSPACE_PAGES, OBJSPACE_REASON, OBJSPACE_TIME_NS])];
