//! Takes in ticks and answers queries. All work that grows with the capture happens here.

use std::{
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

use super::{
    command_log::CommandLog,
    figures::Figures,
    history::History,
    listing::Library,
    panels::{Sheet, code, collections, lookups, overview, sites, threads, tree},
    query::{Query, Scope, View, Window},
};
use crate::{
    diagnose::Diagnoser,
    profile::{Catalog, Direction, Header, Tick},
};

/// Where ticks come from, and what else belongs to the capture.
pub struct Origin {
    pub header: Header,
    pub is_live: bool,
    pub source_root: Option<PathBuf>,
    pub command_log: Option<CommandLog>,
}

impl Origin {
    pub fn usual_scope(&self, status: &Status) -> Scope {
        let goes_on = self.is_live && *status == Status::Running;
        Scope {
            window: if goes_on { Window::Recent } else { Window::WholeRun },
            ..Scope::default()
        }
    }

    pub fn first_query(&self) -> Query {
        Query { scope: self.usual_scope(&Status::Running), ..Query::default() }
    }
}

/// What the model and the screen both read.
pub struct Shared {
    pub origin: Origin,
    /// It only grows, so an old snapshot can always be read against it.
    catalog: RwLock<Catalog>,
}

impl Shared {
    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Status {
    #[default]
    Running,
    Ended,
    Failed(String),
}

impl Status {
    pub fn into_result(self) -> anyhow::Result<()> {
        if let Self::Failed(error) = self { Err(anyhow::Error::msg(error)) } else { Ok(()) }
    }
}

/// The answer to one query: all that drawing needs, besides names.
pub struct Snapshot {
    pub query: Query,
    pub status: Status,
    pub history: History,
    pub figures: Arc<Figures>,
    pub sheet: Sheet,
}

pub struct Model {
    pub shared: Arc<Shared>,
    pub status: Status,
    diagnoser: Diagnoser,
    history: History,
    frozen: Option<History>,
    /// The last figures, for as long as they hold.
    figures: Option<(Scope, Arc<Figures>)>,
    library: Library,
}

impl Model {
    pub fn new(origin: Origin) -> Self {
        Self {
            library: Library::new(origin.source_root.clone()),
            shared: Arc::new(Shared { origin, catalog: RwLock::default() }),
            status: Status::Running,
            diagnoser: Diagnoser::default(),
            history: History::default(),
            frozen: None,
            figures: None,
        }
    }

    pub fn add(&mut self, tick: Tick) {
        let names = self.shared.catalog.write();
        names.unwrap_or_else(PoisonError::into_inner).extend(&tick.new_names);
        let catalog = self.shared.catalog();
        self.diagnoser.observe(&catalog, &tick);
        self.history.add(tick, self.diagnoser.findings(&catalog));
        self.shared.origin.command_log.iter().for_each(CommandLog::trim);
        self.figures.take_if(|(scope, _)| !scope.is_frozen);
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn answer(&mut self, query: &Query) -> Snapshot {
        let (catalog, scope) = (&*self.shared.catalog(), &query.scope);
        self.frozen.take_if(|_| !scope.is_frozen);
        let history = match scope.is_frozen {
            true => self.frozen.get_or_insert_with(|| self.history.clone()),
            false => &self.history,
        };
        self.figures.take_if(|(summed, _)| summed != scope);
        let sum = || (scope.clone(), Arc::new(Figures::new(catalog, history, scope)));
        let figures = self.figures.get_or_insert_with(sum).1.clone();
        let (totals, library) = (&figures.totals, &mut self.library);
        let sheet = match query.view {
            View::Overview => {
                Sheet::Overview(overview::Digest::new(catalog, history, &figures, scope, library))
            }
            View::Sites => Sheet::Sites(sites::rows(catalog, totals, query.site_order)),
            View::Tree => {
                Sheet::Tree(tree::Tree::new(catalog, totals, query.metric, query.direction))
            }
            View::Flame => {
                Sheet::Flame(tree::Tree::new(catalog, totals, query.metric, Direction::TopDown))
            }
            View::Collections => Sheet::Collections(collections::log(history, &figures, query)),
            View::Lookups => Sheet::Lookups(lookups::rows(totals)),
            View::Code => Sheet::Code(code::Level::new(catalog, totals, query, library)),
            View::Log => Sheet::Log(self.shared.origin.command_log.as_ref().map(CommandLog::tail)),
            View::Threads => Sheet::Threads(threads::rows(history, &figures.range_ns)),
        };
        let (query, status, history) = (query.clone(), self.status.clone(), history.clone());
        Snapshot { query, status, history, figures, sheet }
    }
}
