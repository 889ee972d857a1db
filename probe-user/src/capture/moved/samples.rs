//! Sampled objects, and what became of each in a collection.

use rustc_hash::FxHashMap;

use super::{Kin, lifetimes::Sighting};
use crate::runtimes::hotspot::Header;

/// Each takes a read or two after every collection.
const MOST_SAMPLES: usize = 2048;
const MOST_OF_A_KIN: usize = 64;
/// In the old generation, where only a marking tells more of them.
const MOST_OLD: usize = 1024;
const MOST_OLD_OF_A_KIN: usize = 16;
/// Objects that are made closer together tend to share their fate.
const SPACING_NS: u64 = 20_000_000;

/// An object as a probe saw it.
#[derive(Clone, Copy, Debug)]
pub struct NewObject {
    pub kin: Kin,
    pub address: u64,
    pub bytes: u64,
    pub born_ns: u64,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    /// Its address is the latest that is known.
    object: NewObject,
    class: u32,
    /// How often it has been copied. `None` for one so large that it never is.
    copies: Option<u8>,
    known_age_ns: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Samples {
    followed: Vec<Sample>,
    /// By kin: how many are followed, and when the latest was made.
    kins: FxHashMap<Kin, (usize, u64)>,
    old: Vec<Sample>,
    pub sightings: Vec<(Kin, Sighting)>,
}

enum Fate {
    Alive,
    /// Young collections tell no more of it.
    Promoted,
    Dead,
    /// Its place has been filled again, which happens to survivors and garbage alike.
    Lost,
}

impl Sample {
    /// `None` unless the header may be its own.
    fn age_in(&self, header: Option<Header>) -> Option<Option<u8>> {
        match header {
            Some(Header::InPlace { class, age }) if class == self.class => Some(age),
            _ => None,
        }
    }

    fn after_collection(&mut self, header_at: impl Fn(u64) -> Option<Header>) -> Fate {
        match (header_at(self.object.address), self.copies) {
            (header, None) => self.age_in(header).map_or(Fate::Dead, |_| Fate::Alive),
            (Some(Header::Forwarded(address)), Some(copies)) => {
                let Some(age) = self.age_in(header_at(address)) else { return Fate::Lost };
                (self.object.address, self.copies) = (address, Some(copies + 1));
                // A copy into the old generation leaves the age as it was.
                if age == self.copies { Fate::Alive } else { Fate::Promoted }
            }
            (header, Some(_)) => self.age_in(header).map_or(Fate::Lost, |_| Fate::Dead),
        }
    }

    /// `None` if it is dead.
    fn seen(&mut self, alive_ns: Option<u64>) -> (Kin, Sighting) {
        let age_ns = alive_ns.map(|at_ns| at_ns.saturating_sub(self.object.born_ns));
        let age_ns = age_ns.and(age_ns.max(self.known_age_ns));
        let known_age_ns = std::mem::replace(&mut self.known_age_ns, age_ns);
        (self.object.kin, Sighting { known_age_ns, age_ns })
    }
}

impl Samples {
    /// No collection has begun since it was made.
    pub fn admit(
        &mut self,
        object: NewObject,
        is_large: bool,
        header_at: impl Fn(u64) -> Option<Header>,
    ) {
        if is_large {
            // Nothing else tells a large object from the next of its class in the same place.
            let place = object.address..object.address.saturating_add(object.bytes);
            self.free_large(|it| place.contains(&it.address));
        }
        let (count, latest_ns) = self.kins.entry(object.kin).or_default();
        if self.followed.len() < MOST_SAMPLES
            && *count < MOST_OF_A_KIN
            && object.born_ns >= *latest_ns + SPACING_NS
            && let Some(Header::InPlace { class, .. }) = header_at(object.address)
            && class != 0
        {
            (*count, *latest_ns) = (*count + 1, object.born_ns);
            let copies = (!is_large).then_some(0);
            self.followed.push(Sample { object, class, copies, known_age_ns: None });
        }
    }

    pub fn has_large(&self) -> bool {
        self.followed.iter().any(|it| it.copies.is_none())
    }

    /// A large object that is garbage keeps its header, but G1 frees its regions.
    pub fn free_large(&mut self, is_freed: impl Fn(&NewObject) -> bool) {
        self.retain(|it, sightings| {
            let is_dead = it.copies.is_none() && is_freed(&it.object);
            sightings.extend(is_dead.then(|| it.seen(None)));
            !is_dead
        });
    }

    /// There has been one young collection since the last call, and no other.
    pub fn collected(&mut self, at_ns: u64, header_at: impl Fn(u64) -> Option<Header>) {
        let mut promoted = Vec::new();
        self.retain(|sample, sightings| {
            let fate = sample.after_collection(&header_at);
            match fate {
                Fate::Alive | Fate::Promoted => sightings.push(sample.seen(Some(at_ns))),
                Fate::Dead => sightings.push(sample.seen(None)),
                Fate::Lost => {}
            }
            promoted.extend(matches!(fate, Fate::Promoted).then_some(*sample));
            matches!(fate, Fate::Alive)
        });
        for sample in promoted {
            let alike = self.old.iter().filter(|it| it.object.kin == sample.object.kin);
            if self.old.len() < MOST_OLD && alike.count() < MOST_OLD_OF_A_KIN {
                self.old.push(sample);
            }
        }
    }

    /// The addresses of those that young collections leave in place, in order.
    pub fn old_addresses(&self) -> Vec<u64> {
        let large = self.followed.iter().filter(|it| it.copies.is_none());
        let mut addresses = Vec::from_iter(large.chain(&self.old).map(|it| it.object.address));
        addresses.sort_unstable();
        addresses
    }

    /// A marking that began at `at_ns` was `asked` about some addresses, and found some `garbage`.
    pub fn marked(
        &mut self,
        at_ns: u64,
        [asked, garbage]: [&[u64]; 2],
        header_at: impl Fn(u64) -> Option<Header>,
    ) {
        let stays = |it: &mut Sample, sightings: &mut Vec<_>| {
            let is_in = |addresses: &[u64]| addresses.binary_search(&it.object.address).is_ok();
            if !is_in(asked) || it.object.born_ns > at_ns {
                return true;
            }
            let is_alive = !is_in(garbage);
            // G1 moves old objects too, in its mixed collections.
            let is_there = it.age_in(header_at(it.object.address)).is_some();
            sightings.extend(is_there.then(|| it.seen(is_alive.then_some(at_ns))));
            is_there && is_alive
        };
        self.old.retain_mut(|it| stays(it, &mut self.sightings));
        self.retain(|it, sightings| it.copies.is_some() || stays(it, sightings));
    }

    /// A full collection leaves no forwarding addresses, and a second young one overwrites them.
    pub fn lose_sight(&mut self, of_old_too: bool) {
        self.old.retain(|_| !of_old_too);
        self.retain(|_, _| false);
    }

    fn retain(&mut self, mut stays: impl FnMut(&mut Sample, &mut Vec<(Kin, Sighting)>) -> bool) {
        for gone in self.followed.extract_if(.., |it| !stays(it, &mut self.sightings)) {
            self.kins.entry(gone.object.kin).and_modify(|(count, _)| *count -= 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(number: u32) -> NewObject {
        let (address, born_ns) = (u64::from(number) * 100, SPACING_NS);
        NewObject { kin: Kin(number), address, bytes: 100, born_ns }
    }

    fn in_place(class: u32, age: u8) -> Option<Header> {
        Some(Header::InPlace { class, age: Some(age) })
    }

    fn found(samples: &mut Samples) -> Vec<(u32, bool)> {
        Vec::from_iter(samples.sightings.drain(..).map(|(kin, it)| (kin.0, it.age_ns.is_some())))
    }

    #[test]
    fn forwarded_objects_live_untouched_ones_are_dead_and_overwritten_ones_tell_nothing() {
        let mut samples = Samples::default();
        (1..=5).for_each(|number| samples.admit(object(number), false, |_| in_place(7, 0)));
        samples.collected(SPACING_NS, |address| match address {
            100..=300 => Some(Header::Forwarded(address + 1000)),
            1100 => in_place(7, 1),
            1200 | 400 => in_place(7, 0),
            _ => in_place(8, 0),
        });
        assert_eq!(found(&mut samples), [(1, true), (2, true), (4, false)]);
        samples.collected(SPACING_NS, |_| in_place(7, 1));
        assert_eq!(found(&mut samples), [(1, false)]);

        assert_eq!(samples.old_addresses(), [1200]);
        for (garbage, is_alive) in [(&[][..], true), (&[1200], false)] {
            samples.marked(SPACING_NS, [&[1200], garbage], |_| in_place(7, 0));
            assert_eq!(found(&mut samples), [(2, is_alive)]);
        }
    }

    #[test]
    fn a_large_object_lives_in_its_place_until_another_takes_that() {
        let mut samples = Samples::default();
        (1..=2).for_each(|number| samples.admit(object(number), true, |_| in_place(7, 0)));
        samples.admit(NewObject { kin: Kin(3), ..object(1) }, true, |_| None);
        samples.collected(SPACING_NS, |_| in_place(7, 0));
        assert_eq!(found(&mut samples), [(1, false), (2, true)]);
    }
}
