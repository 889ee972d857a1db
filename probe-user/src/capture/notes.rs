//! What a capture has to tell its reader.

use indexmap::IndexSet;

const MOST_REMEMBERED: usize = 4096;
const MOST_IN_A_TICK: usize = 100;

/// Says each thing once.
#[derive(Default)]
pub struct Notes {
    said: IndexSet<String>,
    new: Vec<String>,
}

impl Notes {
    pub fn say(&mut self, note: impl Into<String>) {
        let note = note.into();
        if self.said.len() >= MOST_REMEMBERED {
            self.said.drain(..MOST_REMEMBERED / 2);
        }
        if self.said.insert(note.clone()) {
            self.new.push(note);
        }
    }

    pub fn take(&mut self) -> Vec<String> {
        let left_out = self.new.drain(MOST_IN_A_TICK.min(self.new.len())..).count();
        self.new.extend((left_out > 0).then(|| format!("{left_out} more notes are left out.")));
        std::mem::take(&mut self.new)
    }
}
