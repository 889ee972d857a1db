//! V8's compressed tables from code to source.

/// A place in a script.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    /// In UTF-16 units.
    pub offset: Option<u32>,
    /// Which inlined call it is in.
    pub inlining: Option<usize>,
}

impl Position {
    /// A flag for C++ code, 30 bits of offset and 16 of inlining, each one more than its value.
    pub fn from_bits(bits: u64) -> Self {
        let offset = (bits as u32 >> 1 & 0x3fff_ffff).checked_sub(1).filter(|_| bits & 1 == 0);
        Self { offset, inlining: usize::from((bits >> 31) as u16).checked_sub(1) }
    }
}

/// Numbers of seven bits a byte, the lowest first.
fn numbers(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
        let digits = bytes.split_off(..=last)?;
        Some(digits.iter().rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)))
    })
}

/// Each position with the offset in the code from which it holds, in the order of those.
#[derive(Default)]
pub struct Positions(Vec<(i64, Position)>);

impl Positions {
    /// `None` for a table that leads beyond the code, as one in another format would.
    pub fn decode(table: &[u8], code_bytes: u64, major_version: u32) -> Option<Self> {
        // A step in the code has a flag for statements, and from V8 14 on one for breakpoints.
        let flags = if major_version < 14 { 1 } else { 2 };
        let mut steps = numbers(table);
        // A function's entry is at -1.
        let (mut from, mut bits, mut entries) = (-1_i64, 0_u64, Vec::new());
        while let Some(step) = steps.next() {
            from = from.checked_add((step >> flags) as i64)?;
            // The sign is in the lowest bit.
            let step = steps.next()?;
            bits = bits.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
            entries.push((from, Position::from_bits(bits)));
        }
        (from <= code_bytes as i64).then_some(Self(entries))
    }

    pub fn at(&self, code_offset: u64) -> Position {
        let after = self.0.partition_point(|&(from, _)| from <= code_offset as i64);
        self.0[..after].last().map(|&(_, position)| position).unwrap_or_default()
    }
}

/// The bytecode that a byte of baseline code was made from. `table` has the length of the
/// prologue's code, and then of each bytecode's.
pub fn bytecode_offset(table: &[u8], bytecode: &[u8], sizes: &[u8], at: u64) -> Option<u64> {
    let mut lengths = numbers(table);
    let (mut end, mut offset) = (lengths.next()?, 0);
    for length in lengths {
        end = end.checked_add(length)?;
        if at < end {
            return Some(offset as u64);
        }
        // The first four opcodes are prefixes, which make operands twice or four times as wide.
        let (scale, prefix) = match *bytecode.get(offset)? {
            opcode @ 0..4 => (1 + usize::from(opcode % 2), 1),
            _ => (0, 0),
        };
        let opcode = usize::from(*bytecode.get(offset + prefix)?);
        offset += prefix + usize::from(*sizes.get(scale * sizes.len() / 3 + opcode)?);
    }
    None
}

/// The offset of each character that ends a line.
pub fn line_ends(source: &[u16]) -> Vec<u32> {
    let ends_line = |&at: &usize| match source[at] {
        0x0d => source.get(at + 1) != Some(&0x0a),
        unit => matches!(unit, 0x0a | 0x2028 | 0x2029),
    };
    (0..source.len()).filter(ends_line).map(|at| at as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_holds_up_to_the_next_and_a_table_must_fit_its_code() {
        // At the entry, offset 9; at 4 an expression at offset 109; at 7 the same in an inlined call.
        let table = [0, 40, 11, 0x90, 0x03, 6, 0x80, 0x80, 0x80, 0x80, 0x10];
        let positions = Positions::decode(&table, 8, 13).unwrap();
        let found = [3, 4, 7].map(|at| (positions.at(at).offset, positions.at(at).inlining));
        assert_eq!(found, [(Some(9), None), (Some(109), None), (Some(109), Some(0))]);
        assert!(Positions::decode(&table, 6, 13).is_none());
    }

    #[test]
    fn baseline_code_leads_to_its_bytecode_across_a_wide_one() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let bytecode = [4, 9, 0, 4, 9, 9, 4, 9];
        let at = |at| bytecode_offset(&[10, 5, 5, 5], &bytecode, &sizes, at);
        assert_eq!([14, 15, 20, 25].map(at), [Some(0), Some(2), Some(6), None]);
    }

    #[test]
    fn lines_end_as_in_javascript() {
        let source = Vec::from_iter("a\r\nb\rc\u{2028}\n".encode_utf16());
        assert_eq!(line_ends(&source), [2, 4, 6, 7]);
    }

    #[test]
    fn no_table_causes_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..2000 {
            let bytes = Vec::from_iter((0..length % 64).map(|_| random.u8(..) | random.u8(..)));
            let last = Positions::decode(&bytes, 1 << 20, 14).and_then(|it| it.0.last().copied());
            assert!(last.is_none_or(|(from, _)| from <= 1 << 20));
            let offset = bytecode_offset(&bytes, &bytes, &bytes, random.u64(..));
            assert!(offset.is_none_or(|offset| offset < 1 << 14));
        }
    }
}
