//! What is known of one block, in two bytes.

/// A place in the tree of [`Paths`](super::paths::Paths).
pub type NodeId = u16;
pub const MAX_NODES: usize = (1 << 14) - 2;
pub const FINGERPRINT_MASK: u16 = (1 << 13) - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Free,
    Unseen,
    /// Reached from this node, and still to be read.
    Pending {
        from: NodeId,
        is_counted: bool,
    },
    Held(NodeId),
    /// Counted, and not reached by the first look. `is_in_use` is as of the second.
    Suspect {
        fingerprint: u16,
        is_in_use: bool,
    },
}

impl Mark {
    #[inline]
    pub fn pack(self) -> u16 {
        match self {
            Self::Free => 0,
            Self::Unseen => 1,
            Self::Held(node) => node + 2,
            Self::Pending { from, is_counted } => (1 + u16::from(is_counted)) << 14 | from,
            Self::Suspect { fingerprint, is_in_use } => {
                3 << 14 | u16::from(is_in_use) << 13 | fingerprint
            }
        }
    }

    #[inline]
    pub fn unpack(bits: u16) -> Self {
        match (bits >> 14, bits & ((1 << 14) - 1)) {
            (0, 0) => Self::Free,
            (0, 1) => Self::Unseen,
            (0, node) => Self::Held(node - 2),
            (3, rest) => {
                Self::Suspect { fingerprint: rest & FINGERPRINT_MASK, is_in_use: rest >> 13 == 1 }
            }
            (state, from) => Self::Pending { from, is_counted: state == 2 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Mark;

    #[test]
    fn no_two_marks_share_their_bits() {
        assert!((0..=u16::MAX).all(|bits| Mark::unpack(bits).pack() == bits));
    }
}
