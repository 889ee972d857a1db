//! Live bytes by site in a heap whose objects move: what the site allocated, times the share of
//! its sampled objects that collections have kept.

mod follower;
mod lifetimes;
mod marker;
mod markings;
mod samples;
mod unexplained;

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::{
    follower::{Follower, News, Order},
    lifetimes::Lifetimes,
    marker::{LARGEST_HEAP_BYTES, Turn},
    markings::Markings,
    samples::NewObject,
    unexplained::UnexplainedGrowth,
};
use super::tally::{Bump, Object};
use crate::{
    profile::{self, Allocations, Basis, Live, Name, SECOND_NS, SiteId},
    runtimes::hotspot::CopyingHeap,
    stacks::StackKey,
    target::Process,
};

const MOST_KINS: usize = 1 << 14;
const MOST_SITES: usize = 1 << 16;
/// A runtime that is setting itself up can't yet say what heap it has.
const MOST_TRIES: u32 = 5;
/// A larger step of a thread's top is a change of buffer.
const LARGEST_STEP_BYTES: u64 = 64 << 10;

/// A correction takes at most this share of a steady rise, so that a leak is still seen to rise.
const CORRECTING_SHARE: f64 = 0.4;

const UNMARKED_NOTE: &str = "A Java heap that grows could not be marked: it has over 1 GiB in use, \
    runs CMS, or is compacted too often. So objects that die in its old generation still count as \
    live, and can look like a leak.";

/// The objects of one class from one stack, however deep that was copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Kin(u32);

#[derive(Default)]
pub struct MovedObjects {
    follower: Option<Follower>,
    /// To start it, with the time of the next.
    tries: (u32, u64),
    kins: IndexMap<(StackKey, Option<Name>), Lifetimes, FxBuildHasher>,
    sites: FxHashMap<SiteId, Site>,
    /// Of the watched run: the top before the latest move, and that move.
    earlier_top: Option<u64>,
    latest_bump: Option<(StackKey, u64, u64)>,
    began_ns: Option<u64>,
    markings: Markings,
    /// The factor that live bytes were last given.
    correction: Option<f64>,
    is_unmarked: bool,
    unexplained: UnexplainedGrowth,
    /// Sites that had live bytes until an exec.
    emptied: Vec<SiteId>,
}

struct Site {
    kin: Kin,
    bytes: u64,
    calls: u64,
    /// Its bytes and blocks in the last row.
    told: Option<(u64, u64)>,
}

impl MovedObjects {
    /// Does nothing once it has started, or has given up.
    pub fn start(
        &mut self,
        process: &Process,
        at_ns: u64,
        heap: impl FnOnce() -> Option<CopyingHeap>,
    ) {
        let (tries, next_ns) = self.tries;
        if self.follower.is_none() && tries < MOST_TRIES && at_ns >= next_ns {
            self.tries = (tries + 1, at_ns + SECOND_NS);
            self.follower = heap().and_then(|heap| Follower::start(process.clone(), heap).ok());
        }
    }

    fn kin(&mut self, stack: StackKey, type_name: &Option<Name>) -> Option<Kin> {
        self.follower.as_ref()?;
        let entry = self.kins.entry((stack, type_name.clone()));
        let index = entry.index();
        (index < MOST_KINS).then(|| _ = entry.or_default())?;
        Some(Kin(index as u32))
    }

    fn follow(&self, kin: Option<Kin>, Range { start, end }: Range<u64>, born_ns: u64) {
        if let Some((follower, kin)) = self.follower.as_ref().zip(kin) {
            let bytes = end - start;
            follower.order(Order::Follow(NewObject { kin, address: start, bytes, born_ns }));
        }
    }

    /// The object that ran into a refill.
    pub fn sample(&mut self, object: &Object, address: u64, at_ns: u64) {
        let kin = self.kin(object.stack_key, &object.type_name);
        self.follow(kin, address..address.saturating_add(object.bytes), at_ns);
    }

    pub fn begin_run(&mut self) {
        (self.earlier_top, self.latest_bump) = (None, None);
    }

    /// In a regular loop, the watched runs are all that ever shows some sites' objects.
    pub fn bump(&mut self, bump: &Bump, at_ns: u64) {
        let latest = self.latest_bump.replace((bump.stack_key, bump.top, at_ns));
        let earlier_top = std::mem::replace(&mut self.earlier_top, latest.map(|(_, top, _)| top));
        if let Some((start, (stack, end, born_ns))) = earlier_top.zip(latest)
            && (1..=LARGEST_STEP_BYTES).contains(&end.saturating_sub(start))
        {
            let kin = self.kin(stack, &bump.previous_type);
            self.follow(kin, start..end, born_ns);
        }
    }

    /// Says what objects a site's rows are of.
    pub fn name_site(&mut self, site: SiteId, object: &Object) {
        if self.sites.len() < MOST_SITES
            && !self.sites.contains_key(&site)
            && let Some(kin) = self.kin(object.stack_key, &object.type_name)
        {
            self.sites.insert(site, Site { kin, bytes: 0, calls: 0, told: None });
        }
    }

    pub fn allocated(&mut self, row: &Allocations) {
        if let Some(site) = self.sites.get_mut(&row.site) {
            site.bytes = site.bytes.saturating_add(row.bytes);
            site.calls = site.calls.saturating_add(row.calls);
        }
    }

    pub fn exec(&mut self) {
        let told = self.sites.iter().filter(|(_, site)| site.told.is_some());
        *self = Self { emptied: told.map(|(&id, _)| id).collect(), ..Self::default() };
    }

    pub fn note(&self) -> Option<String> {
        self.is_unmarked.then(|| UNMARKED_NOTE.into())
    }

    /// Ends a tick, after its rows were given to `allocated`. Gives the sites that have changed.
    pub fn cut(&mut self, process: &mut profile::Process, span: Range<u64>) -> Vec<Live> {
        let pid = process.pid;
        let mut rows = Vec::from_iter(self.emptied.drain(..).map(|it| row(pid, it, Some((0, 0)))));
        if self.tries.0 == 0 {
            return rows;
        }
        for news in self.follower.iter().flat_map(Follower::news) {
            match news {
                News::Sighting(Kin(index), sighting) => self.kins[index as usize].add(sighting),
                News::ReachableBytes(bytes) => {
                    log::debug!("a marking of pid {pid} found {bytes} bytes reachable");
                    self.markings.add(bytes)
                }
            }
        }
        let length_ns = span.end.saturating_sub(*self.began_ns.get_or_insert(span.start));
        let share = |site: &Site| self.kins[site.kin.0 as usize].live_share(length_ns);
        let sites = self.sites.iter_mut().filter(|(_, site)| site.calls > 0);
        let known = Vec::from_iter(sites.filter_map(|(&id, site)| Some((id, share(site)?, site))));
        let kept_bytes: f64 = known.iter().map(|(_, share, site)| share * site.bytes as f64).sum();
        // Old objects may have died unseen, but the heap has room for all that have not.
        let most_bytes = process.heap_bytes.map_or(f64::INFINITY, |bytes| bytes as f64);
        let tick_share = (span.end - span.start) as f64 / length_ns.max(1) as f64;
        let least = self.correction.unwrap_or(1.0) * (1.0 - CORRECTING_SHARE * tick_share);
        let correction =
            self.correction.insert(self.markings.correction().unwrap_or(1.0).max(least));
        let scale = (most_bytes / kept_bytes.max(1.0)).min(*correction);
        let (is_refuted, has_keeper) = (self.markings.refute_sites(), kept_bytes > 0.0);
        for (id, share, site) in known {
            let part = |total: u64| (total as f64 * share * scale).round() as u64;
            let level = (share == 0.0 || !is_refuted).then(|| (part(site.bytes), part(site.calls)));
            let has_changed = std::mem::replace(&mut site.told, level) != level;
            rows.extend(has_changed.then(|| row(pid, id, level)));
        }

        let vitals = &mut process.vitals;
        self.mark_if_due(vitals.used_bytes, kept_bytes as u64, length_ns);
        vitals.grows_by_garbage = self.markings.grows_by_garbage();
        let levels = [vitals.used_bytes, self.markings.reachable_bytes()];
        let why = match self.follower {
            None => Some(unexplained::OTHER_COLLECTOR),
            Some(_) if is_refuted => Some(unexplained::AMID_GARBAGE),
            Some(_) => (!has_keeper).then_some(unexplained::NO_SURVIVOR),
        };
        let has_grown = self.unexplained.observe(levels, span.end);
        why.filter(|_| has_grown)
            .into_iter()
            .for_each(|why| vitals.miss(&unexplained::unseen(why)));
        rows
    }

    fn mark_if_due(&mut self, used_bytes: Option<u64>, kept_bytes: u64, now_ns: u64) {
        let Some(follower) = &self.follower else { return };
        if !self.markings.observe(used_bytes, kept_bytes, now_ns) {
            return;
        }
        let is_too_large = used_bytes > Some(LARGEST_HEAP_BYTES);
        self.is_unmarked |= is_too_large || self.markings.keep_failing();
        if is_too_large {
            self.markings.forget();
        } else if let Some(turn) = Turn::take() {
            self.markings.ask();
            follower.order(Order::Mark(turn));
        }
    }
}

/// Without its bytes and blocks, a site is blank.
fn row(pid: u32, site: SiteId, level: Option<(u64, u64)>) -> Live {
    let ((bytes, blocks), basis) =
        level.map_or(((0, 0), Basis::Unknown), |it| (it, Basis::Samples));
    Live { site, pid, bytes, blocks, basis, ..Live::default() }
}
