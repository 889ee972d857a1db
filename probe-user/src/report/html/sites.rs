//! Rows of sites that a reader can tell apart.

use indexmap::IndexMap;

use crate::{
    profile::{Catalog, Frame, SiteId},
    report::words,
    show,
};

/// Sites with the same stack of lines. Inlining and unrolling give one call several addresses.
pub struct Twins {
    pub sites: Vec<SiteId>,
    /// The call, and what sets it apart from other rows on the same line.
    pub remark: String,
}

/// In the order of their first sites.
pub fn twins(catalog: &Catalog, sites: impl Iterator<Item = SiteId>) -> Vec<Twins> {
    let lines = |site: SiteId| {
        catalog.frames_of(catalog[site].stack).map(|it| (it.function_key(), it.line))
    };
    let mut by_stack = IndexMap::<_, Vec<SiteId>>::new();
    for site in sites {
        let key = (words::call(catalog, site), Vec::from_iter(lines(site)));
        by_stack.entry(key).or_default().push(site);
    }
    let mut first_on_line = IndexMap::new();
    let rows = by_stack.into_iter().map(|((call, _), sites)| {
        let culprit = catalog.culprit(catalog[sites[0]].stack);
        let first = *first_on_line.entry((call.clone(), show::frame(culprit))).or_insert(sites[0]);
        let remark = match difference(catalog, sites[0], first) {
            Some(frame) => format!("{call} · through {}", show::frame(frame)),
            None => call,
        };
        Twins { sites, remark }
    });
    rows.collect()
}

/// The innermost frame of the one site that the other lacks there.
fn difference(catalog: &Catalog, one: SiteId, other: SiteId) -> Option<&Frame> {
    let mut others = catalog.frames_of(catalog[other].stack);
    catalog.frames_of(catalog[one].stack).find(|frame| {
        others
            .next()
            .is_none_or(|it| (it.function_key(), it.line) != (frame.function_key(), frame.line))
    })
}
