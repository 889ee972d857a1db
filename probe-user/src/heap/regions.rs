//! The memory that a process can write to and has to itself.

use std::{io, ops::Range};

use super::memory::Memory;
use crate::target::{Ceiling, Process};

/// Ranges of addresses, in order, with those that touch joined.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ranges(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<T: IntoIterator<Item = Range<u64>>>(ranges: T) -> Self {
        let mut ranges = Vec::from_iter(ranges.into_iter().filter(|range| !range.is_empty()));
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }
}

impl std::ops::Deref for Ranges {
    type Target = [Range<u64>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Ranges {
    pub fn around(&self, address: u64) -> Option<&Range<u64>> {
        self.get(self.partition_point(|it| it.end <= address)).filter(|it| it.start <= address)
    }

    /// Whether all of these bytes are in it.
    pub fn holds(&self, start: u64, bytes: u64) -> bool {
        self.around(start).is_some_and(|range| bytes <= range.end - start)
    }

    /// The parts of a range that are not in it.
    pub fn gaps_in(&self, Range { mut start, end }: Range<u64>) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        let first = self.partition_point(|it| it.end <= start);
        for range in self[first..].iter().take_while(|it| it.start < end) {
            gaps.push(start..range.start);
            start = range.end;
        }
        gaps.push(start..end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// The places for a region that is aligned to its size.
    pub fn aligned(&self, bytes: u64) -> Aligned<'_> {
        Aligned { ranges: self, bytes, next: 0 }
    }

    pub fn without(&self, other: &Self) -> Self {
        self.iter().flat_map(|range| other.gaps_in(range.clone())).collect()
    }
}

pub struct Aligned<'a> {
    ranges: &'a [Range<u64>],
    bytes: u64,
    next: u64,
}

impl Aligned<'_> {
    /// The next one whose first page is resident.
    pub fn next_resident(&mut self, memory: &mut Memory) -> Option<u64> {
        loop {
            let range = self.ranges.first()?;
            let from = self.next.max(range.start).next_multiple_of(self.bytes);
            match memory.next_resident(from..range.end).filter(|it| range.end - it >= self.bytes) {
                None => self.ranges = &self.ranges[1..],
                Some(start) => {
                    self.next = start + 1;
                    if start.is_multiple_of(self.bytes) {
                        return Some(start);
                    }
                }
            }
        }
    }
}

/// Its private, writable mappings, each by itself.
pub fn writable_mappings(process: &Process) -> io::Result<Vec<Range<u64>>> {
    let maps = Ceiling::new().during(|| process.proc_file("maps"))?;
    Ok(String::from_utf8_lossy(&maps).lines().filter_map(writable).collect())
}

/// The same, joined.
pub fn writable_memory(process: &Process) -> io::Result<Ranges> {
    writable_mappings(process).map(Ranges::from_iter)
}

fn writable(line: &str) -> Option<Range<u64>> {
    let mut fields = line.split_ascii_whitespace();
    let ((start, end), rights) = (fields.next()?.split_once('-')?, fields.next()?);
    // To read a device's memory may be to act on it.
    let is_device = fields.nth(3).is_some_and(|it| it.starts_with("/dev/") && it != "/dev/zero");
    let hex = |text| u64::from_str_radix(text, 16).ok();
    (rights.starts_with("rw") && rights.ends_with('p') && !is_device)
        .then_some(hex(start)?..hex(end)?)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::heap::model::seeded;

    #[test]
    fn only_private_writable_memory_is_taken() {
        let line = |rights, path| writable(&format!("1000-3000 {rights} 00000000 00:00 0  {path}"));
        assert_eq!(line("rw-p", ""), Some(0x1000..0x3000));
        assert_eq!(line("rwxp", "/dev/zero (deleted)"), Some(0x1000..0x3000));
        assert_eq!(
            [line("r--p", ""), line("rw-s", ""), line("rw-p", "/dev/fb0")],
            [None, None, None]
        );
    }

    proptest! {
        #![proptest_config(seeded(256))]
        #[test]
        fn a_difference_has_the_addresses_of_one_and_not_the_other(
            one in vec((0..60_u64, 0..9_u64), 0..8),
            other in vec((0..60_u64, 0..9_u64), 0..8),
        ) {
            let ranges = |all: &[(u64, u64)]| Ranges::from_iter(all.iter().map(|&(at, n)| at..at + n));
            let has = |all: &[(u64, u64)], it| all.iter().any(|&(at, n)| (at..at + n).contains(&it));
            let rest = ranges(&one).without(&ranges(&other));
            for address in 0..70 {
                prop_assert_eq!(rest.holds(address, 1), has(&one, address) && !has(&other, address));
            }
        }
    }
}
