//! What a finding on growing memory says.

use super::{Cause, Keeper, Measure, MemoryGrowth, is_collected};
use crate::{
    diagnose::{
        Kind,
        episode::{Description, Evidence},
        limits::Deadline,
        words,
    },
    profile::{Accuracy, Catalog, SiteId},
    show,
};

const AGAINST_THREADS: &str = "Join or detach each thread, and end those that only wait, as in a \
                               pool that is never shut down.";
const AGAINST_NATIVE_MEMORY: &str = "This is native memory, as streams, contexts and loaded classes \
                                     hold it. Close or reuse what is made there, and let go of it.";
const AGAINST_LARGE_OBJECTS: &str = "Something still refers to the objects that are made there. \
                                     Let go of them, or put a bound on what keeps them.";

impl MemoryGrowth {
    fn advice_on(&self, catalog: &Catalog, site: SiteId) -> String {
        let own = &catalog[catalog.runtime_of(site)].advice.leak;
        // An interpreter has malloc hold its large objects, and no library's frame is then in between.
        let caller = catalog.frames_of(catalog[site].stack).next();
        let advice = match self.is_managed && !is_collected(catalog, site) {
            true if caller.is_some_and(|it| it.module.is_none()) => AGAINST_LARGE_OBJECTS.into(),
            true => AGAINST_NATIVE_MEMORY.into(),
            false => words::advice(own, "Free these blocks, or put a bound on what keeps them."),
        };
        words::joined([Some(advice), self.is_managed.then(|| words::heap_command(self.pid))])
    }
}

impl Evidence for MemoryGrowth {
    const KIND: Kind = Kind::Leak;
    const TITLE: &str = "Memory leak";
    const ONE_PER_PROCESS: bool = false;

    fn title(&self) -> &'static str {
        match self.cause {
            Cause::Site(_) => Self::TITLE,
            Cause::Fragmentation(..) => "Heap fragmentation",
            Cause::Threads(_) => "Thread leak",
            Cause::Suspect(..) | Cause::Unknown(_) => "Growing memory",
        }
    }

    /// Each symptom has all of the growth so far. Of several processes, the fastest is shown.
    fn merge(&mut self, other: Self) {
        if other.pid == self.pid || other.bytes_per_second > self.bytes_per_second {
            *self = other;
        }
    }

    fn describe(&self, catalog: &Catalog, _: f64) -> Description {
        let (stack, cause, advice) = match &self.cause {
            Cause::Site(Keeper { site, bytes_per_second, held: (bytes, blocks), is_mixed }) => {
                let stack = catalog[*site].stack;
                let cause = format!(
                    "{} keeps ~{}/s, and by then held ~{}{} in ~{}.",
                    words::chain(catalog, stack),
                    show::bytes(*bytes_per_second),
                    show::bytes(*bytes as f64),
                    if *is_mixed { String::new() } else { words::of_type(catalog, *site) },
                    show::counted(*blocks, "block"),
                );
                (Some(stack), cause, self.advice_on(catalog, *site))
            }
            Cause::Suspect(site, bytes_per_second) => {
                let stack = catalog[*site].stack;
                let cause = format!(
                    "Too few blocks were sampled to be sure, but {} takes ~{}/s, which is nearly \
                     all that was not seen to go again.",
                    words::chain(catalog, stack),
                    show::bytes(*bytes_per_second),
                );
                (Some(stack), cause, self.advice_on(catalog, *site))
            }
            Cause::Threads(starter) => {
                let stack = starter.map(|site| catalog[site].stack);
                let cause = stack.map_or(words::NO_CULPRIT.into(), |stack| {
                    format!("{} starts threads whose stacks stay.", words::chain(catalog, stack))
                });
                (stack, cause, AGAINST_THREADS.into())
            }
            Cause::Fragmentation(memory, advice) => {
                let cause = show::fragmentation(memory).unwrap_or_default();
                (None, cause, show::against_fragmentation(advice))
            }
            Cause::Unknown(has_samples) => {
                let advice = match has_samples {
                    true => "Watch for longer or raise --budget, so that more blocks are sampled.",
                    false => "Watch for longer in the default mode, or use --leaks on a test copy.",
                };
                (
                    None,
                    "No site's blocks were seen to account for it.".into(),
                    format!("{advice} {}", words::heap_command(self.pid)),
                )
            }
        };
        let what = match self.measure {
            Measure::Rss => "Memory",
            Measure::Left => "What collections leave behind",
            Measure::Kept => "What the program keeps",
        };
        let growth = format!(
            "{what} grew steadily by ~{}/s for {}, to an RSS of {}.",
            show::bytes(self.bytes_per_second),
            show::duration(self.length_ns),
            show::bytes(self.memory.rss_bytes() as f64),
        );
        let part = self.part.map(|part| format!("What grows: {}.", show::part(part, &self.memory)));
        Description {
            severity: self.deadline.as_ref().map_or(0.2, Deadline::severity),
            stack,
            evidence: words::joined([
                Some(growth),
                part,
                self.deadline.as_ref().map(Deadline::tell),
            ]),
            cause,
            advice,
            accuracy: Accuracy::Estimate,
        }
    }
}
