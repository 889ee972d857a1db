//! Holds what the samples claim against what the memory that they come from can contain.

use super::cohorts::{Amount, Estimate, Left};

/// How far a site's rate may be off, as a factor.
const RATE_DOUBT: f64 = 2.5;
/// Sites are not scaled up for more of the time than this, in which their calls were not counted.
const MOST_UNCOUNTED_SHARE: f64 = 0.75;
/// A figure takes this many samples, or half of the site's calls.
pub const FEWEST_SAMPLES: f64 = 2.0;
/// A block that is filled in late looks replaced, but only this many such make a case, and only if
/// nearly all of a site's are so and they explain the growth.
const FEWEST_SUSPECTS: f64 = 12.0;
/// Where most samples have gone, the rest may be a chance likeness unless they come from this many
/// stretches of time.
pub const FEWEST_COHORTS: usize = 3;
/// Blocks that have likely gone count only if they fit the growth to within this factor.
const CLOSE_FIT: f64 = 1.5;
/// Where less than this share of the samples is in doubt, the rest decides.
pub const NEGLIGIBLE_SHARE: f64 = 0.1;

/// The memory in use that some sites allocate from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub bytes: u64,
    /// Since the capture began.
    pub grown_bytes: u64,
    /// What that comes to at most, if the count lags behind.
    pub most_grown_bytes: u64,
    /// The growth is of these sites' blocks alone, and no chance high of a level that swings.
    pub is_counted: bool,
    /// Of the time in which it grew, this much passed before the sites' calls were counted.
    pub uncounted_share: f64,
}

#[derive(Debug)]
pub struct Claim {
    pub estimate: Estimate,
    /// Its blocks were seen being freed while they still looked alive.
    pub is_replaced: bool,
    /// Every free was seen, so it holds even if its pages were never touched.
    pub is_proven: bool,
    /// Many of its blocks die after a while, so what it holds need not be growth.
    pub turns_over: bool,
    /// It makes larger blocks of smaller ones, so only a part of what it is given is new.
    pub resizes: bool,
    /// Its calls were counted, not estimated.
    pub is_exact: bool,
    /// They may be off by several times, and no counter corrects that.
    pub is_rough: bool,
    /// Its samples that are sure to be left: each size, with how many.
    pub sure_sizes: Vec<(u64, f64)>,
    /// What its blocks take in the heap, for each byte of theirs.
    pub overhead: f64,
}

/// What is left of each claim's site, or `None` where that can't be told.
///
/// Doubtful blocks count only as far as memory has grown beyond what the sure ones explain.
pub fn settle(claims: &[Claim], usage: Usage) -> Vec<Option<Amount>> {
    let grown = usage.grown_bytes as f64;
    // A site that holds more than the growth has replaced older blocks, and explains none of it.
    let sure = claims.iter().map(|claim| claim.estimate.left.sure.bytes);
    let mut unexplained = grown - sure.filter(|&it| it <= RATE_DOUBT * grown).sum::<f64>();

    let mut order = Vec::from_iter(0..claims.len());
    order.sort_by(|&a, &b| surviving_share(&claims[b]).total_cmp(&surviving_share(&claims[a])));
    let mut settled = vec![None; claims.len()];
    for index in order {
        let (claim, it) = (&claims[index], &claims[index].estimate);
        if it.samples < FEWEST_SAMPLES.min(it.allocated.blocks / 2.0) {
            continue;
        }
        let is_likely = surviving_share(claim) >= 0.5;
        let is_main_cause = move |amount: Amount| amount.bytes >= unexplained / CLOSE_FIT;
        // Of a block that is resized, only the last of many can survive.
        let is_spread = is_likely
            || claim.is_proven
            || it.surviving_cohorts >= FEWEST_COHORTS
            || (claim.resizes && is_main_cause(it.left.doubtful));
        let mut in_doubt = it.left.doubtful;
        let Left { sure, doubtful, suspect, replaced } = it.samples_left;
        if is_likely {
            in_doubt.add(it.left.suspect);
            in_doubt.add(it.left.replaced);
        } else if suspect.blocks >= FEWEST_SUSPECTS.max((1.0 - NEGLIGIBLE_SHARE) * it.samples)
            && is_main_cause(it.left.suspect)
        {
            in_doubt.add(it.left.suspect);
        }
        if claim.resizes && is_likely && unexplained > grown / 2.0 {
            in_doubt = in_doubt.times((unexplained / in_doubt.bytes).min(1.0));
        }
        // What is left over after the main cause may be only that one's error.
        let fits = match is_likely {
            true => in_doubt.bytes <= RATE_DOUBT * unexplained,
            false => {
                usage.is_counted
                    && unexplained > grown / 2.0
                    && in_doubt.bytes <= CLOSE_FIT * unexplained
            }
        };
        let mut left = if is_spread { it.left.sure } else { Amount::default() };
        let negligible = NEGLIGIBLE_SHARE * it.samples;
        let is_admitted = fits && is_spread && (claim.resizes || !claim.is_replaced);
        if is_admitted && in_doubt.bytes > 0.0 {
            left.add(in_doubt);
            unexplained -= in_doubt.bytes;
        } else if (doubtful.blocks + suspect.blocks + replaced.blocks > negligible
            && sure.blocks < negligible.max(doubtful.blocks))
            || in_doubt.bytes.min(unexplained) > (grown / 4.0).max(left.bytes)
        {
            continue;
        }
        settled[index] = match left.bytes / usage.bytes.max(1) as f64 {
            share if claim.is_proven || share <= 1.0 => Some(left),
            share => (share <= RATE_DOUBT).then(|| left.times(1.0 / share)),
        };
    }
    if usage.is_counted {
        fit_to_growth(claims, &mut settled, usage);
    }
    settled
}

fn surviving_share(Claim { estimate, .. }: &Claim) -> f64 {
    (estimate.samples_left.sure.blocks + estimate.samples_left.doubtful.blocks) / estimate.samples
}

/// Scales the estimated sites that keep their blocks, so that all add up to the allocator's count.
/// The samples then decide only how they share it.
fn fit_to_growth(claims: &[Claim], settled: &mut [Option<Amount>], usage: Usage) {
    let (grown, most) = (usage.grown_bytes as f64, usage.most_grown_bytes as f64);
    let in_heap = |claim: &Claim, left: &Amount| left.bytes * claim.overhead;
    let is_scaled = |claim: &Claim, left: &Amount| {
        !claim.is_exact && !claim.turns_over && in_heap(claim, left) <= RATE_DOUBT * grown
    };
    let [mut scaled, mut exact, mut turning] = [0.0; 3];
    for (claim, left) in claims.iter().zip(&*settled).filter_map(|(it, left)| Some((it, (*left)?)))
    {
        *match is_scaled(claim, &left) {
            true => &mut scaled,
            false if claim.is_exact && !claim.turns_over => &mut exact,
            false => &mut turning,
        } += in_heap(claim, &left);
    }
    // Any part of what the others hold may be growth too.
    let factor = 1_f64.max((grown - exact - turning) / scaled).min((most - exact) / scaled);
    let largest = RATE_DOUBT / (1.0 - usage.uncounted_share.min(MOST_UNCOUNTED_SHARE));
    if (1.0 / RATE_DOUBT..=largest).contains(&factor) {
        for (claim, left) in claims.iter().zip(settled) {
            *left = left.map(|it| if is_scaled(claim, &it) { it.times(factor) } else { it });
        }
    }
}
