//! What sites hold of a managed heap, by their samples; and where rates are rough, by its growth.

use rustc_hash::FxHashMap;

use super::{
    Usage,
    bounds::{Claim, FEWEST_COHORTS, FEWEST_SAMPLES, NEGLIGIBLE_SHARE},
    cohorts::{Amount, Left},
};

/// How far the rate of Python's small objects is usually off at most, as a factor.
const ROUGH_RATE_DOUBT: f64 = 8.0;
/// In a process that works in bursts, windows seldom reach what comes late in one, and its rate can be
/// any number of times too low. This many survivors, of a size that has grown, make up for that.
const CONVINCING_SURVIVORS: f64 = 4.0;

/// What is left of each claim's site, or `None` where that can't be told. `class_shares` has the part
/// of the growth that each size of block has, where that is known.
pub fn settle(
    claims: &[Claim],
    usage: Usage,
    class_shares: Option<&FxHashMap<u64, f64>>,
) -> Vec<Option<Amount>> {
    let mut settled = Vec::from_iter(claims.iter().map(by_samples));
    if usage.is_counted {
        fit_to_growth(claims, &mut settled, usage.grown_bytes as f64, class_shares);
    }
    settled.into_iter().map(|left| left.filter(|it| it.bytes <= usage.bytes as f64)).collect()
}

fn by_samples(Claim { estimate: it, .. }: &Claim) -> Option<Amount> {
    let Left { sure, doubtful, .. } = it.samples_left;
    let is_clear = doubtful.blocks <= sure.blocks.max(NEGLIGIBLE_SHARE * it.samples);
    let is_spread = 2.0 * sure.blocks >= it.samples
        || sure.blocks >= CONVINCING_SURVIVORS.max(it.samples / 4.0)
        || it.sure_cohorts >= FEWEST_COHORTS;
    let left = if is_spread { it.left.sure } else { Amount::default() };
    (is_clear && it.samples >= FEWEST_SAMPLES).then_some(left)
}

/// The samples then decide only how sites share the growth of each size, or else all of it.
fn fit_to_growth(
    claims: &[Claim],
    settled: &mut [Option<Amount>],
    grown: f64,
    class_shares: Option<&FxHashMap<u64, f64>>,
) {
    let class_of = |size: u64| if class_shares.is_some() { size } else { 0 };
    // A site's classes, each with its share of the site's bytes and its number of survivors.
    let parts = |claim: &Claim| {
        let bytes: f64 = claim.sure_sizes.iter().map(|&(size, blocks)| size as f64 * blocks).sum();
        let part = |&(size, blocks)| (class_of(size), size as f64 * blocks / bytes, blocks);
        Vec::from_iter(claim.sure_sizes.iter().map(part))
    };
    let all = claims.iter().zip(settled).filter_map(|(claim, left)| Some((claim, left.as_mut()?)));
    // One that holds far more than the growth has replaced older objects, and explains none of it.
    let scaled = Vec::from_iter(all.filter(|(claim, left)| {
        claim.is_rough
            && !claim.is_exact
            && left.bytes > 0.0
            && left.bytes <= ROUGH_RATE_DOUBT * grown
    }));
    let mut classes = FxHashMap::<u64, (f64, f64)>::default();
    for (claim, left) in &scaled {
        for (class, share, survivors) in parts(claim) {
            let sum = classes.entry(class).or_default();
            *sum = (
                sum.0 + share * left.bytes,
                sum.1 + if claim.turns_over { 0.0 } else { survivors },
            );
        }
    }
    let factor_of = |class: u64| {
        let (claimed, survivors) = classes[&class];
        let share = class_shares.map(|shares| shares.get(&class).copied().unwrap_or(0.0));
        let factor = share.unwrap_or(1.0) * grown / claimed;
        let is_backed = share.is_some() && survivors >= CONVINCING_SURVIVORS;
        if is_backed || factor <= ROUGH_RATE_DOUBT {
            factor.max(1.0 / ROUGH_RATE_DOUBT)
        } else {
            1.0
        }
    };
    for (claim, left) in scaled {
        *left = left.times(
            parts(claim).into_iter().map(|(class, share, _)| share * factor_of(class)).sum(),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::tally::survivors::{cohorts::Standing, site::Site};

    /// Of a rough site that is thought to have made that many bytes, and whose samples are all left.
    fn claim(size: u64, bytes: f64) -> Claim {
        let mut site = Site { is_rough: true, is_estimated: true, ..Site::default() };
        site.cohorts.add_allocated(Amount { blocks: bytes / size as f64, bytes });
        (0..10).for_each(|_| site.cohorts.add_sample(1, size));
        site.cohorts.cut(2);
        let left = Amount { blocks: 10.0, bytes: 10.0 * size as f64 };
        site.cohorts.add_survivor(1, left, Standing::Sure);
        site.sure_sizes.insert(size, 10.0);
        site.claim(2).unwrap()
    }

    #[test]
    fn a_site_gets_the_growth_of_its_own_size_and_not_of_one_that_no_sample_has() {
        let mut random = fastrand::Rng::with_seed(17);
        let shares = FxHashMap::from_iter([(32, 0.02), (64, 0.38), (96, 0.6)]);
        let grown_bytes = 100_000_000;
        let usage =
            Usage { bytes: 2 * grown_bytes, grown_bytes, is_counted: true, ..Usage::default() };
        for _ in 0..200 {
            let truths = [(32, 2e6), (64, 38e6)];
            let claims =
                truths.map(|(size, bytes)| claim(size, bytes * 2f64.powi(random.i32(-8..3))));
            for (left, (_, truth)) in settle(&claims, usage, Some(&shares)).into_iter().zip(truths)
            {
                assert!((left.unwrap().bytes / truth - 1.0).abs() < 0.01, "{left:?}: {claims:?}");
            }
        }
    }
}
