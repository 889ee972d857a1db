//! Takes in ticks and answers queries. All work that grows with the capture happens here.

use std::sync::Arc;

use super::{
    command_log::CommandLog,
    figures::Figures,
    listing::Library,
    origin::{Origin, Shared, Status},
    panels::{Sheet, Snapshot, code, collections, lookups, memory, overview, sites, threads, tree},
    query::{Query, Scope, View},
    store::Store,
};
use crate::{
    diagnose::Diagnoser,
    profile::{Direction, Tick},
};

pub struct Model {
    pub shared: Arc<Shared>,
    pub status: Status,
    diagnoser: Diagnoser,
    store: Store,
    frozen: Option<Store>,
    /// The last figures, for as long as they hold.
    figures: Option<(Scope, Arc<Figures>)>,
    library: Library,
}

impl Model {
    pub fn new(origin: Origin) -> Self {
        Self {
            library: Library::new(origin.source_root.clone()),
            shared: Arc::new(Shared::new(origin)),
            status: Status::Running,
            diagnoser: Diagnoser::default(),
            store: Store::default(),
            frozen: None,
            figures: None,
        }
    }

    pub fn add(&mut self, tick: Tick) {
        self.shared.learn(&tick.new_names);
        let catalog = self.shared.catalog();
        self.diagnoser.observe(&catalog, &tick);
        self.store.add(&catalog, tick, self.diagnoser.findings(&catalog));
        self.shared.origin.command_log.iter().for_each(CommandLog::trim);
        self.figures.take_if(|(scope, _)| !scope.is_frozen);
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn answer(&mut self, query: &Query) -> Snapshot {
        let (catalog, scope) = (&*self.shared.catalog(), &query.scope);
        self.frozen.take_if(|_| !scope.is_frozen);
        let store = match scope.is_frozen {
            true => self.frozen.get_or_insert_with(|| self.store.clone()),
            false => &self.store,
        };
        self.figures.take_if(|(summed, _)| summed != scope);
        let sum = || (scope.clone(), Arc::new(Figures::new(catalog, store, scope)));
        let figures = self.figures.get_or_insert_with(sum).1.clone();
        let (totals, library) = (&figures.totals, &mut self.library);
        let sheet = match query.view {
            View::Overview => {
                Sheet::Overview(overview::Digest::new(catalog, store, &figures, scope, library))
            }
            View::Sites => Sheet::Sites(sites::rows(catalog, totals, query.site_order)),
            View::Tree => Sheet::Tree(tree::Tree::new(catalog, totals, query, query.direction)),
            View::Flame => {
                Sheet::Flame(tree::Tree::new(catalog, totals, query, Direction::TopDown))
            }
            View::Collections => Sheet::Collections(collections::log(store, &figures, query)),
            View::Lookups => Sheet::Lookups(lookups::rows(totals)),
            View::Memory => Sheet::Memory(memory::rows(totals)),
            View::Code => Sheet::Code(code::Level::new(catalog, totals, query, library)),
            View::Log => Sheet::Log(self.shared.origin.command_log.as_ref().map(CommandLog::tail)),
            View::Threads => Sheet::Threads(threads::rows(catalog, store, &figures.range_ns)),
        };
        let (query, status, store) = (query.clone(), self.status.clone(), store.clone());
        Snapshot { query, status, store, figures, sheet }
    }
}
