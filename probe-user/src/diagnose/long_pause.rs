//! `long-pause`: single collections stop the program for long, whatever their share of the time.

use rustc_hash::FxHashMap;

use super::{
    Kind, SECOND_NS,
    episode::{Description, Evidence, Symptom},
    external,
    limits::Binding,
    suspects::Suspects,
    usage::Usage,
    words,
};
use crate::{
    profile::{Accuracy, Catalog, Collection, TriggerTotal},
    show,
};

/// A busy machine can stretch one pause to this, so it takes two within `RECURS_WITHIN_NS`,
pub const LONG_NS: u64 = SECOND_NS / 10;
/// or one of this length.
const LONG_ALONE_NS: u64 = SECOND_NS / 4;
const RECURS_WITHIN_NS: u64 = 60 * SECOND_NS;

/// The long pauses of the last second that had any, until they are part of a finding.
#[derive(Default)]
pub struct Detector(Vec<Collection>);

pub struct LongPause {
    longest: Collection,
    count: u64,
    total_ns: u64,
    /// How many are known to have freed nothing.
    futile: u64,
    limit: Option<Binding>,
    /// Memory outside the heap sets them off.
    is_external: bool,
    suspects: Suspects,
}

/// A row without a trigger may be the sum of many short steps, or a mean from a counter.
pub fn is_long(pause: &Collection) -> bool {
    let is_steps = pause.count == 0 && !pause.phases.is_empty() && pause.trigger.is_none();
    pause.pause_ns >= LONG_NS && !is_steps && (pause.count <= 1 || pause.trigger.is_some())
}

impl Detector {
    pub fn detect(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        is_known: bool,
    ) -> Option<Symptom<LongPause>> {
        // A process's first second always looks like a start-up, so its pauses wait for another.
        let is_loading = usage.is_starting_up(catalog) && !is_known;
        if usage.long_pauses.is_empty() || is_loading && usage.age_ns() > 0 {
            return None;
        }
        self.0.retain(|pause| usage.end_ns.saturating_sub(pause.start_ns) < RECURS_WITHIN_NS);
        self.0.extend_from_slice(&usage.long_pauses);
        let longest = self.0.iter().max_by_key(|pause| pause.pause_ns)?.clone();
        if is_loading || !is_known && self.0.len() < 2 && longest.pause_ns < LONG_ALONE_NS {
            return None;
        }
        let pauses = std::mem::take(&mut self.0);
        let mut triggers = FxHashMap::<_, TriggerTotal>::default();
        for stack in pauses.iter().filter_map(|pause| pause.trigger) {
            triggers.entry(stack).or_default().collections += 1;
        }
        let is_external = external::driven_collector(catalog, usage).is_some();
        let pause = LongPause {
            longest,
            count: pauses.len() as u64,
            total_ns: pauses.iter().map(|pause| pause.pause_ns).fold(0, u64::saturating_add),
            futile: pauses.iter().filter(|pause| pause.freed_objects == Some(0)).count() as u64,
            limit: Binding::on_collector(usage),
            is_external,
            suspects: match is_external {
                true => Suspects::of(catalog, usage, &FxHashMap::default()),
                false => Suspects::new(catalog, [], &triggers),
            },
        };
        Some(Symptom {
            began_ns: pauses.iter().map(|pause| pause.start_ns).min()?.min(usage.start_ns),
            patience_ns: RECURS_WITHIN_NS,
            ..Symptom::new(usage, pause.suspects.function(), pause)
        })
    }
}

impl Evidence for LongPause {
    const KIND: Kind = Kind::LongPause;
    const TITLE: &str = "Long pauses";
    const ONE_PER_PROCESS: bool = true;
    /// A thrash of long pauses shows only at the fourth.
    const NEW_FOR_NS: u64 = 30 * SECOND_NS;

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.futile += other.futile;
        self.limit = other.limit.or(self.limit.take());
        self.is_external |= other.is_external;
        self.suspects.merge(other.suspects);
        if other.longest.pause_ns > self.longest.pause_ns {
            self.longest = other.longest;
        }
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let Collection { pause_ns, kind, used_bytes, explicit, runtime, .. } = &self.longest;
        let evidence = format!(
            "{} of {} or more stopped the program for {} in all; the longest{} took {}.",
            show::counted(self.count, "pause"),
            show::duration(LONG_NS),
            show::duration(self.total_ns),
            kind.as_ref().map(|kind| format!(" ({kind})")).unwrap_or_default(),
            show::duration(*pause_ns),
        );
        let futile = (self.futile > 0).then(|| format!("{} of them freed nothing.", self.futile));
        let live = used_bytes.map_or("all that is alive".into(), |used| {
            format!("all that is alive ({})", show::bytes(used as f64))
        });
        let reason = self.limit.as_ref().map_or_else(
            || format!("Such a pause goes through {live}, whoever sets it off."),
            Binding::cause,
        );
        let stack = self.suspects.first().map(|suspect| suspect.stack);
        let trigger = stack.map(|it| format!("{} set off the most.", words::chain(catalog, it)));
        let own = &catalog[*runtime].advice;
        let own = match (explicit, self.is_external) {
            (true, _) => &own.explicit_collections,
            (false, true) => &own.external_memory,
            (false, false) => &own.long_pauses,
        };
        let external = (self.is_external && !explicit).then(|| external::CAUSE.into());
        Description {
            // A stop hurts more than the same time spread thinly, so it ranks before a mild thrash.
            severity: (2.0 * self.total_ns as f64 / SECOND_NS as f64 / seconds).clamp(0.3, 0.9),
            stack,
            evidence: words::joined([Some(evidence), futile]),
            cause: words::joined([external, Some(reason), trigger]),
            advice: self.limit.as_ref().map_or_else(
                || words::advice(own, "Keep fewer objects alive, or hold them outside the heap."),
                Binding::advice,
            ),
            accuracy: Accuracy::derived([self.longest.accuracy]),
        }
    }
}
