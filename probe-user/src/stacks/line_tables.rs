//! Each module's [`Lines`], read on a thread of its own so that they need not be waited for.

use std::{
    sync::{
        Arc, Weak,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::lines::Lines;
use crate::runtimes::{Module, ModuleId};

#[derive(Default)]
pub struct LineTables {
    /// How long one tick may be held up; `None` for as long as it takes.
    patience: Option<Duration>,
    deadline: Option<Instant>,
    tables: FxHashMap<ModuleId, Table>,
    pub notes: Vec<String>,
}

struct Table {
    module: Weak<Module>,
    /// They know only symbols while `coming` is set.
    lines: Lines,
    coming: Option<mpsc::Receiver<(Lines, Vec<String>)>>,
}

impl Table {
    fn receive(&mut self, patience: Duration, notes: &mut Vec<String>) {
        let Some(coming) = &self.coming else { return };
        match coming.recv_timeout(patience) {
            Ok((lines, said)) => {
                (self.lines, self.coming) = (lines, None);
                notes.extend(said);
            }
            Err(RecvTimeoutError::Disconnected) => self.coming = None,
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

impl LineTables {
    pub fn new(patience: Option<Duration>) -> Self {
        Self { patience, ..Self::default() }
    }

    /// Takes in what has been read meanwhile, and forgets the modules that are gone.
    pub fn begin_tick(&mut self) {
        self.deadline = self.patience.map(|patience| Instant::now() + patience);
        self.tables.retain(|_, table| table.module.strong_count() > 0);
        self.tables.values_mut().for_each(|table| table.receive(Duration::ZERO, &mut self.notes));
    }

    pub fn are_all_read(&self) -> bool {
        self.tables.values().all(|table| table.coming.is_none())
    }

    pub fn of(&mut self, module: &Arc<Module>) -> &Lines {
        let table = self.tables.entry(module.id).or_insert_with(|| {
            let ((done, coming), read) = (mpsc::channel(), module.clone());
            // Without a thread, the channel closes and the symbols have to do.
            _ = thread::Builder::new().spawn(move || {
                let mut notes = Vec::new();
                _ = done.send((Lines::read(&read, &mut notes), notes));
            });
            let (lines, coming) = (Lines::of_symbols(module), Some(coming));
            let mut table = Table { module: Arc::downgrade(module), lines, coming };
            let left = self.deadline.map(|deadline| deadline.duration_since(Instant::now()));
            table.receive(left.unwrap_or(Duration::MAX), &mut self.notes);
            if table.coming.is_some() {
                self.notes.push(format!(
                    "The lines of {} are slow to read, so its first figures come without them.",
                    module.binary.file_name()
                ));
            }
            table
        });
        &table.lines
    }
}
