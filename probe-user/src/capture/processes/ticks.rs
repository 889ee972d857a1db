//! Each process's part of a tick.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::ProcessTable;
use crate::{
    capture::tally::{PeerRates, Rows},
    profile::Tick,
};

const DENSE_NOTE: &str = "Some calls come too close together to time, so their number is worked \
    out from the CPU time that they take, and can be off by a factor of two. Where no \
    sample can be traced to the caller, as with musl, it is far too low. Python's small objects \
    can be off by a factor of five or more, either way.";

impl ProcessTable {
    /// `span` is on the kernel's clock.
    pub fn cut(&mut self, span: Range<u64>, rows: &mut Rows, tick: &mut Tick) {
        let mut peers = FxHashMap::<_, PeerRates>::default();
        for traced in self.ended.iter_mut().chain(self.traced.values_mut()) {
            let program = traced.program();
            traced.estimator.share_rates(peers.entry(program).or_default());
        }
        self.dense_calls.retain(|program, _| peers.contains_key(program));
        for traced in self.ended.iter_mut().chain(self.traced.values_mut()) {
            let dense = self.dense_calls.entry(traced.program()).or_default();
            traced.cut(span.clone(), (&peers[&traced.program()], dense), rows, tick);
            traced.notes().for_each(|note| self.notes.say(note));
        }
        for dense in self.dense_calls.values_mut() {
            if dense.cut(rows) {
                self.notes.say(DENSE_NOTE);
            }
        }
        self.points.costs.retime_fast_path();
    }
}
