//! Which sizes of object a process's new memory holds, by pools spread over what it has mapped since
//! it was first read. That says how much is kept, where samples can only say by whom.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use crate::{
    runtimes::ObjectReader,
    target::{Pages, Process},
};

const SAMPLED_POOLS: u64 = 256;
/// Reading a process's list of mappings takes its lock on them.
const COUNT_HOLDS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ClassCounter {
    /// Its anonymous mappings at first.
    old: Option<Vec<Range<u64>>>,
    counted: Option<Instant>,
}

impl ClassCounter {
    /// The bytes in use by the size of their blocks, if it is time to count them again.
    pub fn count(
        &mut self,
        (process, pages): (&Process, &Pages),
        reader: &dyn ObjectReader,
        is_growing: bool,
    ) -> Option<FxHashMap<u64, f64>> {
        let pool_bytes = reader.pool_bytes()?;
        if self.counted.is_some_and(|it| !is_growing || it.elapsed() < COUNT_HOLDS) {
            return None;
        }
        self.counted = Some(Instant::now());
        let now = anonymous(&String::from_utf8_lossy(&process.proc_file("maps").ok()?));
        let new = without(&now, self.old.get_or_insert_with(|| now.clone()));
        let whole: u64 = new.iter().map(|it| it.end - it.start).sum();
        let step = (whole / SAMPLED_POOLS).max(pool_bytes);
        let (mut offset, mut classes) = (fastrand::u64(..step), FxHashMap::default());
        for range in new {
            while offset < range.end - range.start {
                let pool = (range.start + offset) / pool_bytes * pool_bytes;
                if let Some((size, blocks)) = reader.pool_at(pool, pages) {
                    *classes.entry(size).or_default() +=
                        (size * blocks) as f64 * step as f64 / pool_bytes as f64;
                }
                offset += step;
            }
            offset -= range.end - range.start;
        }
        Some(classes)
    }
}

/// Those that are private and writable, in order.
fn anonymous(maps: &str) -> Vec<Range<u64>> {
    let range = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        (fields.next()? == "rw-p" && fields.nth(2)? == "0").then_some(())?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    maps.lines().filter_map(range).collect()
}

/// `holes` are in order.
fn without(ranges: &[Range<u64>], holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut rest = Vec::new();
    for range in ranges {
        let later = &holes[holes.partition_point(|hole| hole.end <= range.start)..];
        let mut start = range.start;
        for hole in later.iter().take_while(|hole| hole.start < range.end) {
            rest.push(start..hole.start);
            start = hole.end;
        }
        rest.push(start..range.end);
    }
    rest.retain(|range| !range.is_empty());
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_new_is_every_address_that_is_mapped_now_and_was_not() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..500 {
            let [now, old] = [(); 2].map(|()| {
                let ends = Vec::from_iter((0..40).filter(|_| random.u8(..4) == 0));
                Vec::from_iter(ends.as_chunks().0.iter().map(|&[start, end]| start..end))
            });
            let has = |ranges: &[Range<u64>], at| ranges.iter().any(|it| it.contains(&at));
            let new = without(&now, &old);
            assert!((0..40).all(|at| has(&new, at) == (has(&now, at) && !has(&old, at))));
        }
    }
}
