//! Finds the functions that use a string or call a function, which is how code without names is
//! recognised.

use std::{collections::BTreeSet, ops::Range};

use super::{
    Binary, Rule, Slot,
    arch::{self, CALL_BYTES, Destination, Flow},
};

/// Segments are read this much at a time, to keep memory flat on huge files.
const CHUNK_BYTES: u64 = 1 << 20;
/// The longest text that is searched for, and so how far chunks overlap.
const MAX_TEXT_BYTES: u64 = 256;
/// More uses than this mean a hostile file, or a search that can't single anything out.
const MAX_MATCHES: usize = 4096;

impl Binary {
    /// Where a text stands. A match may be the tail of a longer string, so each range runs from
    /// the start of that string to the match.
    pub fn find_text(&self, text: &str) -> Vec<Range<u64>> {
        let finder = memchr::memmem::Finder::new(text);
        let mut found = Vec::new();
        for (address, bytes) in self.chunks(false) {
            for at in finder.find_iter(&bytes).take(MAX_MATCHES.saturating_sub(found.len())) {
                let start = memchr::memrchr(0, &bytes[..at]).map_or(at, |end| end + 1);
                found.push(address + start as u64..address + at as u64 + 1);
            }
        }
        found
    }

    /// The address of each copy of some data.
    pub fn find_bytes<'a>(&'a self, data: &'a [u8]) -> impl Iterator<Item = u64> + 'a {
        self.chunks(false).flat_map(move |(address, bytes)| {
            let found = memchr::memmem::find_iter(&bytes, data).take(MAX_MATCHES);
            found.map(|at| address + at as u64).collect::<Vec<_>>()
        })
    }

    /// The starts of the functions whose code takes an address within `data`.
    pub fn users_of(&self, data: &Range<u64>) -> BTreeSet<u64> {
        self.functions_mentioning(data, |body| {
            let mut addresses = body.instructions.iter().filter_map(|code| code.data_address());
            addresses.any(|address| data.contains(&address))
        })
    }

    /// The starts of the functions that call `function` directly, at least `times` times.
    pub fn callers_of(&self, function: u64, times: usize) -> BTreeSet<u64> {
        self.functions_mentioning(&(function..function + 1), |body| {
            self.callees(body).filter(|&callee| callee == function).count() >= times
        })
    }

    /// The function that the code at `start` is the cold part of, or else `start`. A cold part jumps
    /// back into its function, which linkers put after it, and which begins without a frame.
    pub fn whole_function(&self, start: u64) -> u64 {
        let code = self.body(start).into_iter().flat_map(|body| body.instructions);
        let rejoined = code.filter_map(|instruction| match instruction.flow() {
            Flow::Branch(target) | Flow::Jump(Destination::Address(target)) => {
                Some(self.function(target)?.start).filter(|&function| function != target)
            }
            _ => None,
        });
        let has_no_frame = |function: &u64| {
            matches!(
                self.frames.rule(*function),
                Some(Rule::Caller { cfa: Slot::Sum(0, CALL_BYTES), .. })
            )
        };
        let parts = BTreeSet::from_iter(rejoined.chain([start]));
        parts.into_iter().rfind(has_no_frame).unwrap_or(start)
    }

    /// Looks for what could mention such an address, which is far quicker than decoding everything,
    /// and then lets `confirms` read each function found.
    fn functions_mentioning(
        &self,
        targets: &Range<u64>,
        confirms: impl Fn(&super::Body) -> bool,
    ) -> BTreeSet<u64> {
        let mut suspects = BTreeSet::new();
        for (address, bytes) in self.chunks(true) {
            for here in arch::mentions(&bytes, address, targets) {
                if suspects.len() < MAX_MATCHES {
                    suspects.extend(self.function(here).map(|function| function.start));
                }
            }
        }
        suspects.retain(|&start| self.body(start).is_some_and(|body| confirms(&body)));
        suspects
    }

    fn chunks(&self, only_code: bool) -> impl Iterator<Item = (u64, Vec<u8>)> {
        let segments = self.segments.iter().filter(move |segment| segment.executable || !only_code);
        segments.flat_map(move |segment| {
            segment.addresses.clone().step_by(CHUNK_BYTES as usize).filter_map(move |start| {
                let end =
                    start.saturating_add(CHUNK_BYTES + MAX_TEXT_BYTES).min(segment.addresses.end);
                Some((start, self.bytes(start..end)?))
            })
        })
    }
}
