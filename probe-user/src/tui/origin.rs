//! The capture behind the screen: where it comes from, its names, and how it is doing.

use std::{
    path::PathBuf,
    sync::{PoisonError, RwLock, RwLockReadGuard},
};

use super::{
    command_log::CommandLog,
    query::{Period, Query, Scope},
};
use crate::profile::{Catalog, Header};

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
            period: if goes_on { Period::Recent } else { Period::WholeRun },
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
    pub fn new(origin: Origin) -> Self {
        Self { origin, catalog: RwLock::default() }
    }

    pub fn learn(&self, new_names: &Catalog) {
        self.catalog.write().unwrap_or_else(PoisonError::into_inner).extend(new_names);
    }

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
