//! What the user has asked to see.

use std::ops::Range;

use super::store::Store;
use crate::{
    diagnose::Finding,
    profile::{Direction, Frame, GroupBy, Metric, Name, SECOND_NS, Selection, TimeSpan},
};

/// Five seconds, less enough that a tick which ran a little short doesn't bring in one more.
const RECENT_NS: u64 = 5 * SECOND_NS - SECOND_NS / 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    #[default]
    Overview,
    Sites,
    Tree,
    Flame,
    Collections,
    Lookups,
    Code,
    Log,
    Memory,
    /// Not a tab: it chooses a process or a thread for the others.
    Threads,
}

impl View {
    pub const TABS: [Self; 9] = {
        use View::*;
        [Overview, Sites, Tree, Flame, Collections, Lookups, Code, Log, Memory]
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Period {
    #[default]
    Recent,
    WholeRun,
    /// For as long as the finding with this id lasted.
    Storm(u64),
    /// From this time on.
    Since(u64),
}

impl Period {
    pub fn storm(self, store: &Store) -> Option<&Finding> {
        store.findings.iter().find(|finding| self == Self::Storm(finding.id))
    }

    /// The storm before or after this one. There is none after the latest.
    pub fn step(self, store: &Store, is_backward: bool) -> Option<Self> {
        let mut storms: Vec<_> = store.findings.iter().map(|f| (f.began_ns, f.id)).collect();
        storms.sort_unstable();
        let at = storms.iter().position(|&(_, id)| self == Self::Storm(id)).unwrap_or(storms.len());
        let next = if is_backward { at.saturating_sub(1) } else { at + 1 };
        storms.get(next).map(|&(_, id)| Self::Storm(id))
    }

    /// The time whose figures are summed, widened to the intervals that the store has.
    pub fn range_ns(self, store: &Store) -> Range<u64> {
        let wanted = match (self, self.storm(store)) {
            (_, Some(storm)) => storm.began_ns..storm.ended_ns.unwrap_or(u64::MAX),
            (Self::Recent, _) => store.now_ns.saturating_sub(RECENT_NS)..u64::MAX,
            (Self::Since(start_ns), _) => start_ns..u64::MAX,
            _ => 0..u64::MAX,
        };
        let intervals = store.intervals.within(&wanted);
        let start = intervals.first().map_or(0, |interval| interval.range_ns().start);
        start..intervals.last().map_or(0, |interval| interval.range_ns().end).max(start)
    }

    /// The time that charts show: the period, with what led up to it.
    pub fn chart_range_ns(self, store: &Store) -> Range<u64> {
        let summed = self.range_ns(store);
        let margin_ns = match self {
            Self::Storm(_) => ((summed.end - summed.start) / 2).max(5 * SECOND_NS),
            _ => 55 * SECOND_NS,
        };
        let start = summed.start.saturating_sub(margin_ns);
        start..summed.end.saturating_add(margin_ns).min(store.now_ns).max(start)
    }
}

/// How the sites are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Order {
    pub sort: Sort,
    pub grouping: Grouping,
}

impl Order {
    /// The nearest that a report has.
    pub fn for_report(self) -> (Metric, GroupBy) {
        let metric = match self.sort {
            Sort::Bytes => Metric::Bytes,
            Sort::Calls | Sort::ShortLived => Metric::Calls,
            Sort::Collections => Metric::Pause,
            Sort::Live | Sort::Peak => Metric::Live,
        };
        (metric, [GroupBy::Stack, GroupBy::Function, GroupBy::Type][self.grouping as usize])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sort {
    #[default]
    Bytes,
    Calls,
    Collections,
    Live,
    Peak,
    ShortLived,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Grouping {
    #[default]
    Stack,
    Function,
    Type,
}

/// How deep the Code view is.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Place {
    #[default]
    Modules,
    Module(Name),
    /// With the line to start at, if any.
    Function(Frame),
}

/// Which figures count, in every view.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub period: Period,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    /// Part of any name on a stack, in any case.
    pub filter: String,
    pub is_frozen: bool,
}

impl Scope {
    pub fn who(&self) -> Selection {
        Selection { pids: Vec::from_iter(self.pid), tid: self.tid, ..Selection::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub scope: Scope,
    pub view: View,
    /// Where Esc returns to, after a jump.
    pub way_back: Option<View>,
    pub metric: Metric,
    pub direction: Direction,
    pub site_order: Order,
    pub longest_pauses_first: bool,
    /// The trees fold no framework's frames.
    pub shows_all_frames: bool,
    pub place: Place,
}

impl Query {
    pub fn switch_to(&mut self, view: View) {
        (self.view, self.way_back) = (view, None);
    }

    pub fn jump_to(&mut self, view: View) {
        (self.view, self.way_back) = (view, Some(self.view));
    }

    pub fn go_back(&mut self) {
        self.view = self.way_back.take().unwrap_or(self.view);
    }

    pub fn open_source(&mut self, frame: &Frame) {
        self.place = Place::Function(frame.clone());
        self.jump_to(View::Code);
    }
}
