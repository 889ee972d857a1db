//! Size classes by index. They depend on the quantum, which Redis's own build lowers to 8.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantum {
    Sixteen,
    Eight,
}

impl Quantum {
    /// Steps of a quantum, and then four classes to each doubling.
    pub fn class_bytes(self, index: u64) -> u64 {
        let (first_doubling, steps) = match self {
            Self::Sixteen if index == 0 => return 8,
            Self::Sixteen if index < 5 => return 16 * index,
            Self::Eight if index < 4 => return 8 * (index + 1),
            Self::Sixteen => (64, index - 5),
            Self::Eight => (32, index - 4),
        };
        let base: u64 = first_doubling << (steps / 4).min(48);
        base + base / 4 * (steps % 4 + 1)
    }
}

/// A slab is the fewest pages that its regions fill without a rest.
pub fn slab_bytes(class_bytes: u64, page_bytes: u64) -> u64 {
    (class_bytes >> class_bytes.trailing_zeros().min(page_bytes.ilog2())) * page_bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_those_of_the_manual() {
        let first = |quantum: Quantum| Vec::from_iter((0..11).map(|it| quantum.class_bytes(it)));
        assert_eq!(first(Quantum::Sixteen), [8, 16, 32, 48, 64, 80, 96, 112, 128, 160, 192]);
        assert_eq!(first(Quantum::Eight), [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112]);
        assert_eq!(Quantum::Sixteen.class_bytes(36), 16 << 10);
        assert_eq!([8, 48, 8192, 14336].map(|it| slab_bytes(it, 4096)), [4096, 12288, 8192, 28672]);
    }
}
