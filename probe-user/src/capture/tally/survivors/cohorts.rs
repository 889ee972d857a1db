//! What one site allocated and when, and what share of that its samples show to be left.

/// The fewest samples that a share is taken from, if the site has as many.
const SAMPLES_IN_A_GROUP: u64 = 8;
const MAX_COHORTS: usize = 48;

#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    pub blocks: f64,
    pub bytes: f64,
}

/// Of the sampled blocks, or of all the blocks that they stand for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Left {
    pub sure: Amount,
    /// It looks like a block that is still there, but so might a later one at its address.
    pub doubtful: Amount,
    /// More likely a later one.
    pub suspect: Amount,
    /// The same, where the site was also seen to replace blocks.
    pub replaced: Amount,
}

#[derive(Clone, Copy)]
pub enum Standing {
    Sure,
    Doubtful,
    Suspect,
    Replaced,
}

/// The calls of one stretch of time.
#[derive(Clone, Copy, Default)]
struct Cohort {
    until_ns: u64,
    allocated: Amount,
    sampled: Amount,
    left: Left,
}

#[derive(Default)]
pub struct Cohorts {
    /// Oldest first.
    closed: Vec<Cohort>,
    open: Cohort,
}

/// What the samples of one site come to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub left: Left,
    pub allocated: Amount,
    /// The samples that are old enough to count, and what is left of those.
    pub samples: f64,
    pub samples_left: Left,
    /// From how many stretches of time any is left, and any that is sure.
    pub surviving_cohorts: usize,
    pub sure_cohorts: usize,
}

impl Amount {
    pub fn add(&mut self, other: Self) {
        (self.blocks, self.bytes) = (self.blocks + other.blocks, self.bytes + other.bytes);
    }

    pub fn times(self, factor: f64) -> Self {
        Self { blocks: self.blocks * factor, bytes: self.bytes * factor }
    }
}

impl Left {
    fn add(&mut self, other: Self) {
        self.sure.add(other.sure);
        self.doubtful.add(other.doubtful);
        self.suspect.add(other.suspect);
        self.replaced.add(other.replaced);
    }

    fn has_any(&self) -> bool {
        self.sure.blocks + self.doubtful.blocks + self.suspect.blocks > 0.0
    }
}

impl Cohort {
    fn merge(&mut self, other: &Self) {
        self.until_ns = self.until_ns.max(other.until_ns);
        self.allocated.add(other.allocated);
        self.sampled.add(other.sampled);
        self.left.add(other.left);
    }

    fn scaled_up(&self) -> Left {
        let scale = |part: Amount| Amount {
            blocks: self.allocated.blocks * (part.blocks / self.sampled.blocks.max(1.0)).min(1.0),
            bytes: self.allocated.bytes * (part.bytes / self.sampled.bytes.max(1.0)).min(1.0),
        };
        let Left { sure, doubtful, suspect, replaced } = self.left;
        Left {
            sure: scale(sure),
            doubtful: scale(doubtful),
            suspect: scale(suspect),
            replaced: scale(replaced),
        }
    }
}

impl Cohorts {
    fn at(&mut self, born_ns: u64) -> &mut Cohort {
        let index = self.closed.partition_point(|cohort| cohort.until_ns < born_ns);
        self.closed.get_mut(index).unwrap_or(&mut self.open)
    }

    pub fn add_allocated(&mut self, amount: Amount) {
        self.open.allocated.add(amount);
    }

    pub fn add_sample(&mut self, born_ns: u64, size: u64) {
        self.at(born_ns).sampled.add(Amount { blocks: 1.0, bytes: size as f64 });
    }

    /// Holds until the next `cut`.
    pub fn add_survivor(&mut self, born_ns: u64, amount: Amount, standing: Standing) {
        let left = &mut self.at(born_ns).left;
        match standing {
            Standing::Sure => left.sure.add(amount),
            Standing::Doubtful => left.doubtful.add(amount),
            Standing::Suspect => left.suspect.add(amount),
            Standing::Replaced => left.replaced.add(amount),
        }
    }

    /// Ends a tick. What a site allocates before its first sample stays in one cohort.
    pub fn cut(&mut self, now_ns: u64) {
        let has_calls = self.open.allocated.blocks > 0.0 && !self.closed.is_empty();
        if has_calls || self.open.sampled.blocks > 0.0 {
            self.closed.push(Cohort { until_ns: now_ns, ..std::mem::take(&mut self.open) });
        }
        if self.closed.len() > MAX_COHORTS {
            let both = |&at: &usize| self.closed[at + 1].until_ns - self.closed[at - 1].until_ns;
            let shortest = (1..MAX_COHORTS * 3 / 4).min_by_key(both).unwrap_or(1);
            let later = self.closed.remove(shortest + 1);
            self.closed[shortest].merge(&later);
        }
        self.closed.iter_mut().chain([&mut self.open]).for_each(|it| it.left = Left::default());
    }

    /// Samples from after `judged_until_ns` have not been looked at enough, so those calls are
    /// taken to fare like the latest before them. `None` if no sample is that old.
    pub fn estimate(&self, judged_until_ns: u64) -> Option<Estimate> {
        let judged = self.closed.partition_point(|cohort| cohort.until_ns <= judged_until_ns);
        let (old, young) = self.closed.split_at(judged);
        let mut groups = vec![Cohort::default()];
        young.iter().for_each(|cohort| groups[0].allocated.add(cohort.allocated));
        let is_enough = |group: &Cohort| group.sampled.blocks >= SAMPLES_IN_A_GROUP as f64;
        for cohort in old.iter().rev() {
            match groups.last_mut().filter(|group| !is_enough(group)) {
                Some(group) => group.merge(cohort),
                None => groups.push(*cohort),
            }
        }
        if let [.., before, last] = &mut groups[..]
            && !is_enough(last)
        {
            before.merge(&std::mem::take(last));
        }
        let surviving_cohorts = old.iter().filter(|cohort| cohort.left.has_any()).count();
        let sure_cohorts = old.iter().filter(|cohort| cohort.left.sure.blocks > 0.0).count();
        let mut estimate = Estimate { surviving_cohorts, sure_cohorts, ..Estimate::default() };
        for group in &groups {
            estimate.left.add(group.scaled_up());
            estimate.allocated.add(group.allocated);
            estimate.samples += group.sampled.blocks;
            estimate.samples_left.add(group.left);
        }
        (estimate.samples > 0.0).then_some(estimate)
    }
}
