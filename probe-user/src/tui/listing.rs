//! Source files for the panels that show them, each read once.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    profile::{Frame, Name, Root, Summary},
    source::Sources,
};

const MOST_KEPT: usize = 16;

/// A file's lines, or why there are none.
pub type Listing = Result<Arc<[String]>, String>;

pub struct Library {
    root: Option<PathBuf>,
    kept: FxHashMap<Name, Listing>,
    /// The latest that were in view, since a frame stays on show when its process does not.
    containers: BTreeSet<Arc<Root>>,
}

impl Library {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self { root, kept: FxHashMap::default(), containers: BTreeSet::new() }
    }

    /// The file that a frame is in, read with the rights of the owners of `totals`' processes.
    pub fn listing(&mut self, frame: &Frame, totals: &Summary) -> Listing {
        let Some(path) = &frame.file else {
            return Err("No source lines are known here. Build with -g, or install the binary's \
                        debug symbols."
                .into());
        };
        let mut sources = Sources::new(self.root.as_deref(), totals);
        if sources.containers.is_empty() {
            sources.containers = self.containers.clone();
        } else if sources.containers != self.containers {
            self.containers = sources.containers.clone();
            self.kept.clear();
        }
        if self.kept.len() == MOST_KEPT && !self.kept.contains_key(path) {
            self.kept.clear();
        }
        let read = || {
            let lines = sources.read(path);
            lines.map(Arc::from).map_err(|error| format!("{error:#}"))
        };
        self.kept.entry(path.clone()).or_insert_with(read).clone()
    }
}
