//! Reads a code object of CPython 3.11: its name, its file and its lines.

use crate::{
    profile::Name,
    runtimes::{
        SourceCode,
        interpreter::{MAX_CODE_BYTES, MAX_TEXT_BYTES, Remote},
    },
};

const OBJECT_TYPE: u16 = 8;
const OBJECT_LENGTH: u16 = 16;
const BYTES_CONTENTS: u16 = 32;
const STRING_STATE: u16 = 32;
const STRING_ASCII_CONTENTS: u16 = 48;
const STRING_CONTENTS: u16 = 72;
const CODE_FIRST_LINE: u16 = 72;
const CODE_FILE: u16 = 112;
const CODE_QUALIFIED_NAME: u16 = 128;
pub const CODE_LINES: u16 = 136;
pub const CODE_INSTRUCTIONS: u16 = 184;
const INSTRUCTION_BYTES: u64 = 2;

const STRING_IS_COMPACT: u32 = 1 << 5;
const STRING_IS_ASCII: u32 = 1 << 6;

pub fn read(code: Remote, code_type: u64, stamp: u64) -> Option<SourceCode> {
    code.word(OBJECT_TYPE).filter(|&its_type| its_type == code_type)?;
    let table = code.follow(CODE_LINES).filter(|table| table.1 == stamp)?;
    let table = table.bytes(BYTES_CONTENTS, table.word(OBJECT_LENGTH)?, MAX_CODE_BYTES)?;
    let start = code.1.checked_add(CODE_INSTRUCTIONS.into())?;
    let end = start.checked_add(code.word(OBJECT_LENGTH)?.checked_mul(INSTRUCTION_BYTES)?)?;
    let lines = lines(&table, code.half_word(CODE_FIRST_LINE)?);
    Some(SourceCode {
        function: string(code.follow(CODE_QUALIFIED_NAME)?)?,
        file: string(code.follow(CODE_FILE)?)?,
        // A frame that has not started is one before its first instruction.
        positions: start - INSTRUCTION_BYTES..=end,
        lines: lines.map(|(at, line)| (start + at * INSTRUCTION_BYTES, line)).collect(),
    })
}

/// Its characters are 1, 2 or 4 bytes wide.
fn string(object: Remote) -> Option<Name> {
    let state = object.half_word(STRING_STATE).filter(|state| state & STRING_IS_COMPACT != 0)?;
    let width = Some(state >> 2 & 7).filter(|width| width.is_power_of_two())?;
    let at = if state & STRING_IS_ASCII != 0 { STRING_ASCII_CONTENTS } else { STRING_CONTENTS };
    let length = object.word(OBJECT_LENGTH)?.checked_mul(width.into())?;
    let bytes = object.bytes(at, length, MAX_TEXT_BYTES)?;
    let characters = bytes.chunks(width as usize).map(|character| {
        let number = character.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    });
    Some(characters.collect::<String>().into())
}

/// Each entry's first instruction and its line. Only an entry's first byte has the top bit set:
/// it holds the entry's form and how many instructions it covers.
fn lines(table: &[u8], first_line: u32) -> impl Iterator<Item = (u64, Option<u32>)> {
    let (mut at, mut line) = (0, first_line);
    table.chunk_by(|_, next| next & 0x80 == 0).map(move |entry| {
        let form = entry[0] >> 3 & 15;
        line = line.wrapping_add_signed(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        });
        let first = at;
        at += u64::from(entry[0] & 7) + 1;
        (first, Some(line).filter(|&line| form != 15 && line > 0))
    })
}

/// Six bits a byte, least first, for as long as the seventh is set. The lowest bit is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rfold(0, |high, byte| high << 6 | u32::from(byte & 0x3f));
    let size = (number >> 1) as i32;
    if number & 1 == 0 { size } else { -size }
}
