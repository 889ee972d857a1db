//! The three forms that a code object's table of lines has had.

/// Each line with the index of the instruction from which it holds.
pub type Lines = Vec<(u64, Option<u32>)>;

/// Pairs of bytes: how far the next line's code is, and how much higher its number.
pub fn of_3_9(table: &[u8], first_line: u32) -> Lines {
    let (mut at, mut line) = (0, first_line);
    let later = table.as_chunks().0.iter().map(|&[bytes, lines]| {
        at += u64::from(bytes);
        line = line.wrapping_add_signed(lines.cast_signed().into());
        (at.div_ceil(2), Some(line))
    });
    [(0, Some(first_line))].into_iter().chain(later).collect()
}

/// Pairs of bytes: the length of some code, and how much higher its line is than the one before.
pub fn of_3_10(table: &[u8], first_line: u32) -> Lines {
    let (mut at, mut line) = (0, first_line);
    let entries = table.as_chunks().0.iter().filter_map(|&[bytes, lines]| {
        let lines = Some(lines.cast_signed()).filter(|&lines| lines != i8::MIN);
        line = line.wrapping_add_signed(lines.unwrap_or(0).into());
        let first = at / 2;
        at += u64::from(bytes);
        (bytes > 0).then_some((first, lines.map(|_| line)))
    });
    entries.collect()
}

/// Only an entry's first byte has the top bit set: it holds the entry's form and how many
/// instructions it covers.
pub fn since_3_11(table: &[u8], first_line: u32) -> Lines {
    let (mut at, mut line) = (0, first_line);
    let entries = table.chunk_by(|_, next| next & 0x80 == 0).map(|entry| {
        let form = entry[0] >> 3 & 15;
        line = line.wrapping_add_signed(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        });
        let first = at;
        at += u64::from(entry[0] & 7) + 1;
        (first, Some(line).filter(|&line| form != 15 && line > 0))
    });
    entries.collect()
}

/// Six bits a byte, least first, for as long as the seventh is set. The lowest bit is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rfold(0, |high, byte| high << 6 | u32::from(byte & 0x3f));
    let size = (number >> 1) as i32;
    if number & 1 == 0 { size } else { -size }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leap_that_takes_two_entries_and_a_step_back_are_followed() {
        let back = (-3i8).cast_unsigned();
        let lines = [(0, 10), (2, 137), (2, 140), (5, 137)].map(|(at, line)| (at, Some(line)));
        assert_eq!(of_3_9(&[4, 127, 0, 3, 6, back], 10), lines);
        let lines = [(0, Some(10)), (2, Some(140)), (5, None), (6, Some(137))];
        assert_eq!(of_3_10(&[4, 0, 0, 127, 6, 3, 2, 128, 2, back], 10), lines);
    }
}
