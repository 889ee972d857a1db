//! Who allocates and who sets off collections, by the function to blame.

use rustc_hash::FxHashMap;

use super::{
    usage::{Usage, Volume},
    words,
};
use crate::{
    profile::{Accuracy, Advice, Catalog, Distribution, Name, SiteId, StackId, TriggerTotal},
    show,
};

const MOST_SUSPECTS: usize = 16;
/// Under this mean size, no runtime's advice on large objects applies.
const LARGE_OBJECT_BYTES: f64 = 32.0 * 1024.0;

/// The leading functions, the most to blame first.
#[derive(Default)]
pub struct Suspects(Vec<Suspect>);

pub struct Suspect {
    pub function: Name,
    pub volume: Volume,
    pub triggered: f64,
    /// The function's leading stack, and its leading site.
    pub stack: StackId,
    site: Option<SiteId>,
    site_volume: Volume,
    stack_weight: (f64, f64),
}

/// The function to blame for a stack, unless the stack stands for many.
pub fn blamed(catalog: &Catalog, stack: StackId) -> Option<&Name> {
    let frame = catalog.culprit(stack);
    (!frame.is_placeholder()).then_some(&frame.function)
}

/// The large size that nearly all the bytes were asked for in, if there is one.
fn main_size(sizes: &Distribution) -> Option<f64> {
    let bytes = |&(size, calls): &(u64, u64)| size as f64 * calls as f64;
    let most = sizes.pairs().iter().max_by(|a, b| bytes(a).total_cmp(&bytes(b)))?;
    let is_main = bytes(most) >= 0.9 * sizes.pairs().iter().map(bytes).sum::<f64>();
    Some(most.0 as f64).filter(|&size| is_main && size >= LARGE_OBJECT_BYTES)
}

impl Suspects {
    /// Functions rank by the collections that they triggered, and then by what they allocate.
    pub fn new(
        catalog: &Catalog,
        allocations: impl IntoIterator<Item = (SiteId, Volume)>,
        triggers: &FxHashMap<StackId, TriggerTotal>,
    ) -> Self {
        let mut by_function = FxHashMap::<&Name, Suspect>::default();
        let mut add = |stack, site, volume: Volume, triggered| {
            let Some(name) = blamed(catalog, stack) else { return };
            let by_stack = triggers.get(&stack).map_or(0, |total| total.collections);
            let stack_weight = (by_stack as f64, volume.load());
            let (function, site_volume) = (name.clone(), volume);
            let new =
                Suspect { function, volume, triggered, stack, site, site_volume, stack_weight };
            match by_function.get_mut(name) {
                Some(known) => known.merge(&new),
                None => drop(by_function.insert(name, new)),
            }
        };
        for (site, volume) in allocations {
            add(catalog[site].stack, Some(site), volume, 0.0);
        }
        for (&stack, triggered) in triggers {
            add(stack, None, Volume::default(), triggered.collections as f64);
        }
        let mut suspects = Self(by_function.into_values().collect());
        suspects.rank();
        suspects
    }

    pub fn of(
        catalog: &Catalog,
        usage: &Usage,
        triggers: &FxHashMap<StackId, TriggerTotal>,
    ) -> Self {
        let mut suspects = Self::new(catalog, usage.allocations(catalog), triggers);
        for suspect in &mut suspects.0 {
            let total = suspect.site.and_then(|site| usage.summary.sites.get(&site));
            let (volume, size) =
                (&mut suspect.site_volume, total.and_then(|it| main_size(&it.sizes)));
            if let Some(size) = size.filter(|&size| size > 2.0 * volume.mean_size()) {
                volume.calls = volume.bytes / size;
            }
        }
        suspects
    }

    pub fn merge(&mut self, other: Self) {
        for new in other.0 {
            match self.0.iter_mut().find(|known| known.function == new.function) {
                Some(known) => known.merge(&new),
                None => self.0.push(new),
            }
        }
        self.rank();
    }

    fn rank(&mut self) {
        self.0.sort_unstable_by(|a, b| {
            (b.triggered.total_cmp(&a.triggered))
                .then(b.volume.load().total_cmp(&a.volume.load()))
                .then(a.stack.cmp(&b.stack))
        });
        self.0.truncate(MOST_SUSPECTS);
        self.0.shrink_to_fit();
    }

    pub fn first(&self) -> Option<&Suspect> {
        self.0.first()
    }

    pub fn function(&self) -> Option<Name> {
        self.first().map(|suspect| suspect.function.clone())
    }
}

impl Suspect {
    fn merge(&mut self, other: &Self) {
        self.volume.merge(other.volume);
        self.triggered += other.triggered;
        let leads = other.stack_weight > self.stack_weight;
        if leads {
            (self.stack, self.stack_weight) = (other.stack, other.stack_weight);
        }
        if other.site == self.site {
            self.site_volume.merge(other.site_volume);
        } else if other.site.is_some() && (leads || self.site.is_none()) {
            (self.site, self.site_volume) = (other.site, other.site_volume);
        }
    }

    /// Its leading site's calls alone where those have nearly all its bytes, or the runtime's small
    /// calls on the same line would hide how large they are.
    pub fn typical(&self) -> Volume {
        let (own, all) = (self.site_volume, self.volume);
        let is_diluted = own.bytes >= 0.9 * all.bytes && own.mean_size() > 2.0 * all.mean_size();
        if is_diluted { own } else { all }
    }

    pub fn accuracy(&self) -> Accuracy {
        self.volume.blend.accuracy()
    }

    /// `takes 64 KiB 38,000 times a second`, if any of its calls were seen.
    pub fn takes(&self, catalog: &Catalog, seconds: f64) -> Option<String> {
        let site = self.site?;
        Some(format!(
            "takes {}{} {}{} times a second",
            show::bytes(self.typical().mean_size()),
            words::of_type(catalog, site),
            show::mark(self.accuracy()),
            words::rate(self.typical().calls / seconds),
        ))
    }

    /// The advice of the runtime that it allocates from.
    pub fn advice<'a>(&self, catalog: &'a Catalog) -> Option<&'a Advice> {
        Some(&catalog[catalog.runtime_of(self.site?)].advice)
    }

    /// What its runtime says of large objects, if it takes those.
    pub fn advice_on_size<'a>(&self, catalog: &'a Catalog) -> Option<&'a Name> {
        let advice = self.advice(catalog)?;
        let bar = LARGE_OBJECT_BYTES.max(advice.large_from_bytes as f64);
        (self.typical().mean_size() >= bar).then_some(&advice.large_objects)
    }
}
