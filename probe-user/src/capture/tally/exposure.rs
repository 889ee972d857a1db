//! τ: how much of a thread's own time a window stands for.

use rustc_hash::FxHashMap;

use crate::capture::warden::{IDLE_SHARE, ProbeKind, Window};

/// How far a trap's real cost may be from its calibration, as a share of it. Less own time than
/// this between calls can't be told from none.
const TRAP_DOUBT: f64 = 0.5;
/// An interpreter makes most of its small objects right after one another, so far more of the time
/// between two of them can be put down to a trap that has found the caches cold.
const COPY_TRAP_DOUBT: f64 = 1.5;
/// No counter or CPU sample stands in where those are too dense to time, so they are taken to be
/// this far apart. Tight loops have them from 30 to 650 ns apart.
const DENSE_OBJECT_NS: f64 = 150.0;
/// A longer gap between hits may be the thread asleep.
const LULL_NS: u64 = 100_000;
/// The warden may have a thread's core for this long as it opens a window, and again as it closes it.
const LONGEST_HANDOVER_NS: f64 = 300_000.0;
/// Fewer calls than this in a row are no sign that more follow.
const FEWEST_DENSE_HITS: usize = 16;
/// A gap of so many traps beyond its own is clearly the program's work, once there are this many.
const CLEAR_GAP_TRAPS: f64 = 2.0;
const FEWEST_CLEAR_GAPS: usize = 4;

/// Any trap of one thread, whether or not it was a call that counts.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub tid: u32,
    pub at_ns: u64,
    /// How long the kernel program ran, by its own clock.
    pub run_ns: u32,
    /// What the trap around it costs, as calibrated.
    pub trap_ns: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Exposure {
    pub own_ns: f64,
    /// From then on its calls were too close together to time, so the true rate may be far higher.
    pub dense_from_ns: Option<u64>,
}

/// What these hits cost their thread.
pub fn cost_ns<'a>(hits: impl IntoIterator<Item = &'a Hit>) -> f64 {
    hits.into_iter().map(|hit| f64::from(hit.run_ns) + f64::from(hit.trap_ns)).sum()
}

/// By thread. `hits` are those in the window, in order.
pub fn exposures(window: &Window, hits: &[Hit]) -> FxHashMap<u32, Exposure> {
    let mut threads = FxHashMap::<u32, Vec<Hit>>::default();
    hits.iter().for_each(|hit| threads.entry(hit.tid).or_default().push(*hit));
    // A window that waited for a burst and then ran out of budget would have stayed open to its
    // limit, but for the burst. Windows that open inside a burst stand for the rest of it.
    let length_ns = window.closed_ns - window.opened_ns;
    let few = hits.len() / 8;
    let has_waited = hits.get(few).is_some_and(|hit| hit.at_ns - window.opened_ns > length_ns / 4);
    let exposure = |hits: &[Hit]| {
        let dense_from_ns = dense_from_ns(window, hits);
        // A dense burst in an idle process is over in microseconds. A window opens inside one only
        // because the burst began while the probes went in, and was slowed by them.
        let is_crowded = dense_from_ns.is_some() || cost_ns(hits) > length_ns as f64 / 2.0;
        let was_caught = is_crowded && window.busy_share < IDLE_SHARE;
        let is_in_burst = was_caught || (has_waited && hits.len() > few);
        let span_ns = match is_in_burst {
            true => length_ns.max(window.limit_ns) as f64,
            false => length_ns as f64 - handovers_ns(window, hits),
        };
        let (doubt, least_ns) = match window.kind {
            ProbeKind::Copies => (COPY_TRAP_DOUBT, DENSE_OBJECT_NS * hits.len() as f64),
            ProbeKind::Calls | ProbeKind::Blocks | ProbeKind::Collections => {
                (TRAP_DOUBT, work_ns(hits).unwrap_or(f64::MAX).min(TRAP_DOUBT * traps_ns(hits)))
            }
        };
        let probed_ns = cost_ns(hits) + trap_error(hits, doubt) * traps_ns(hits);
        let own_ns = span_ns - probed_ns + made_up_ns(window, hits);
        Exposure { own_ns: own_ns.max(least_ns), dense_from_ns }
    };
    threads.into_iter().map(|(tid, hits)| (tid, exposure(&hits))).collect()
}

/// By how much a busy thread's first and last gap exceed its usual one, unless they are true lulls.
fn handovers_ns(window: &Window, hits: &[Hit]) -> f64 {
    let [first, .., last] = hits else { return 0.0 };
    if hits.len() < FEWEST_DENSE_HITS || window.busy_share < 0.5 {
        return 0.0;
    }
    let usual_ns = (last.at_ns - first.at_ns) as f64 / (hits.len() - 1) as f64;
    let edges_ns = [first.at_ns - window.opened_ns, window.closed_ns - last.at_ns];
    let excesses_ns = edges_ns.into_iter().map(|edge_ns| edge_ns as f64 - usual_ns);
    excesses_ns.filter(|ns| (0.0..LONGEST_HANDOVER_NS).contains(ns)).sum()
}

fn traps_ns(hits: &[Hit]) -> f64 {
    hits.iter().map(|hit| f64::from(hit.trap_ns.max(1))).sum()
}

/// How much more a trap costs now than as calibrated, as a share of that. Most programs make some
/// calls back to back, and the time between those is all trap.
fn trap_error(hits: &[Hit], doubt: f64) -> f64 {
    let error = |[hit, next]: &[Hit; 2]| {
        ((next.at_ns - hit.at_ns) as f64 - cost_ns([hit])) / f64::from(hit.trap_ns.max(1))
    };
    let mut errors = Vec::from_iter(hits.array_windows().map(error).filter(|&it| it < doubt));
    errors.sort_unstable_by(f64::total_cmp);
    errors.get(errors.len() / 2).filter(|_| errors.len() > hits.len() / 4).copied().unwrap_or(0.0)
}

/// A process with time to spare may keep to a timetable, and sleep less for what the probes took.
/// Or it may not, so this takes the middle.
fn made_up_ns(window: &Window, hits: &[Hit]) -> f64 {
    let gaps = hits.array_windows().map(|[hit, next]| next.at_ns - hit.at_ns);
    let lulls_ns: u64 = gaps.filter(|&gap_ns| gap_ns > LULL_NS).sum();
    cost_ns(hits).min(lulls_ns as f64) * (0.5 - window.busy_share).max(0.0)
}

/// The start of the later half of the hits, if they came back to back until the window closed.
fn dense_from_ns(window: &Window, hits: &[Hit]) -> Option<u64> {
    let later = &hits[hits.len() / 2..];
    let own_ns = (window.closed_ns - later[0].at_ns) as f64 - cost_ns(later);
    let is_dense = hits.len() >= FEWEST_DENSE_HITS && own_ns < traps_ns(later);
    (is_dense && work_ns(later).is_none()).then_some(later[0].at_ns)
}

/// The time in gaps that no doubt about a trap explains, if they recur. The program then works
/// between its runs of calls, and that times them however dense each run is.
fn work_ns(hits: &[Hit]) -> Option<f64> {
    let excess_ns = |[hit, next]: &[Hit; 2]| {
        let excess_ns = (next.at_ns - hit.at_ns) as f64 - cost_ns([hit]);
        (excess_ns > CLEAR_GAP_TRAPS * f64::from(hit.trap_ns)).then_some(excess_ns)
    };
    let mut gaps_ns = Vec::from_iter(hits.array_windows().filter_map(excess_ns));
    gaps_ns.sort_unstable_by(f64::total_cmp);
    let recur = gaps_ns.len() >= (hits.len() / FEWEST_DENSE_HITS).max(FEWEST_CLEAR_GAPS);
    recur.then(|| gaps_ns[gaps_ns.len() / 2] * gaps_ns.len() as f64)
}
