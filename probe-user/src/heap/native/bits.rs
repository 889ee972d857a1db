//! A set of blocks, by their indexes.

#[derive(Default)]
pub struct Bits(Vec<u64>);

impl Bits {
    #[inline]
    pub fn has(&self, index: usize) -> bool {
        self.0.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    /// Says whether it is new.
    pub fn insert(&mut self, index: usize) -> bool {
        let is_new = !self.has(index);
        self.0.resize(self.0.len().max(index / 64 + 1), 0);
        self.0[index / 64] |= 1 << (index % 64);
        is_new
    }
}
