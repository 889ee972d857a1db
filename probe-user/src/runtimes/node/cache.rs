//! What was read of V8's heap, by address, for as long as it is still there.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::code::Witness;
use crate::target::Process;

/// Only a full collection frees or moves what is kept here. One may go unseen while pauses are
/// sampled, so entries are also checked this often.
const TRUSTED: Duration = Duration::from_millis(100);
const MAX_ENTRIES: usize = 100_000;

pub struct Cache<T> {
    entries: FxHashMap<u64, Entry<T>>,
    /// Entries that were last checked before this are checked again.
    doubted_at: Instant,
}

struct Entry<T> {
    value: T,
    witness: Witness,
    checked_at: Instant,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), doubted_at: Instant::now() }
    }
}

impl<T> Cache<T> {
    pub fn doubt(&mut self) {
        self.doubted_at = Instant::now();
    }

    pub fn get(
        &mut self,
        process: &Process,
        address: u64,
        read: impl FnOnce() -> Option<(T, Witness)>,
    ) -> Option<&mut T> {
        let now = Instant::now();
        let is_stale = self.entries.get_mut(&address).is_none_or(|entry| {
            if entry.checked_at > self.doubted_at && now < entry.checked_at + TRUSTED {
                return false;
            }
            entry.checked_at = now;
            // The last events of a process that has ended still get their names.
            let differs = |&(at, word): &(u64, u64)| process.word(at).is_some_and(|it| it != word);
            entry.witness.iter().any(differs)
        });
        if is_stale {
            self.entries.remove(&address);
            let (value, witness) = read()?;
            if self.entries.len() >= MAX_ENTRIES {
                self.entries.clear();
            }
            self.entries.insert(address, Entry { value, witness, checked_at: now });
        }
        self.entries.get_mut(&address).map(|entry| &mut entry.value)
    }
}
