//! Reads a code object: its name, its file and its lines.

use gcprobe_ebpf::{FrameLayout, SourceFrame};

use super::{
    layout::{Layout, Version},
    lines,
};
use crate::runtimes::{
    SourceCode,
    interpreter::{MAX_CODE_BYTES, Remote},
};

const INSTRUCTION_BYTES: u64 = 2;
/// One for each thread that has run the code.
const MAX_COPIES: u64 = 1 << 16;

pub fn read(code: Remote, frame: SourceFrame, layout: &Layout) -> Option<SourceCode> {
    let Layout { code: fields, objects, version, .. } = *layout;
    match &*objects.type_name(code.follow(objects.class)?)? {
        "code" => {}
        // The frame with which C enters the interpreter.
        "NoneType" => {
            let (function, file) = Default::default();
            return Some(SourceCode { function, file, positions: 0..=u64::MAX, lines: Vec::new() });
        }
        _ => return None,
    }
    let table = code.follow(fields.lines).filter(|table| table.1 == frame.stamp)?;
    let table = table.bytes(objects.bytes_contents, table.word(objects.length)?, MAX_CODE_BYTES)?;
    let first_line = code.half_word(fields.first_line)?;
    let (positions, lines) = if version < Version(3, 11) {
        // A frame of 3.9 counts in bytes, and one of 3.10 in instructions.
        let (lines, step) = match version {
            Version(3, 9) => (lines::of_3_9(&table, first_line), INSTRUCTION_BYTES),
            _ => (lines::of_3_10(&table, first_line), 1),
        };
        (0..=MAX_CODE_BYTES, place(lines, FrameLayout::INDEX_BIAS.into(), step))
    } else {
        let bytes = code.word(objects.length)?.checked_mul(INSTRUCTION_BYTES)?;
        let start = instructions(code, frame.position, bytes, layout)?;
        // A frame that has not started may be one before its first instruction.
        let positions = start.checked_sub(INSTRUCTION_BYTES)?..=start.checked_add(bytes)?;
        (positions, place(lines::since_3_11(&table, first_line), start, INSTRUCTION_BYTES))
    };
    let text = |field| objects.string(code.follow(field)?);
    Some(SourceCode { function: text(fields.name)?, file: text(fields.file)?, positions, lines })
}

fn place(lines: lines::Lines, start: u64, step: u64) -> lines::Lines {
    lines.into_iter().map(|(index, line)| (start.saturating_add(index * step), line)).collect()
}

/// The start of the bytecode, or of the copy of it that has the position.
fn instructions(code: Remote, position: u64, bytes: u64, layout: &Layout) -> Option<u64> {
    let copy = || {
        let array = code.follow(Some(layout.code.copies).filter(|&at| at != 0)?)?;
        let starts = array.bytes(8, array.word(0)?.checked_mul(8)?, 8 * MAX_COPIES)?;
        let mut starts = starts.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        starts.find(|&start| position.wrapping_sub(start) < bytes)
    };
    copy().or(code.1.checked_add(layout.code.instructions.into()))
}
