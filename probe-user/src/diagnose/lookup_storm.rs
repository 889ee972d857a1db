//! `lookup-storm`: one function keeps the dynamic loader searching.

use std::collections::BTreeMap;

use super::{
    Kind,
    episode::{Description, Evidence, Symptom},
    suspects,
    usage::Usage,
    words,
};
use crate::{
    profile::{Blend, Catalog, LookupTotal, Name, SiteId},
    show,
};

const BEGINS_AT_SHARE: f64 = 0.2;
const LASTS_AT_SHARE: f64 = 0.1;
/// Loading a few large libraries is slow, and no storm.
const FEWEST_CALLS_PER_SECOND: f64 = 50.0;
/// The same few keys this often are a storm at any share: what leads up to each call, such as a
/// JNI transition, costs more than the call.
const NEEDLESS_CALLS_PER_SECOND: f64 = 20_000.0;
/// A cache pays when the mean key is asked for this many times.
const REPEATS: f64 = 5.0;
const MOST_KEYS: usize = 256;

pub struct LookupStorm {
    /// The function's site that takes the most time, and that time.
    leader: (SiteId, u64),
    sum: LookupTotal,
    blend: Blend,
    /// The time in lookups and in all, as measured and without the probes.
    watched_ns: f64,
    own_lookups_ns: f64,
    own_ns: f64,
}

pub fn detect(catalog: &Catalog, usage: &Usage, is_known: bool) -> Vec<Symptom<LookupStorm>> {
    if usage.summary.lookups.is_empty() {
        return Vec::new();
    }
    let watched_ns = usage.length_ns().max(usage.cpu_ns);
    let timed_calls: f64 = usage.summary.lookups.values().map(|total| total.calls as f64).sum();
    // Of the two probes on a call, about one falls inside the time that is measured.
    let probes_ns_per_call =
        usage.overhead_ns / (timed_calls + usage.allocated(catalog).calls).max(1.0) / 2.0;
    let mut by_function = BTreeMap::<Option<&Name>, LookupStorm>::new();
    for (&site, lookups) in &usage.summary.lookups {
        if !catalog[catalog.runtime_of(site)].resolves_symbols {
            continue;
        }
        let function = suspects::blamed(catalog, catalog[site].stack);
        let storm = by_function.entry(function).or_insert_with(|| LookupStorm {
            leader: (site, 0),
            sum: LookupTotal::default(),
            blend: Blend::default(),
            watched_ns,
            own_lookups_ns: 0.0,
            own_ns: watched_ns * usage.own_share(),
        });
        storm.add((site, lookups.total_ns), lookups, usage.summary.blend(catalog, site));
        storm.own_lookups_ns +=
            (lookups.total_ns as f64 - lookups.calls as f64 * probes_ns_per_call).max(0.0);
    }
    let limit = if is_known { LASTS_AT_SHARE } else { BEGINS_AT_SHARE };
    by_function.retain(|_, storm| {
        let rate = usage.per_second(storm.sum.calls as f64);
        storm.share() >= limit && rate >= FEWEST_CALLS_PER_SECOND
            || storm.keys_repeat() && rate >= NEEDLESS_CALLS_PER_SECOND * limit / BEGINS_AT_SHARE
    });
    // Calls without a stack are most likely more of the named function's.
    if by_function.len() > 1 || is_known {
        by_function.remove(&None);
    }
    (by_function.into_iter())
        .map(|(function, storm)| Symptom::new(usage, function.cloned(), storm))
        .collect()
}

impl LookupStorm {
    fn add(&mut self, leader: (SiteId, u64), lookups: &LookupTotal, blend: Blend) {
        self.sum.merge(lookups);
        self.blend.merge(blend);
        if self.sum.keys.len() > MOST_KEYS {
            self.sum.keys = self.sum.ranked_keys().into_iter().take(MOST_KEYS).collect();
            self.sum.more_keys = true;
        }
        if leader.1 > self.leader.1 {
            self.leader = leader;
        }
    }

    fn share(&self) -> f64 {
        (self.own_lookups_ns / self.own_ns).min(1.0)
    }

    fn keys_repeat(&self) -> bool {
        let distinct = self.sum.keys.len() as f64;
        let asked: f64 = self.sum.keys.values().map(|&seen| seen as f64).sum();
        !self.sum.more_keys && distinct > 0.0 && asked >= distinct * REPEATS
    }

    /// ` for the same 3 keys in libnatives.so`
    fn sought(&self, catalog: &Catalog) -> String {
        let keys = &self.sum.keys;
        let what = match keys.iter().next() {
            None => return String::new(),
            Some((&key, _)) if self.keys_repeat() && keys.len() == 1 => {
                format!("{} every time", catalog[key].name)
            }
            Some(_) if self.keys_repeat() => format!("the same {} keys", keys.len()),
            Some(_) if self.sum.more_keys => format!("more than {} different keys", keys.len()),
            Some(_) => format!("{} different keys", keys.len()),
        };
        let mut libraries = BTreeMap::<&str, f64>::new();
        for (&key, &count) in keys {
            if let Some(library) = &catalog[key].library {
                *libraries.entry(show::file_name(library)).or_default() += count as f64;
            }
        }
        let place = if libraries.len() > 1 { "mostly in" } else { "in" };
        match libraries.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((library, _)) => format!(" for {what}, {place} {library}"),
            None => format!(" for {what}"),
        }
    }
}

impl Evidence for LookupStorm {
    const KIND: Kind = Kind::LookupStorm;
    const TITLE: &str = "Lookup storm";
    const ONE_PER_PROCESS: bool = false;

    fn merge(&mut self, other: Self) {
        self.add(other.leader, &other.sum, other.blend);
        self.watched_ns += other.watched_ns;
        self.own_lookups_ns += other.own_lookups_ns;
        self.own_ns += other.own_ns;
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let site = &catalog[self.leader.0];
        let stack = suspects::blamed(catalog, site.stack).map(|_| site.stack);
        let accuracy = self.blend.accuracy();
        let (calls, total_ns) = (self.sum.calls as f64, self.sum.total_ns as f64);
        let mark = show::mark(accuracy);
        let measured = (total_ns / self.watched_ns).min(1.0);
        let advice = if self.keys_repeat() {
            "Cache the answers: they change only when a library is loaded or unloaded."
        } else if self.sum.keys.is_empty() {
            "Keep the addresses and look them up only when they are shown, or cache the answers."
        } else {
            "Look each one up once, ahead of time, and keep the call off the hot path."
        };
        Description {
            severity: self.share(),
            stack,
            evidence: format!(
                "{mark}{} of the time is spent in {}{}: {mark}{} calls/s, {} each.",
                show::percent(measured),
                site.api,
                words::without_probes(measured, self.share()),
                words::rate(calls / seconds),
                show::duration((total_ns / calls.max(1.0)) as u64),
            ),
            cause: stack.map_or(words::NO_CULPRIT.into(), |stack| {
                format!("{} asks the loader{}.", words::chain(catalog, stack), self.sought(catalog))
            }),
            advice: advice.into(),
            accuracy,
        }
    }
}
