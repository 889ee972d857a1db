//! Reads Ruby's own objects: strings, the names of classes, and compiled methods.

use super::layout::*;
use crate::{
    profile::Name,
    runtimes::{
        SourceCode,
        interpreter::{MAX_CODE_BYTES, MAX_TEXT_BYTES, Remote},
    },
};

const TYPE_MASK: u64 = 0x1f;
const CLASS: u64 = 0x02;
const STRING: u64 = 0x05;
const ARRAY: u64 = 0x07;
const INTERNAL: u64 = 0x1a;
const STRING_IS_OUTSIDE: u64 = 1 << 13;
const STRING_LENGTH_SHIFT: u32 = 14;
/// The bits of an internal object's flags that tell its kind, and those of a compiled method.
const ISEQ: (u64, u64) = (0xf << 12 | TYPE_MASK, 7 << 12 | INTERNAL);

/// An entry of a table is a hash, a key and a value.
const ENTRY_BYTES: usize = 24;
const MAX_TABLE_BYTES: u64 = 1 << 16;

/// An entry of a method's lines is a line, a node and the events that begin there.
const LINE_BYTES: usize = 12;
const BEGINS_STATEMENT: u32 = 1;
/// The index of those entries holds 7-bit ranks for the first positions, nine to a word, and then
/// blocks with one bit for each position.
const RANKED_POSITIONS: u64 = 54;
const RANK_WORDS: u64 = 6;
const BLOCK_POSITIONS: u64 = 512;
const BLOCK_WORDS: u64 = 10;
const BLOCK_HEAD_WORDS: u64 = 2;

/// The interpreter's caches and environments, which have no class.
pub fn is_internal(flags: u64) -> bool {
    flags & TYPE_MASK == INTERNAL
}

fn flags_if(object: Remote, kind: u64) -> Option<u64> {
    object.word(0).filter(|flags| flags & TYPE_MASK == kind)
}

fn string(object: Remote) -> Option<Name> {
    let flags = flags_if(object, STRING)?;
    let bytes = match flags & STRING_IS_OUTSIDE {
        0 => object.bytes(EMBEDDED, flags >> STRING_LENGTH_SHIFT & 0x1f, MAX_TEXT_BYTES),
        _ => object.follow(STRING_BYTES)?.bytes(0, object.word(EMBEDDED)?, MAX_TEXT_BYTES),
    };
    Some(String::from_utf8_lossy(&bytes?).into())
}

/// The keys and values of a class's own variables.
fn variables(class: Remote<'_>) -> Option<Vec<(u64, Remote<'_>)>> {
    flags_if(class, CLASS)?;
    let table = class.follow(CLASS_EXTENSION)?.follow(EXTENSION_VARIABLES)?;
    let length = table.word(TABLE_BOUND)?.checked_mul(ENTRY_BYTES as u64)?;
    let entries = table.follow(TABLE_ENTRIES)?.bytes(0, length, MAX_TABLE_BYTES)?;
    let entries = entries.as_chunks::<ENTRY_BYTES>().0.iter().map(|entry| {
        let [_, key, value]: [u64; 3] = zerocopy::transmute!(*entry);
        (key, Remote(class.0, value))
    });
    Some(entries.collect())
}

/// The key under which classes keep their names, found in the class `Object`.
pub fn name_key(object_class: Remote) -> Option<u64> {
    let is_name = |value| string(value).as_deref() == Some("Object");
    variables(object_class)?.into_iter().find_map(|(key, value)| is_name(value).then_some(key))
}

pub fn class_name(class: Remote, name_key: u64) -> Option<Name> {
    string(variables(class)?.into_iter().find(|&(key, _)| key == name_key)?.1)
}

pub fn method(iseq: Remote, stamp: u64) -> Option<SourceCode> {
    iseq.word(0).filter(|flags| flags & ISEQ.0 == ISEQ.1)?;
    let body = iseq.follow(ISEQ_BODY).filter(|body| body.1 == stamp)?;
    let (start, words) = (body.word(BODY_INSTRUCTIONS)?, u64::from(body.half_word(BODY_WORDS)?));
    let end = start.checked_add(8 * words).filter(|_| 8 * words <= MAX_CODE_BYTES)?;
    let path = body.follow(BODY_PATH)?;
    let file = match flags_if(path, ARRAY) {
        // The path as it was given, and then the absolute one or nil.
        Some(_) => string(path.follow(EMBEDDED + 8)?).or_else(|| string(path.follow(EMBEDDED)?)),
        None => string(path),
    };
    Some(SourceCode {
        function: string(body.follow(BODY_LABEL)?)?,
        file: file?,
        positions: start..=end,
        lines: lines(body, start, words).unwrap_or_default(),
    })
}

fn lines(body: Remote, start: u64, words: u64) -> Option<Vec<(u64, Option<u32>)>> {
    let count = u64::from(body.half_word(BODY_LINE_COUNT)?);
    let entries = body.follow(BODY_LINES)?.bytes(0, count * LINE_BYTES as u64, MAX_CODE_BYTES)?;
    let firsts =
        if count > 1 { first_words(body.follow(BODY_LINE_INDEX)?, words)? } else { vec![0] };
    let lines = entries.as_chunks::<LINE_BYTES>().0.iter().zip(firsts).map(|(entry, first)| {
        let [line, _, events]: [u32; 3] = zerocopy::transmute!(*entry);
        // A frame points past an instruction that calls, but at one that only makes a literal.
        // Where a statement begins, no call can have ended.
        let from = start + 8 * first + u64::from(events & BEGINS_STATEMENT == 0);
        (from, Some(line).filter(|&line| line as i32 > 0))
    });
    Some(lines.collect())
}

/// The word of the method at which each entry of its lines begins.
fn first_words(index: Remote, words: u64) -> Option<Vec<u64>> {
    let length = match words.checked_sub(RANKED_POSITIONS) {
        Some(rest) => RANK_WORDS + rest.div_ceil(BLOCK_POSITIONS) * BLOCK_WORDS,
        None => words.div_ceil(9),
    };
    let index = index.bytes(0, 8 * length, MAX_CODE_BYTES)?;
    let word = |at: u64| u64::from_le_bytes(index.as_chunks().0[at as usize]);
    let rank = |position: u64| word(position / 9) >> (position % 9 * 7) & 0x7f;
    let begins_entry = |&position: &u64| match position.checked_sub(RANKED_POSITIONS) {
        None => rank(position) > position.checked_sub(1).map_or(0, rank),
        Some(bit) => {
            let bits = RANK_WORDS + bit / BLOCK_POSITIONS * BLOCK_WORDS + BLOCK_HEAD_WORDS;
            word(bits + bit % BLOCK_POSITIONS / 64) >> (bit % 64) & 1 != 0
        }
    };
    Some((0..words).filter(begins_entry).collect())
}
