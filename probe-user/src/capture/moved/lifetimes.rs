//! How long the objects of one site live, from samples that are followed for a while each.
//!
//! This is the Kaplan-Meier estimate. Ages are cut into stages, and
//!
//!     share alive in stage k = Π (1 − died[j] ÷ reached[j]), for j up to k
//!
//! So a sample that is lost from sight counts for the stages that it reached, and for no others.

/// The first stage ends at this age, and each of the others is this many times older at its end.
const FIRST_STAGE_NS: f64 = 0.5e9;
const STAGE_FACTOR: f64 = 1.5;
const STAGES: usize = 32;
const FEWEST_SAMPLES: u32 = 2;

/// What one look found of one sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sighting {
    /// The age at which it was last found alive before, if it ever was.
    pub known_age_ns: Option<u64>,
    /// Its age now, unless it is dead.
    pub age_ns: Option<u64>,
}

/// By stage, as far as any sample has come.
#[derive(Default)]
pub struct Lifetimes(Vec<Stage>);

#[derive(Clone, Copy, Default)]
struct Stage {
    reached: u32,
    died: u32,
}

fn end_ns(stage: usize) -> f64 {
    FIRST_STAGE_NS * STAGE_FACTOR.powi(stage as i32)
}

fn stage_of(age_ns: u64) -> usize {
    (0..STAGES - 1).take_while(|&stage| end_ns(stage) <= age_ns as f64).count()
}

impl Lifetimes {
    /// A dead sample is taken to have died just after it was last found alive.
    pub fn add(&mut self, Sighting { known_age_ns, age_ns }: Sighting) {
        let known = known_age_ns.map(stage_of);
        let last = age_ns.map(stage_of).max(known).unwrap_or(0);
        self.0.resize(self.0.len().max(last + 1), Stage::default());
        for stage in &mut self.0[known.map_or(0, |known| known + 1)..=last] {
            stage.reached = stage.reached.saturating_add(1);
        }
        self.0[last].died = self.0[last].died.saturating_add(age_ns.is_none().into());
    }

    /// The share still alive of what was allocated evenly over that long. One sample proves
    /// nothing: neither a lone survivor among garbage, nor a lone death among survivors.
    pub fn live_share(&self, length_ns: u64) -> Option<f64> {
        self.0.first().filter(|first| first.reached >= FEWEST_SAMPLES)?;
        let length_ns = length_ns.max(1) as f64;
        let (mut alive, mut sum, mut from_ns) = (1.0, 0.0, 0.0);
        for (index, &Stage { reached, died }) in self.0.iter().enumerate() {
            alive *= match (reached.saturating_sub(died), died) {
                (0 | 1, _) if index == 0 => 0.0,
                (_, 0 | 1) if index > 0 => 1.0,
                (passed, _) => f64::from(passed) / f64::from(reached.max(1)),
            };
            let to_ns = end_ns(index).min(length_ns);
            sum += alive * (to_ns - std::mem::replace(&mut from_ns, to_ns));
        }
        Some((sum + alive * (length_ns - from_ns)) / length_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::SECOND_NS;

    const LENGTH_NS: u64 = 60 * SECOND_NS;

    /// Objects that are looked at five times a second, and lost from sight at random.
    fn share(seed: u64, lifetime_ns: impl Fn(&mut fastrand::Rng) -> u64) -> f64 {
        let (mut random, mut lifetimes) = (fastrand::Rng::with_seed(seed), Lifetimes::default());
        for _ in 0..2000 {
            let (lifetime_ns, oldest_ns) = (lifetime_ns(&mut random), random.u64(..LENGTH_NS));
            let mut known_age_ns = None;
            for age_ns in (random.u64(..SECOND_NS / 5)..oldest_ns).step_by(SECOND_NS as usize / 5) {
                let age_ns = (age_ns < lifetime_ns).then_some(age_ns);
                lifetimes.add(Sighting { known_age_ns, age_ns });
                known_age_ns = age_ns;
                if age_ns.is_none() || random.u8(..50) == 0 {
                    break;
                }
            }
        }
        lifetimes.live_share(LENGTH_NS).unwrap()
    }

    #[test]
    fn the_live_share_follows_from_lifetimes_although_most_samples_are_lost() {
        for seed in 0..5 {
            assert_eq!((share(seed, |_| 0), share(seed, |_| u64::MAX)), (0.0, 1.0));
            let a_tenth = share(seed, |random| if random.u8(..10) == 0 { u64::MAX } else { 0 });
            assert!((0.07..0.13).contains(&a_tenth), "{a_tenth}");
            let replaced = share(seed, |_| LENGTH_NS / 10);
            assert!((0.07..0.15).contains(&replaced), "{replaced}");
        }
    }

    #[test]
    fn one_sample_gives_no_figure_and_one_survivor_no_live_bytes() {
        let mut lifetimes = Lifetimes::default();
        lifetimes.add(Sighting { known_age_ns: None, age_ns: Some(SECOND_NS) });
        assert_eq!(lifetimes.live_share(LENGTH_NS), None);
        lifetimes.add(Sighting { known_age_ns: None, age_ns: None });
        assert_eq!(lifetimes.live_share(LENGTH_NS), Some(0.0));
    }
}
