//! What a process's memory is made of.

use super::Accuracy;

/// Less free memory than these is what any allocator keeps at hand.
const FRAGMENTED_BYTES: u64 = 16 << 20;
const FRAGMENTED_SHARE: f64 = 0.3;

/// One reading. The kernel's figures are exact; the others are held against them in `parts`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Memory {
    /// These three make up the RSS.
    pub anonymous_bytes: u64,
    pub file_bytes: u64,
    pub shared_bytes: u64,
    pub swapped_bytes: u64,
    /// The resident part of its threads' stacks.
    pub stack_bytes: Option<u64>,
    /// The size of a collected heap, resident or not.
    pub managed_bytes: Option<u64>,
    /// By malloc's own count: handed out, and free but not given back.
    pub allocated_bytes: Option<u64>,
    pub held_bytes: Option<u64>,
    /// About how much of those two is not resident.
    pub absent_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    InUse,
    Held,
    ManagedHeap,
    Stacks,
    /// Anonymous memory that nothing above accounts for.
    Other,
    Files,
    Shared,
}

impl Part {
    /// For JSON and metrics.
    pub fn key(self) -> &'static str {
        match self {
            Self::InUse => "in_use",
            Self::Held => "free_held",
            Self::ManagedHeap => "managed_heap",
            Self::Stacks => "stacks",
            Self::Other => "other",
            Self::Files => "files",
            Self::Shared => "shared",
        }
    }

    /// Only the kernel's own counts are exact.
    pub fn accuracy(self) -> Accuracy {
        if matches!(self, Self::Files | Self::Shared) {
            Accuracy::Exact
        } else {
            Accuracy::Estimate
        }
    }
}

impl Memory {
    pub fn rss_bytes(&self) -> u64 {
        self.anonymous_bytes.saturating_add(self.file_bytes).saturating_add(self.shared_bytes)
    }

    /// What the kernel can't drop: its anonymous memory, in RAM or in swap.
    pub fn private_bytes(&self) -> u64 {
        self.anonymous_bytes.saturating_add(self.swapped_bytes)
    }

    /// Whether the same parts are known in both, so that they can be compared.
    pub fn is_like(&self, other: &Self) -> bool {
        let known = |it: &Self| [it.managed_bytes, it.allocated_bytes].map(|it| it.is_some());
        known(self) == known(other)
    }

    /// They add up to the RSS. One that is `None` can't be told, and is within `Other`.
    ///
    /// Where the figures come to more than is resident, those most likely to count untouched pages
    /// give way.
    pub fn parts(&self) -> [(Part, Option<u64>); 7] {
        let mut rest = self.anonymous_bytes;
        let untouched = self.absent_bytes.saturating_sub(self.held_bytes.unwrap_or(0));
        let in_use = self.allocated_bytes.map(|bytes| bytes.saturating_sub(untouched));
        let held = self.held_bytes.map(|bytes| bytes.saturating_sub(self.absent_bytes));
        let claims = [self.stack_bytes, in_use, held, self.managed_bytes];
        let [stacks, in_use, held, managed] = claims.map(|bytes| {
            let bytes = bytes?.min(rest);
            rest -= bytes;
            Some(bytes)
        });
        [
            (Part::InUse, in_use),
            (Part::Held, held),
            (Part::ManagedHeap, managed),
            (Part::Stacks, stacks),
            (Part::Other, Some(rest)),
            (Part::Files, Some(self.file_bytes)),
            (Part::Shared, Some(self.shared_bytes)),
        ]
    }

    pub fn part(&self, part: Part) -> Option<u64> {
        self.parts().into_iter().find(|&(it, _)| it == part)?.1
    }

    /// Whether much of it is free, and yet resident.
    pub fn is_fragmented(&self) -> bool {
        self.part(Part::Held).is_some_and(|held| {
            held >= FRAGMENTED_BYTES
                && held as f64 >= FRAGMENTED_SHARE * self.anonymous_bytes as f64
        })
    }

    /// By how much a part has changed since an earlier reading.
    pub fn change(&self, part: Part, earlier: &Self) -> Option<f64> {
        self.is_like(earlier).then_some(self.part(part)? as f64 - earlier.part(part)? as f64)
    }

    /// The part that has grown the most since an earlier reading, and by how much.
    pub fn growing_part(&self, earlier: &Self) -> Option<(Part, f64)> {
        // A heap that grows although much of it is free grows for that, whatever is in use just now.
        let is_fragmented = self.is_fragmented() && earlier.is_fragmented();
        let change = |part| match part {
            Part::InUse if is_fragmented => None,
            Part::Held if is_fragmented => {
                Some(self.change(part, earlier)? + self.change(Part::InUse, earlier)?)
            }
            _ => self.change(part, earlier),
        };
        let changes = self.parts().map(|(part, _)| Some((part, change(part)?)));
        changes.into_iter().flatten().filter(|it| it.1 > 0.0).max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_any_reading_add_up_to_its_rss() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..10_000 {
            let [anonymous_bytes, file_bytes, shared_bytes, swapped_bytes, absent_bytes] =
                [(); 5].map(|()| random.u64(..1000));
            let [stack_bytes, managed_bytes, allocated_bytes, held_bytes] =
                [(); 4].map(|()| random.bool().then(|| random.u64(..600)));
            let memory = Memory {
                anonymous_bytes,
                file_bytes,
                shared_bytes,
                swapped_bytes,
                stack_bytes,
                managed_bytes,
                allocated_bytes,
                held_bytes,
                absent_bytes,
            };
            let parts = memory.parts().map(|(_, bytes)| bytes);
            assert_eq!(parts.iter().flatten().sum::<u64>(), memory.rss_bytes(), "{memory:?}");
            assert_eq!(memory.part(Part::Held).is_some(), held_bytes.is_some());
            assert!(memory.part(Part::InUse) <= allocated_bytes);
        }
    }
}
