//! Puts pauses together from their markers.

use rustc_hash::FxHashMap;

use crate::{
    profile::{Collection, Phase, RuntimeId, StackId, Thread},
    runtimes::{Counts, Detail, Signal},
};

/// A marker's hit.
pub struct Marked {
    pub runtime: RuntimeId,
    pub thread: Thread,
    pub is_per_thread: bool,
    pub in_window: bool,
    pub at_ns: u64,
    pub signal: Signal,
    pub detail: Detail,
    pub trigger: Option<StackId>,
}

#[derive(Default)]
pub struct OpenPauses {
    /// By runtime, and by thread where each has its own.
    open: FxHashMap<(RuntimeId, u32), Pause>,
    allocated: FxHashMap<RuntimeId, u64>,
    requests: FxHashMap<RuntimeId, StackId>,
}

/// With a depth of 0 it has only been announced.
#[derive(Default)]
struct Pause {
    depth: u32,
    in_window: bool,
    detail: Detail,
    collection: Collection,
    open_phases: Vec<(&'static str, u64)>,
}

impl OpenPauses {
    /// Gives the collection that the marker ends. Its `start_ns` is on the kernel's clock.
    pub fn mark(&mut self, marked: Marked) -> Option<Collection> {
        let Marked { runtime, thread, at_ns, signal, .. } = marked;
        let key = (runtime, if marked.is_per_thread { thread.tid } else { 0 });
        let counts = |detail: &Detail| detail.counts > Some(Counts::Nothing);
        let pause = match signal {
            Signal::Next if counts(&marked.detail) => self.open.entry(key).or_default(),
            Signal::Request => {
                self.requests.extend(marked.trigger.map(|stack| (runtime, stack)));
                return None;
            }
            Signal::Begin(_) | Signal::Before => self.open.entry(key).or_default(),
            _ => self.open.get_mut(&key).filter(|pause| pause.depth > 0)?,
        };
        if signal == Signal::Before && (pause.depth > 0 || pause.collection.trigger.is_some()) {
            return None;
        }
        if marked.detail.counts == Some(Counts::Collection) && pause.collection.trigger.is_none() {
            pause.collection.trigger = self.requests.remove(&runtime);
        }
        if signal == Signal::Next
            && pause.depth > 0
            && counts(&marked.detail)
            && counts(&pause.detail)
        {
            let (depth, in_window, trigger) =
                (pause.depth, pause.in_window, pause.collection.trigger);
            let collection =
                Collection { start_ns: at_ns, thread, trigger, ..Collection::default() };
            let ended = self.end(key, at_ns);
            let next =
                Pause { depth, in_window, detail: marked.detail, collection, ..Pause::default() };
            self.open.insert(key, next);
            return ended;
        }
        if signal == Signal::Next && counts(&marked.detail) {
            // Until now the stop held no collection, and the runtime's own log does not count it.
            pause.collection.start_ns = at_ns;
        }
        pause.in_window |= marked.in_window;
        pause.detail.update(marked.detail);
        pause.collection.trigger = pause.collection.trigger.or(marked.trigger);
        match signal {
            Signal::Begin(Some(name)) => pause.begin_phase(name, at_ns),
            Signal::End(Some(name)) | Signal::PhaseEnd(name) => pause.end_phase(name, at_ns),
            _ => {}
        }
        match signal {
            Signal::Begin(_) if pause.depth == 0 => {
                (pause.collection.start_ns, pause.collection.thread) = (at_ns, thread);
                pause.depth = 1;
            }
            Signal::Begin(_) => pause.depth += 1,
            Signal::End(_) if pause.depth > 1 => pause.depth -= 1,
            Signal::End(_) => return self.end(key, at_ns),
            _ => {}
        }
        None
    }

    fn end(&mut self, key: (RuntimeId, u32), at_ns: u64) -> Option<Collection> {
        let Pause { detail, collection, .. } = self.open.remove(&key)?;
        let count = match detail.counts.unwrap_or(Counts::Collection) {
            Counts::Nothing => return None,
            Counts::FurtherPause => 0,
            Counts::Collection => 1,
        };
        let allocated = detail.allocated.filter(|_| count > 0);
        Some(Collection {
            runtime: key.0,
            pause_ns: at_ns.saturating_sub(collection.start_ns),
            count,
            accuracy: detail.accuracy,
            kind: detail.kind,
            cause: detail.cause,
            explicit: detail.explicit.unwrap_or(false),
            allocated_since_last: allocated
                .and_then(|now| now.checked_sub(self.allocated.insert(key.0, now)?)),
            heap_bytes: detail.heap_bytes,
            used_bytes: detail.used_bytes,
            ..collection
        })
    }

    pub fn is_collecting(&self, tid: u32) -> bool {
        self.open.values().any(|pause| pause.depth > 0 && pause.collection.thread.tid == tid)
    }

    /// The ends of those that began in it will not be seen.
    pub fn close_window(&mut self) {
        self.open.retain(|_, pause| !pause.in_window);
    }
}

impl Pause {
    fn begin_phase(&mut self, name: &'static str, at_ns: u64) {
        self.open_phases.retain(|&(open, _)| open != name);
        self.open_phases.push((name, at_ns));
    }

    /// A phase that runs several times is added up.
    fn end_phase(&mut self, name: &'static str, at_ns: u64) {
        let Some(index) = self.open_phases.iter().position(|&(open, _)| open == name) else {
            return;
        };
        let duration_ns = at_ns.saturating_sub(self.open_phases.swap_remove(index).1);
        match self.collection.phases.iter_mut().find(|phase| &*phase.name == name) {
            Some(phase) => phase.duration_ns += duration_ns,
            None => self.collection.phases.push(Phase { name: name.into(), duration_ns }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One marker a nanosecond, each on another thread.
    fn pauses(markers: &[(Signal, Option<Counts>)]) -> Vec<(u64, u64, u64)> {
        let mut open = OpenPauses::default();
        let ended = (0..).zip(markers).filter_map(|(at, &(signal, counts))| {
            open.mark(Marked {
                runtime: RuntimeId(0),
                thread: Thread { pid: 1, tid: at },
                is_per_thread: false,
                in_window: false,
                at_ns: at.into(),
                signal,
                detail: Detail { counts, ..Detail::default() },
                trigger: None,
            })
        });
        ended.map(|pause| (pause.start_ns, pause.pause_ns, pause.count)).collect()
    }

    #[test]
    fn nested_markers_are_one_pause_and_a_stray_end_is_none() {
        let (begin, end) = ((Signal::Begin(None), None), (Signal::End(None), None));
        assert_eq!(pauses(&[end, begin, begin, end, end, begin, end]), [(1, 3, 1), (5, 1, 1)]);
    }

    #[test]
    fn one_stop_may_hold_two_collections() {
        let (stop, end) = ((Signal::Begin(None), Some(Counts::Nothing)), (Signal::End(None), None));
        let next = (Signal::Next, Some(Counts::Collection));
        assert_eq!(pauses(&[stop, next, (Signal::Next, None), next, end]), [(1, 2, 1), (3, 1, 1)]);
        assert_eq!(pauses(&[next, stop, end]), [(1, 1, 1)]);
    }

    #[test]
    fn a_stop_counts_as_what_its_markers_say() {
        let (stop, end) = ((Signal::Begin(None), Some(Counts::Nothing)), (Signal::End(None), None));
        let further = (Signal::During, Some(Counts::FurtherPause));
        assert_eq!(pauses(&[further, stop, end, stop, further, end]), [(3, 2, 0)]);
    }
}
