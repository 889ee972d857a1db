//! The lists of free chunks, and the totals that `mallinfo2` makes of them.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use super::{
    ALIGNMENT, FLAGS, Malloc, PAYLOAD, PREV_INUSE, SIZE, SMALLEST_CHUNK,
    arenas::{Arena, BINS, Layout},
    revealed,
};
use crate::{
    heap::{
        memory::{Memory, PAGE},
        regions::Ranges,
        totals::Totals,
    },
    profile::Accuracy,
};

/// Where the lists are too long to follow, free chunks below this size are sampled.
const SAMPLED_BELOW: u64 = 16 << 10;
const SAMPLED_PAGES: u64 = 256;

/// Follows each fastbin while its chunks have its size and `visit` wants more, and says whether
/// all were followed to their end.
pub fn follow_fastbins(
    memory: &mut Memory,
    layout: Layout,
    arena: u64,
    mut visit: impl FnMut(u64, u64) -> bool,
) -> bool {
    let mut is_whole = true;
    for index in 0..layout.fastbins {
        let size = SMALLEST_CHUNK + index * ALIGNMENT;
        let mut links = [memory.word(arena + layout.top - 8 * (layout.fastbins - index)); 2];
        while !links.contains(&0) {
            let fits = |chunk: &u64| {
                chunk.is_multiple_of(ALIGNMENT) && memory.word(chunk + SIZE) & !FLAGS == size
            };
            let Some(chunk) = links.into_iter().find(fits).filter(|&it| visit(it, size)) else {
                is_whole = false;
                break;
            };
            links = revealed(chunk + PAYLOAD, memory.word(chunk + PAYLOAD));
        }
    }
    is_whole
}

/// The same for a doubly linked bin. A loop can't pass for it, since each chunk must link back.
fn follow_bin(memory: &mut Memory, bin: u64, mut visit: impl FnMut(u64) -> bool) -> bool {
    let (mut previous, mut chunk) = (bin, memory.word(bin + PAYLOAD));
    while chunk != bin {
        let [size, next, back] = memory.words(chunk.wrapping_add(SIZE));
        if back != previous || !visit(size & !FLAGS) {
            return false;
        }
        (previous, chunk) = (chunk, next);
    }
    true
}

pub fn totals(malloc: &Malloc, memory: &mut Memory, time_limit: Duration) -> Option<Totals> {
    let arenas = malloc.arenas(memory)?;
    let system_mem = arenas.iter().map(|arena| arena.system_mem).sum::<u64>();
    let (started, mut chunks) = (Instant::now(), 0_u64);
    let (mut small, mut large) =
        (0, arenas.iter().map(|it| it.top.end - it.top.start).sum::<u64>());
    let mut is_late = false;
    let mut count = |size: u64| {
        chunks += 1;
        is_late |= chunks % 64 == 0 && started.elapsed() > time_limit;
        let fits = size <= system_mem.saturating_sub(small + large) && !is_late;
        if fits {
            *(if size < SAMPLED_BELOW { &mut small } else { &mut large }) += size;
        }
        fits
    };
    let mut is_exact = arenas.iter().all(|arena| arena.is_whole);
    // The largest come first, since the samples do not stand in for them.
    for index in (0..BINS).rev() {
        for Arena { address, .. } in &arenas {
            is_exact &= follow_bin(memory, address + malloc.layout.bin(index), &mut count);
        }
    }
    for arena in &arenas {
        is_exact &= follow_fastbins(memory, malloc.layout, arena.address, |_, size| count(size));
    }
    let ranges = Ranges::from_iter(arenas.into_iter().flat_map(|arena| arena.heaps));
    if is_late {
        small = small.max(sampled_free_bytes(memory, &ranges));
    }
    let free_bytes = (small + large).min(system_mem);
    Some(Totals {
        used_bytes: system_mem - free_bytes + malloc.mmapped_bytes(memory),
        free_bytes,
        accuracy: if is_exact { Accuracy::Exact } else { Accuracy::Estimate },
        ranges: ranges.to_vec(),
    })
}

/// The small free chunks that start in one page of each stride, scaled up. The pages stay the same
/// while the stride does, so that the error does not pass for growth.
fn sampled_free_bytes(memory: &mut Memory, heaps: &[Range<u64>]) -> u64 {
    let pages = heaps.iter().map(|heap| (heap.end - heap.start) / PAGE).sum::<u64>();
    let stride = pages.div_ceil(SAMPLED_PAGES).next_power_of_two();
    let mut bytes = 0;
    for heap in heaps {
        for step in heap.start / PAGE / stride..=heap.end / PAGE / stride {
            let page = (step * stride + fastrand::Rng::with_seed(step).u64(..stride)) * PAGE;
            for chunk in
                (page.max(heap.start)..heap.end.min(page + PAGE)).step_by(ALIGNMENT as usize)
            {
                let size = memory.word(chunk + SIZE) & !FLAGS;
                if (SMALLEST_CHUNK..SAMPLED_BELOW).contains(&size) && is_binned(memory, chunk, size)
                {
                    bytes += size;
                }
            }
        }
    }
    bytes.saturating_mul(stride)
}

/// The chunk after a free one repeats its size, and says that it is free.
fn is_binned(memory: &mut Memory, chunk: u64, size: u64) -> bool {
    let [size_before, next_size] = memory.words(chunk + size);
    size_before == size && next_size & PREV_INUSE == 0 && next_size >= SMALLEST_CHUNK
}
