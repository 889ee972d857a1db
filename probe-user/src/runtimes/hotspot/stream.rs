//! HotSpot's compressed streams, which hold line numbers and inlined scopes.

pub struct Stream<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// From JDK 20 on no number has a zero byte, and each byte is one more than its value.
    excluded: u32,
}

/// A byte from this one up is followed by another.
const CONTINUES: u32 = 192;
const MAX_NUMBER_BYTES: u32 = 5;

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], version: u64) -> Self {
        Self { bytes: bytes.iter(), excluded: (version >= 20).into() }
    }

    pub fn number(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for index in 0..MAX_NUMBER_BYTES {
            let byte = u32::from(*self.bytes.next()?);
            sum = sum.wrapping_add(byte.checked_sub(self.excluded)? << (6 * index));
            if byte < CONTINUES {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        self.number().map(|folded| (folded >> 1) as i32 ^ -((folded & 1) as i32))
    }

    /// A line number table: where in the bytecode each line starts, in no particular order.
    pub fn lines(mut self) -> Vec<(u32, u32)> {
        let (mut index, mut line) = (0_u32, 0_u32);
        let entries = std::iter::from_fn(|| {
            let steps = match *self.bytes.next()? {
                0 => return None,
                0xff => (self.signed()?, self.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            (index, line) = (index.wrapping_add_signed(steps.0), line.wrapping_add_signed(steps.1));
            Some((index, line))
        });
        entries.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Stream;

    #[test]
    fn both_encodings_give_the_same_lines() {
        let lines = [(0, 150), (4, 151), (9, 148)];
        assert_eq!(Stream::new(&[0xff, 0, 236, 1, 0x21, 0xff, 10, 5, 0, 9], 17).lines(), lines);
        assert_eq!(Stream::new(&[0xff, 1, 237, 2, 0x21, 0xff, 11, 6, 0, 9], 21).lines(), lines);
    }

    #[test]
    fn a_cut_table_gives_what_it_has() {
        assert_eq!(Stream::new(&[0x03, 0xff, 200], 17).lines(), [(0, 3)]);
    }
}
