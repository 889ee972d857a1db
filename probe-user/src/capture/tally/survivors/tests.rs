//! A model of a heap that reuses addresses at once, sampled in windows.

use super::*;
use crate::profile::SECOND_NS;

const SIZE: u64 = 64;
const TURNS_IN_A_TICK: u64 = 4000;
const TURN_NS: u64 = SECOND_NS / TURNS_IN_A_TICK;
/// Each tick has this many windows, of this many turns.
const WINDOWS: (u64, u64) = (4, 25);
const GARBAGE: u32 = 0;
const RING: u32 = 1;
const LEAK: u32 = 2;
const ALIKE: u32 = 3;

#[derive(Default)]
struct Heap {
    survivors: Survivors,
    contents: FxHashMap<u64, [u64; 8]>,
    free: Vec<u64>,
    ring: VecDeque<u64>,
    table: VecDeque<u64>,
    calls: [u64; 4],
    leaked: u64,
    now_ns: u64,
    in_window: bool,
    told: FxHashMap<u32, Live>,
}

impl Heap {
    fn allocate(&mut self, site: u32) -> u64 {
        let address = self.free.pop().unwrap_or(SIZE * (1 + self.contents.len() as u64));
        let mut words = [u64::MAX - u64::from(site); 8];
        self.now_ns += 1;
        words[1] = if site == ALIKE { words[0] } else { (1 << 50) + self.now_ns };
        self.contents.insert(address, words);
        self.calls[site as usize] += 1;
        if self.in_window {
            let (site, pool, born_ns) = (SiteId(site), Pool::Malloc, self.now_ns);
            let block =
                SampledBlock { site, pool, address, size: SIZE, born_ns, ..Default::default() };
            self.survivors.sample(block, true);
            self.survivors.glimpsed(address, &words[..6]);
        }
        address
    }

    /// It leaves the contents as they are.
    fn release(&mut self, address: Option<u64>) {
        self.free.extend(address);
        if let Some(address) = address.filter(|_| self.in_window) {
            self.survivors.freed_block(address, true);
        }
    }

    fn turn(&mut self, leaks: bool) {
        let garbage = self.allocate(GARBAGE);
        self.release(Some(garbage));
        let oldest = (self.ring.len() == 100).then(|| self.ring.pop_front()).flatten();
        self.release(oldest);
        let new = self.allocate(RING);
        self.ring.push_back(new);
        let oldest = (self.table.len() == 1000).then(|| self.table.pop_front()).flatten();
        self.release(oldest);
        let new = self.allocate(ALIKE);
        self.table.push_back(new);
        if leaks {
            self.allocate(LEAK);
            self.leaked += SIZE;
        }
    }

    /// Every rate is told wrongly, by `error`.
    fn tick(&mut self, random: &mut fastrand::Rng, leak_share: f64, error: f64) {
        for _ in 0..WINDOWS.0 {
            let (turns, mut opened_ns) = (TURNS_IN_A_TICK / WINDOWS.0, 0);
            let first = random.u64(..turns - WINDOWS.1);
            for turn in 0..turns {
                self.now_ns += TURN_NS;
                if turn == first {
                    (self.in_window, opened_ns) = (true, self.now_ns);
                } else if turn == first + WINDOWS.1 {
                    self.in_window = false;
                    self.survivors.close_window(opened_ns..self.now_ns);
                }
                self.turn(random.f64() < leak_share);
            }
        }
        for (site, calls) in (0..).zip(std::mem::take(&mut self.calls)) {
            let (site, calls) = (SiteId(site), (calls as f64 * error) as u64);
            let (bytes, accuracy) = (calls * SIZE, Accuracy::Estimate);
            let row = Allocations { site, calls, bytes, accuracy, ..Allocations::default() };
            self.survivors.allocated(&row);
        }
        let (bytes, grown_bytes) = (self.leaked + 1100 * SIZE, self.leaked);
        let is_counted = grown_bytes > 0;
        let usage = Usage {
            bytes,
            grown_bytes,
            most_grown_bytes: grown_bytes,
            is_counted,
            ..Usage::default()
        };
        let changes = self.survivors.cut(1, self.now_ns, |_, _| usage);
        self.told.extend(changes.into_iter().map(|it| (it.live.site.0, it.live)));
        let look = |block: SampledBlock| {
            let words = &self.contents[&block.address];
            (block, Look::Contents(Fingerprint::of(words, block.address, SIZE)))
        };
        let looks = Vec::from_iter(self.survivors.blocks_to_look_at().into_iter().map(look));
        self.survivors.looked(self.now_ns, 0, &looks);
    }

    fn live_bytes(&self, site: u32) -> f64 {
        self.told.get(&site).map_or(0.0, |row| row.bytes as f64)
    }
}

#[test]
fn a_leak_is_found_among_garbage_of_its_size_whatever_the_error_of_the_rates() {
    let mut random = fastrand::Rng::with_seed(16);
    for _ in 0..12 {
        let (leak_share, error) = (0.05 + 0.6 * random.f64(), 0.5 + random.f64());
        let mut heap = Heap::default();
        (0..random.u32(10..70)).for_each(|_| heap.tick(&mut random, leak_share, error));
        let share = |site| heap.live_bytes(site) / heap.leaked as f64;
        assert!((0.8..1.2).contains(&share(LEAK)), "{leak_share} {error}: {:?}", heap.told);
        assert!(share(GARBAGE) + share(RING) + share(ALIKE) < 0.15, "{:?}", heap.told);
    }
}

#[test]
fn blocks_that_are_replaced_by_their_like_are_not_taken_for_survivors() {
    let (mut random, mut heap) = (fastrand::Rng::with_seed(17), Heap::default());
    for _ in 0..40 {
        heap.tick(&mut random, 0.0, 1.0);
        let all: f64 = [GARBAGE, RING, ALIKE].map(|site| heap.live_bytes(site)).iter().sum();
        assert!(all <= 3.0 * 1100.0 * SIZE as f64, "{:?}", heap.told);
    }
    assert_eq!((heap.told[&GARBAGE].basis, heap.told[&GARBAGE].bytes), (Basis::Samples, 0));
}

#[test]
fn thinning_keeps_each_sites_bytes_and_all_blocks_of_a_rare_one() {
    let (mut random, mut blocks) = (fastrand::Rng::with_seed(18), FollowedBlocks::default());
    let mut bytes = [0.0; 3];
    for address in 0..20_000 {
        let site = if address % 1000 == 0 { 0 } else { random.u32(1..3) };
        let (size, pool, born_ns) = (random.u64(1..5000), Pool::Malloc, address);
        bytes[site as usize] += size as f64;
        let block =
            SampledBlock { site: SiteId(site), pool, address, size, born_ns, ..Default::default() };
        blocks.insert(block, false);
        blocks.thin_out(&mut random);
    }
    assert!(blocks.iter().count() <= 1024);
    assert_eq!(blocks.iter().filter(|it| it.block.site == SiteId(0)).count(), 20);
    blocks
        .iter()
        .for_each(|it| bytes[it.block.site.0 as usize] -= it.weight * it.block.size as f64);
    assert!(bytes.iter().all(|rest| rest.abs() < 1.0), "{bytes:?}");
}
