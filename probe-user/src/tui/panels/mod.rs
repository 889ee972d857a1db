//! One file for each part of the screen.
//!
//! A view has two halves: a function that the model calls to make its `Sheet`, which may take
//! long, and a `Panel` that draws the part of that sheet which is in sight, which may not.

mod activity;
pub mod code;
pub mod collections;
pub mod findings;
mod flame;
pub mod footer;
pub mod header;
pub mod help;
mod log;
pub mod lookups;
pub mod memory;
pub mod overview;
mod site_details;
pub mod sites;
mod source;
pub mod threads;
mod timeline;
pub mod tree;

use std::sync::Arc;

use ratatui::{buffer::Buffer, layout::Rect};

use super::{
    figures::Figures,
    keys::Action,
    origin::{Origin, Shared, Status},
    query::{Period, Query},
    store::Store,
    widgets::text,
};
use crate::{
    profile::{Accuracy, Catalog, Metric, SiteId},
    show,
};

/// The rows of one view, ready to draw.
pub enum Sheet {
    Overview(overview::Digest),
    Sites(Vec<sites::Row>),
    Tree(tree::Tree),
    Flame(tree::Tree),
    Collections(collections::Log),
    Lookups(Vec<SiteId>),
    Code(code::Level),
    /// A launched command's output.
    Log(Option<Vec<String>>),
    Memory(Vec<SiteId>),
    Threads(Vec<threads::Row>),
}

/// The answer to one query: all that drawing needs, besides names.
pub struct Snapshot {
    pub query: Query,
    pub status: Status,
    pub store: Store,
    pub figures: Arc<Figures>,
    pub sheet: Sheet,
}

/// A key and what it does.
pub type Hint = (&'static str, &'static str);

pub trait Panel {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene);

    /// Returns whether the action meant something here.
    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool;

    /// For the footer, the most useful first.
    fn keys(&self) -> &'static [Hint];
}

/// In the order of `View`.
pub fn all() -> Vec<Box<dyn Panel>> {
    vec![
        Box::<overview::Overview>::default(),
        Box::<sites::Sites>::default(),
        Box::<tree::CallTreePanel>::default(),
        Box::<flame::Flame>::default(),
        Box::<collections::Collections>::default(),
        Box::<lookups::Lookups>::default(),
        Box::<code::Code>::default(),
        Box::<log::Log>::default(),
        Box::<memory::MemoryPanel>::default(),
        Box::<threads::Threads>::default(),
    ]
}

/// A snapshot with the names that it refers to.
pub struct Scene<'a> {
    pub origin: &'a Origin,
    pub catalog: &'a Catalog,
    /// What the sheet answers, which can lag behind what was last asked.
    pub query: &'a Query,
    pub status: &'a Status,
    pub store: &'a Store,
    pub figures: &'a Figures,
    pub sheet: &'a Sheet,
}

impl<'a> Scene<'a> {
    pub fn new(shared: &'a Shared, catalog: &'a Catalog, snapshot: &'a Snapshot) -> Self {
        let Snapshot { query, status, store, figures, sheet } = snapshot;
        Self { origin: &shared.origin, catalog, query, status, store, figures, sheet }
    }

    fn per_second(&self, total: u64) -> f64 {
        self.figures.totals.per_second(total)
    }

    /// Why a list of `things` is empty, and what to try.
    fn why_no(&self, things: &str) -> String {
        let scope = &self.query.scope;
        if self.store.now_ns == 0 && *self.status == Status::Running {
            "Waiting for the first figures…".into()
        } else if self.figures.is_filtered() {
            format!("No {things} match “{}”. Esc clears the filter.", scope.filter)
        } else if scope.pid.is_some() {
            format!("No {things} here. Esc shows every process and thread.")
        } else if scope.period == Period::WholeRun {
            format!("No {things} were seen.")
        } else {
            format!("No {things} in this time. Press w for another.")
        }
    }
}

fn metric_name(metric: Metric) -> &'static str {
    match metric {
        Metric::Bytes => "bytes",
        Metric::Calls => "calls",
        Metric::Pause => "GC pause",
        Metric::Lookup => "lookup time",
        Metric::Cpu => "CPU time",
        Metric::Live => "live bytes",
    }
}

fn amount(metric: Metric, accuracy: Accuracy, amount: u64) -> String {
    show::marked(accuracy, show::amount(metric, amount as f64))
}

/// `amount` as a table's cell.
fn amount_cell(metric: Metric, accuracy: Accuracy, value: u64) -> ratatui::text::Line<'static> {
    text::figure(value, accuracy, amount(metric, Accuracy::Exact, value))
}

/// Tells rows apart from one snapshot to the next.
fn identity(of: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, of)
}
