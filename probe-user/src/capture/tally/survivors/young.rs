//! One sampled object from its birth until it has gone, or has lasted long enough to be looked at
//! only once a tick.

use super::{Fingerprint, SampledBlock, fingerprint::Likeness};
use crate::runtimes::{Contents, Mutability, Object, Sight};

const MS: u64 = 1_000_000;
/// The time between looks doubles from this, and begins anew with each collection.
const FIRST_REST_NS: u64 = 8 * MS;
const MOST_DOUBLINGS: u32 = 8;
/// An object that was merely in use at its first collection goes with the second. Where that takes
/// longer than this, the looks in each tick find out in time.
const SECOND_COLLECTION_NS: u64 = 400 * MS;
/// Without a collector, garbage is soon caught being free, or being something else.
const PROBATION_LOOKS: u32 = 5;
/// For one that can't be read, and would hold up those after it.
const MOST_LOOKS: u32 = 12;
/// As many as the kernel copies.
const GLIMPSED_WORDS: usize = 6;

pub struct Young {
    pub block: SampledBlock,
    /// Its first fingerprint, and its latest.
    first: Option<Fingerprint>,
    latest: Option<Fingerprint>,
    is_suspect: bool,
    was_unmarked: bool,
    /// When it was found to have survived, and the count of collections then.
    survived: Option<(u64, u64)>,
    collections: u64,
    /// Since the count last changed.
    looks: u32,
    due_ns: u64,
    outcome: Option<Outcome>,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Gone,
    Lasts,
    /// It is left out of the sample, whatever became of it.
    Missed,
}

pub struct Fate {
    pub block: SampledBlock,
    /// How it looked at first.
    pub first: Option<Fingerprint>,
    /// `None` if it has gone.
    pub latest: Option<Fingerprint>,
    /// It changed before it could be told from a later object in its place.
    pub is_suspect: bool,
    /// It had survived a collection.
    pub had_lasted: bool,
}

impl Young {
    /// `glimpse` is the kernel's copy of its start, where there is one: `None` within if it had gone.
    pub fn new(block: SampledBlock, glimpse: Option<Option<Fingerprint>>) -> Self {
        Self {
            block,
            first: glimpse.flatten(),
            latest: None,
            is_suspect: false,
            was_unmarked: false,
            survived: None,
            collections: block.object.map_or(0, |it| it.collections),
            looks: 0,
            due_ns: 0,
            outcome: (glimpse == Some(None)).then_some(Outcome::Gone),
        }
    }

    pub fn object(&self) -> Object {
        self.block.object.unwrap_or_default()
    }

    /// `telling` is `ObjectReader::telling_collections`.
    pub fn is_too_late(&self, collections: u64, telling: u64) -> bool {
        self.survived.is_none() && collections.saturating_sub(self.object().collections) > telling
    }

    /// Whether to look at it now, when that many collections have begun.
    pub fn is_due(&mut self, collections: u64, telling: u64, now_ns: u64) -> bool {
        if self.outcome.is_none() && self.is_too_late(collections, telling) {
            self.outcome = Some(if self.was_unmarked { Outcome::Gone } else { Outcome::Missed });
        }
        if std::mem::replace(&mut self.collections, collections) != collections {
            (self.looks, self.due_ns) = (0, 0);
        }
        let has_met_one = telling == 0 || collections > self.object().collections;
        self.outcome.is_none() && has_met_one && now_ns >= self.due_ns
    }

    pub fn saw(&mut self, sight: Sight, telling: u64, now_ns: u64) {
        self.due_ns = now_ns + (FIRST_REST_NS << self.looks.min(MOST_DOUBLINGS));
        self.looks += 1;
        match sight {
            Sight::Judged { is_first: false, .. } if self.survived.is_none() => {
                self.outcome = Some(Outcome::Missed)
            }
            Sight::Judged { contents: None, .. } => self.outcome = Some(Outcome::Gone),
            Sight::Judged { contents: Some(contents), is_first } => {
                let (since_ns, collections) =
                    *self.survived.get_or_insert((now_ns, self.collections));
                let has_lasted = match telling {
                    0 => self.looks >= PROBATION_LOOKS,
                    // The verdict on show may still be the first one.
                    _ => {
                        (!is_first && self.collections > collections.saturating_add(1))
                            || now_ns >= since_ns + SECOND_COLLECTION_NS
                    }
                };
                let is_same = self.compare(&contents, telling == 0);
                self.outcome = if is_same {
                    has_lasted.then_some(Outcome::Lasts)
                } else {
                    Some(Outcome::Gone)
                };
            }
            Sight::Unmarked => self.was_unmarked = true,
            Sight::Unknown if self.looks < MOST_LOOKS => {}
            Sight::Unknown => self.outcome = Some(Outcome::Missed),
        }
    }

    /// Whether it may still be the same object. Only `is_unproven` ones are judged by their contents.
    fn compare(&mut self, contents: &Contents, is_unproven: bool) -> bool {
        let Object { bytes, mutability, .. } = self.object();
        let of = |words: &[u64]| Fingerprint::of(words, contents.address, bytes);
        let now = of(&contents.words);
        let before = self.latest.replace(now).or(self.first).unwrap_or(now);
        let first = *self.first.get_or_insert(now);
        self.block.address = contents.address;
        match (before.likeness(&now), mutability) {
            _ if !is_unproven => {}
            (Likeness::Different, _) | (Likeness::Similar, Mutability::Constant) => return false,
            (Likeness::Similar, _) => self.is_suspect = true,
            (Likeness::Same, Mutability::Recycled) => {
                self.is_suspect |= first != of(&contents.words[..GLIMPSED_WORDS])
            }
            (Likeness::Same, _) => {}
        }
        true
    }

    pub fn is_settled(&self) -> bool {
        self.outcome.is_some()
    }

    pub fn fate(self) -> Option<Fate> {
        let outcome = self.outcome.filter(|&it| it != Outcome::Missed)?;
        let Self { block, first, is_suspect, .. } = self;
        let latest = self.latest.filter(|_| outcome == Outcome::Lasts);
        Some(Fate { block, first, latest, is_suspect, had_lasted: self.survived.is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TELLING: u64 = 1;

    /// Whether it lasted, for an object whose place a kept look-alike takes once it has gone. It is
    /// looked at after each of `counts` collections.
    fn verdict(is_kept: bool, counts: &[u64]) -> Option<bool> {
        let object = Some(Object { bytes: 64, ..Object::default() });
        let mut young = Young::new(SampledBlock { object, ..SampledBlock::default() }, None);
        for (&count, now_ns) in counts.iter().zip((0..).step_by(10 * MS as usize)) {
            if young.is_due(count, TELLING, now_ns) {
                let is_there = is_kept || count > TELLING;
                let contents = is_there.then_some(Contents { address: 4096, words: [7; 8] });
                young.saw(Sight::Judged { contents, is_first: count <= TELLING }, TELLING, now_ns);
            }
        }
        assert!(young.is_settled(), "{counts:?}");
        Some(young.fate()?.latest.is_some())
    }

    #[test]
    fn an_object_is_judged_rightly_or_left_out_whatever_became_of_it() {
        let (mut random, mut judged) = (fastrand::Rng::with_seed(17), 0);
        for _ in 0..1000 {
            let (pace, mut count) = (0.1 + 3.0 * random.f64(), 0.0);
            let counts = Vec::from_iter((0..200).map(|_| {
                count += pace * random.f64();
                count as u64
            }));
            let is_seen = counts.contains(&TELLING);
            assert_eq!(verdict(true, &counts), is_seen.then_some(true), "{counts:?}");
            assert_eq!(verdict(false, &counts), is_seen.then_some(false), "{counts:?}");
            judged += u32::from(is_seen);
        }
        assert!((100..950).contains(&judged), "{judged}");
    }
}
