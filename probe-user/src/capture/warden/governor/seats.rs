//! Which processes of a crowd may have armed probes.

use std::collections::BTreeSet;

use super::{Governor, keys_of};

const THINNED_AT_ONCE: usize = 4;

impl Governor {
    /// The processes that have armed probes.
    fn seated(&self) -> BTreeSet<u32> {
        let next = |&pid: &u32| self.armed.range(keys_of(pid + 1).start()..).next();
        let first = self.armed.keys().next().map(|key| key.0);
        std::iter::successors(first, |pid| next(pid).map(|(key, _)| key.0)).collect()
    }

    pub(super) fn has_seat(&self, pid: u32, is_busy: bool) -> bool {
        self.budget.is_infinite()
            || self.armed.range(keys_of(pid)).next().is_some()
            || self.seated().len() < self.population.seats(is_busy)
    }

    /// Disarms some probes of the idlest process, if too many have come since they were armed. Says
    /// whether any has gone without for that reason, since the last call.
    pub fn thin_out(&mut self) -> bool {
        let (seated, weight) = (self.seated(), |pid: &u32| self.population.weight(*pid));
        // One seat is kept free, for a process that turns busy.
        if self.budget.is_finite()
            && seated.len() >= self.population.seats(true)
            && let Some(idlest) = seated.into_iter().min_by(|a, b| weight(a).total_cmp(&weight(b)))
        {
            let keys = Vec::from_iter(self.armed.range(keys_of(idlest)).map(|(&key, _)| key));
            keys.into_iter().take(THINNED_AT_ONCE).for_each(|key| self.disarm(key));
            self.is_crowded = true;
        }
        std::mem::take(&mut self.is_crowded)
    }
}
