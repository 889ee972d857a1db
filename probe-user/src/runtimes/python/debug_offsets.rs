//! `_Py_DebugOffsets`, in which CPython lists its own offsets since 3.13.
//!
//! It is an array of words at the start of `_PyRuntime`: for each structure its size, and then the
//! offsets of some fields. Nothing names them, and each version has added some. So a newer version is
//! read as the newest that is known, and refused if an offset then lies outside its structure.

use gcprobe_ebpf::{FrameLayout, Hops};

use super::{
    RUNTIME,
    collector::Statistics,
    layout::{CodeLayout, Layout, NO_FRAMES, ObjectLayout, Version},
};
use crate::elf::Binary;

const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
const IS_FREE_THREADED: usize = 2;
const RUNTIME_STATE: usize = 3;
const INTERPRETER: usize = 6;
const MAX_WORDS: u64 = 128;

/// The word at which each structure begins, and the places within one that have moved.
struct Form {
    since: Version,
    interpreter_gc: usize,
    interpreter_lock_holder: usize,
    thread: usize,
    thread_id: usize,
    frame: usize,
    code: usize,
    object: usize,
    bytes: usize,
    gc: usize,
}

const FORMS: [Form; 3] = [
    Form {
        since: Version(3, 13),
        interpreter_gc: 4,
        interpreter_lock_holder: 12,
        thread: 19,
        thread_id: 5,
        frame: 28,
        code: 34,
        object: 44,
        bytes: 64,
        gc: 71,
    },
    Form {
        since: Version(3, 14),
        interpreter_gc: 5,
        interpreter_lock_holder: 13,
        thread: 22,
        thread_id: 5,
        frame: 31,
        code: 39,
        object: 50,
        bytes: 74,
        gc: 81,
    },
    Form {
        since: Version(3, 15),
        interpreter_gc: 5,
        interpreter_lock_holder: 13,
        thread: 22,
        thread_id: 8,
        frame: 39,
        code: 47,
        object: 58,
        bytes: 86,
        gc: 94,
    },
];

pub fn read(binary: &Binary, version: Version) -> Option<Layout> {
    let start = binary.symbols.matching(RUNTIME).next()?.addresses.start;
    let bytes = binary.bytes_from(start, 8 * MAX_WORDS)?;
    parse(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)), version)
}

fn parse(words: &[u64], version: Version) -> Option<Layout> {
    words.first().filter(|&&cookie| cookie == COOKIE)?;
    let form = FORMS.iter().rfind(|form| form.since <= version)?;
    // Half the range, so that two can be added.
    let field = |structure: usize, place: usize| {
        let (size, offset) = (*words.get(structure)?, *words.get(structure + place)?);
        (offset <= size && offset < u64::from(u16::MAX / 2)).then_some(offset as u16)
    };
    let is_free_threaded = *words.get(IS_FREE_THREADED)? != 0;
    let has_copies = is_free_threaded && version >= Version(3, 14);
    // The type follows the object, and the string follows the bytes.
    let (class, string) = (form.object + 2, form.bytes + 3);
    let interpreters = field(RUNTIME_STATE, 2)?;
    let code = CodeLayout {
        file: field(form.code, 1)?,
        name: field(form.code, 3)?,
        lines: field(form.code, 4)?,
        first_line: field(form.code, 5)?,
        instructions: field(form.code, 9).filter(|&at| at != 0)?,
        copies: if has_copies { field(form.code, 10)? } else { 0 },
    };
    let first_thread = Hops::new([interpreters + 8, field(INTERPRETER, 3)?]);
    let lock_holder =
        Hops::new([interpreters + 8, field(INTERPRETER, form.interpreter_lock_holder)?]);
    let frames = FrameLayout {
        running_thread: if is_free_threaded { first_thread } else { lock_holder },
        first_thread,
        next_thread: field(form.thread, 2)?,
        anchor: field(form.thread, form.thread_id)?,
        frame: Hops::new([field(form.thread, 4)?]),
        caller: field(form.frame, 1)?,
        code: field(form.frame, 2)?,
        position: field(form.frame, 3)?,
        stamp: code.lines,
        flags: FrameLayout::ANCHOR_IS_STACK_TOP,
        ..NO_FRAMES
    };
    let objects = ObjectLayout {
        class: field(form.object, 1)?,
        length: field(string, 2)?,
        bytes_contents: field(form.bytes, 2)?,
        string_state: field(string, 1)?,
        width_shift: if has_copies { 8 } else { 2 },
        ascii_contents: field(string, 3)?,
        string_contents: field(string, 3)? + 16,
        type_name: field(class, 1)?,
        type_flags: field(class, 3)?,
    };
    // Every object with a length has it right after its type, which shows that the form is right.
    let lengths = [objects.length, field(form.bytes, 1)?, objects.type_name.checked_sub(8)?];
    (lengths == [objects.class + 8; 3]).then_some(())?;
    let gc = field(INTERPRETER, form.interpreter_gc)?;
    let statistics = match version >= Version(3, 15) {
        true => Statistics::in_rings(gc + field(form.gc, 4)?, *words.get(form.gc + 3)?)?,
        false => Statistics::ending_at(gc + field(form.gc, 1)?)?,
    };
    Some(Layout { version, is_free_threaded, interpreters, frames, code, objects, statistics })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_of_arbitrary_words_is_refused() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..2000 {
            let most = 1 << random.u32(8..64);
            let rest = (0..random.u64(..MAX_WORDS)).map(|_| random.u64(..most));
            let words = Vec::from_iter([COOKIE].into_iter().chain(rest));
            assert!(parse(&words, Version(3, random.u8(13..18))).is_none(), "{words:?}");
        }
    }
}
