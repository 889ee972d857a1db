//! Source files for the panels that show them, each read once.

use std::{path::PathBuf, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    profile::{Frame, Name, Totals},
    source::Sources,
};

const MOST_KEPT: usize = 16;

/// A file's lines, or why there are none.
pub type Listing = Result<Arc<[String]>, String>;

pub struct Library {
    root: Option<PathBuf>,
    kept: FxHashMap<Name, Listing>,
}

impl Library {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self { root, kept: FxHashMap::default() }
    }

    /// The file that a frame is in, read with the rights of the owners of `totals`' processes.
    pub fn listing(&mut self, frame: &Frame, totals: &Totals) -> Listing {
        let Some(path) = &frame.file else {
            return Err("No source lines are known here. Build with -g, or install the binary's \
                        debug symbols."
                .into());
        };
        if self.kept.len() == MOST_KEPT && !self.kept.contains_key(path) {
            self.kept.clear();
        }
        let read = || {
            let lines = Sources::new(self.root.as_deref(), totals).read(path);
            lines.map(Arc::from).map_err(|error| format!("{error:#}"))
        };
        self.kept.entry(path.clone()).or_insert_with(read).clone()
    }
}
