//! Puts pauses together from their markers. Any marker may be missing, so an end without its
//! beginning is ignored, and a beginning whose end never came is dropped.

use rustc_hash::FxHashMap;

use crate::{
    profile::{Collection, Phase, RuntimeId, StackId, Thread},
    runtimes::{Counts, Detail, PauseMarkers, Signal},
};

pub struct MarkerHit {
    pub runtime: RuntimeId,
    pub markers: &'static PauseMarkers,
    pub signal: Signal,
    pub thread: Thread,
    pub at_ns: u64,
    /// Where the return address is, for markers at the entry and the exits of one function.
    pub frame: Option<u64>,
    pub detail: Detail,
    pub trigger: Option<StackId>,
}

#[derive(Default)]
pub struct PauseTracker {
    /// By runtime, and by thread where each has its own.
    open: FxHashMap<(RuntimeId, u32), Pause>,
    runtimes: FxHashMap<RuntimeId, History>,
}

#[derive(Default)]
struct History {
    collections: u64,
    /// The runtime's count of bytes at the last of them.
    allocated: Option<u64>,
    /// The stack of the latest `Signal::Request`.
    request: Option<StackId>,
}

/// Without spans it has only been announced.
#[derive(Default)]
struct Pause {
    /// Outermost first.
    spans: Vec<Span>,
    /// Set if it began with a phase rather than with a whole collection.
    lone_phase_kind: Option<&'static str>,
    detail: Detail,
    collection: Collection,
}

struct Span {
    phase: Option<&'static str>,
    frame: Option<u64>,
    since_ns: u64,
}

impl PauseTracker {
    /// Gives the pauses that the marker completes. Their `start_ns` is on the kernel's clock.
    pub fn mark(&mut self, hit: MarkerHit) -> Vec<Collection> {
        let MarkerHit { runtime, signal, thread, at_ns, frame, .. } = hit;
        let key = (runtime, if hit.markers.is_per_thread { thread.tid } else { 0 });
        let history = self.runtimes.entry(runtime).or_default();
        let counts = |detail: &Detail| detail.counts > Some(Counts::Nothing);
        let collects = signal == Signal::Collect && counts(&hit.detail);
        if signal == Signal::Request {
            history.request = hit.trigger.or(history.request);
            return Vec::new();
        }
        if collects || matches!(signal, Signal::Begin(_) | Signal::Before) {
            self.open.entry(key).or_default();
        }
        let Some(pause) = self.open.get_mut(&key).filter(|pause| pause.takes(&hit, collects))
        else {
            return Vec::new();
        };
        if let Signal::Begin(phase) = signal {
            pause.begin(phase, &hit);
        }
        if hit.detail.counts == Some(Counts::Collection) && pause.collection.trigger.is_none() {
            pause.collection.trigger = history.request.take();
        }
        let mut ended = Vec::new();
        if collects {
            if !pause.spans.is_empty() && counts(&pause.detail) {
                ended = history.finish(runtime, pause.split_off(thread), at_ns);
            }
            // Until now the stop held no collection, and the runtime's own log does not count it.
            pause.collection.start_ns = at_ns;
        }
        pause.detail.update(hit.detail);
        pause.collection.trigger = pause.collection.trigger.or(hit.trigger);
        match signal {
            Signal::NextPhase(phase) => {
                let frame = pause.close_innermost(at_ns).and_then(|span| span.frame);
                pause.spans.push(Span { phase: Some(phase), frame, since_ns: at_ns });
            }
            Signal::End(phase) => {
                let kept = pause.span_ended_by(phase, frame).unwrap_or(0);
                while pause.spans.len() > kept {
                    pause.close_innermost(at_ns);
                }
                if let Some(pause) = (kept == 0).then(|| self.open.remove(&key)).flatten() {
                    ended = history.finish(runtime, pause, at_ns);
                }
            }
            _ => {}
        }
        ended
    }

    pub fn is_collecting(&self, tid: u32) -> bool {
        self.open.values().any(|it| !it.spans.is_empty() && it.collection.thread.tid == tid)
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.open.retain(|&(_, owner), _| owner != tid);
    }
}

impl History {
    fn finish(&mut self, runtime: RuntimeId, pause: Pause, at_ns: u64) -> Vec<Collection> {
        let Pause { detail, collection, .. } = pause;
        let count = match detail.counts.unwrap_or(Counts::Collection) {
            Counts::Nothing => return Vec::new(),
            Counts::FurtherPause => 0,
            Counts::Collection => 1,
        };
        self.collections += count;
        // At first, as at the start of each window, a lone phase may be the rest of a collection that began unseen.
        let lone_phase_kind = pause.lone_phase_kind.filter(|_| self.collections > 1);
        let steps = detail.earlier_steps.map(|phase| Collection {
            runtime,
            thread: collection.thread,
            start_ns: collection.start_ns.saturating_sub(phase.duration_ns),
            pause_ns: phase.duration_ns,
            kind: Some("steps".into()),
            phases: vec![phase],
            ..Collection::default()
        });
        let allocated = detail.allocated.filter(|_| count > 0);
        let this = Collection {
            runtime,
            pause_ns: at_ns.saturating_sub(collection.start_ns),
            count,
            accuracy: detail.accuracy,
            kind: detail.kind.or(lone_phase_kind.map(Into::into)),
            cause: detail.cause,
            explicit: detail.explicit.unwrap_or(false),
            allocated_since_last: allocated
                .and_then(|now| now.checked_sub(self.allocated.replace(now)?)),
            heap_bytes: detail.heap_bytes,
            used_bytes: detail.used_bytes,
            freed_objects: detail.freed_objects,
            ..collection
        };
        steps.into_iter().chain([this]).collect()
    }
}

impl Pause {
    /// Whether the marker says anything about this pause.
    fn takes(&self, hit: &MarkerHit, collects: bool) -> bool {
        match hit.signal {
            Signal::Begin(_) => true,
            Signal::End(phase) => self.span_ended_by(phase, hit.frame).is_some(),
            Signal::Before => self.spans.is_empty() && self.collection.trigger.is_none(),
            _ => collects || !self.spans.is_empty(),
        }
    }

    fn span_ended_by(&self, phase: Option<&str>, frame: Option<u64>) -> Option<usize> {
        self.spans.iter().rposition(|span| match span.frame.zip(frame) {
            Some((began, ends)) => began == ends && span.phase == phase,
            None => true,
        })
    }

    fn begin(&mut self, phase: Option<&'static str>, hit: &MarkerHit) {
        // A call at this depth or above has returned, and so has one that can't be entered twice.
        let has_ended_unseen = |span: &Span| {
            let has_returned = span.frame.zip(hit.frame).is_some_and(|(then, now)| then <= now);
            span.phase == phase && (has_returned || !hit.markers.is_reentrant)
        };
        match self.spans.iter().position(has_ended_unseen) {
            Some(0) => *self = Self::default(),
            Some(first) => self.spans.truncate(first),
            None => {}
        }
        if self.spans.is_empty() {
            (self.collection.start_ns, self.collection.thread) = (hit.at_ns, hit.thread);
            self.lone_phase_kind = phase.and(hit.markers.lone_phase_kind);
        }
        self.spans.push(Span { phase, frame: hit.frame, since_ns: hit.at_ns });
    }

    /// A phase that runs several times is added up.
    fn close_innermost(&mut self, at_ns: u64) -> Option<Span> {
        let span = self.spans.pop()?;
        let (phases, duration_ns) =
            (&mut self.collection.phases, at_ns.saturating_sub(span.since_ns));
        match phases.iter_mut().find(|phase| Some(&*phase.name) == span.phase) {
            Some(phase) => phase.duration_ns += duration_ns,
            None => phases.extend(span.phase.map(|name| Phase { name: name.into(), duration_ns })),
        }
        Some(span)
    }

    /// Gives what it holds so far as a pause of its own, and goes on with the same trigger.
    fn split_off(&mut self, thread: Thread) -> Self {
        let next = Collection { thread, trigger: self.collection.trigger, ..Collection::default() };
        let collection = std::mem::replace(&mut self.collection, next);
        Self { collection, detail: std::mem::take(&mut self.detail), ..Self::default() }
    }
}

#[cfg(test)]
mod tests;
