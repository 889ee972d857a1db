//! Totals from the extents. A large heap is read a part at a time, and the rest is remembered.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    extents::{Extent, ExtentMap, Usage},
    tree::WINDOW_BYTES,
};
use crate::{
    heap::{memory::Memory, regions::Ranges, totals::Totals},
    profile::Accuracy,
};

/// Windows that have never been read may take this many times the limit: without them there is no total.
const TIME_FOR_NEW: u32 = 10;

pub struct Sums {
    map: ExtentMap,
    by_window: BTreeMap<u64, Sum>,
    readings: u64,
}

#[derive(Default)]
struct Sum {
    used_bytes: u64,
    free_bytes: u64,
    /// Of the last extent that starts in the window; 0 if none does.
    end: u64,
    is_broken: bool,
    /// The number of the reading that it is from.
    reading: u64,
}

impl Sums {
    pub fn new(map: ExtentMap) -> Self {
        Self { map, by_window: BTreeMap::new(), readings: 0 }
    }

    pub fn update(
        &mut self,
        memory: &mut Memory,
        writable: &Ranges,
        time_limit: Duration,
    ) -> Option<Totals> {
        self.readings += 1;
        let mut windows = self.map.windows(memory, writable);
        self.by_window.retain(|window, _| windows.binary_search(window).is_ok());
        windows.sort_by_cached_key(|window| self.by_window.get(window).map(|sum| sum.reading));
        let started = Instant::now();
        for &window in &windows {
            let factor = if self.by_window.contains_key(&window) { 1 } else { TIME_FOR_NEW };
            if started.elapsed() > time_limit * factor {
                break;
            }
            let mut sum = Sum { reading: self.readings, ..Sum::default() };
            self.map.extents(memory, writable, window).into_iter().for_each(|it| sum.add(it));
            self.by_window.insert(window, sum);
        }
        let sums = || self.by_window.values();
        let is_exact = sums().all(|sum| sum.reading == self.readings && !sum.is_broken);
        let spans = self.by_window.iter().filter(|(_, sum)| sum.end != 0);
        let ranges = spans.map(|(&window, sum)| window..sum.end.next_multiple_of(WINDOW_BYTES));
        (self.by_window.len() == windows.len()).then(|| Totals {
            used_bytes: sums().fold(0, |bytes, sum| sum.used_bytes.saturating_add(bytes)),
            free_bytes: sums().fold(0, |bytes, sum| sum.free_bytes.saturating_add(bytes)),
            accuracy: if is_exact { Accuracy::Exact } else { Accuracy::Estimate },
            ranges: Ranges::from_iter(ranges).to_vec(),
        })
    }
}

impl Sum {
    fn add(&mut self, Extent { pages, usage }: Extent) {
        let bytes = pages.end - pages.start;
        self.end = pages.end;
        match usage {
            Usage::Slab(slab) => {
                let used_bytes = slab.used_regions().count() as u64 * slab.class_bytes;
                self.used_bytes += used_bytes;
                self.free_bytes += bytes - used_bytes;
            }
            Usage::Large(block) => self.used_bytes += block.end - block.start,
            Usage::Cached => self.free_bytes += bytes,
            Usage::Retained => {}
            Usage::Broken => self.is_broken = true,
        }
    }
}
