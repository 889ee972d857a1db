//! Tells when a heap has grown by so much that it must be said if no site accounts for that.

use crate::profile::{SECOND_NS, Unseen};

pub const OTHER_COLLECTOR: &str = "Objects are followed only under G1, Parallel, Serial and CMS. \
    Run a copy with -XX:+UseG1GC, or use jmap -histo.";
pub const NO_SURVIVOR: &str = "No sampled object was followed through a collection and survived. \
    Watch for longer, or see what holds the heap with `gcprobe heap`.";
pub const AMID_GARBAGE: &str = "Far more objects grow old and then die than are kept. Watch for \
    longer, or see what holds the heap with `gcprobe heap`.";

const LEAST_BYTES: u64 = 16 << 20;
const LEAST_NS: u64 = 7 * SECOND_NS;
/// A concurrent collector leaves whatever was made during its cycle, so single levels waver.
const COMPARED: usize = 3;

#[derive(Default)]
pub struct UnexplainedGrowth {
    began_ns: Option<u64>,
    /// Of what collections leave, and of what is reachable: the first levels, and then the latest.
    levels: [Vec<u64>; 2],
}

pub fn unseen(why: &str) -> Unseen {
    Unseen::new("the sites whose objects fill its growing heap", why)
}

impl UnexplainedGrowth {
    /// Says whether it has grown, by what is reachable if that is known.
    pub fn observe(&mut self, now: [Option<u64>; 2], now_ns: u64) -> bool {
        for (levels, now) in self.levels.iter_mut().zip(now) {
            if let Some(bytes) = now.filter(|bytes| levels.last() != Some(bytes)) {
                if levels.len() == 2 * COMPARED {
                    levels.remove(COMPARED);
                }
                levels.push(bytes);
            }
        }
        let levels = &self.levels[usize::from(now[1].is_some())];
        let (first, latest) = levels.split_at(levels.len() / 2);
        let rise = latest.iter().min().zip(first.iter().max()).map(|(&a, &b)| a.saturating_sub(b));
        let length_ns = now_ns.saturating_sub(*self.began_ns.get_or_insert(now_ns));
        first.len() >= 2 && rise >= Some(LEAST_BYTES) && length_ns >= LEAST_NS
    }
}
