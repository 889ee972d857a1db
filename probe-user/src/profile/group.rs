//! Totals by stack, function, line, module or allocated type.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use rustc_hash::FxHashMap;

use super::{Accuracy, Blend, Catalog, Frame, FunctionKey, Metric, Name, SiteId, StackId, Summary};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum GroupBy {
    /// Each distinct call stack
    #[default]
    Stack,
    /// Each function
    Function,
    /// Each source line
    Line,
    /// Each executable or library
    Module,
    /// Each allocated class, in runtimes that have them
    Type,
}

/// Every metric at once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub bytes: u64,
    pub calls: u64,
    pub live_bytes: u64,
    pub live_blocks: u64,
    pub short_lived: u64,
    /// Some of the live bytes are known, and from samples.
    pub has_sampled_live: bool,
    pub collections: u64,
    pub pause_ns: u64,
    pub lookups: u64,
    pub lookup_ns: u64,
    pub cpu_ns: u64,
    allocation_blend: Blend,
    lookup_blend: Blend,
    pause_blend: Blend,
}

impl Figures {
    pub fn get(&self, metric: Metric) -> u64 {
        match metric {
            Metric::Bytes => self.bytes,
            Metric::Calls => self.calls,
            Metric::Live => self.live_bytes,
            Metric::Pause => self.pause_ns,
            Metric::Lookup => self.lookup_ns,
            Metric::Cpu => self.cpu_ns,
        }
    }

    pub fn accuracy(&self, metric: Metric) -> Accuracy {
        match metric {
            Metric::Bytes | Metric::Calls => self.allocation_blend.accuracy(),
            Metric::Live if self.has_sampled_live => Accuracy::Estimate,
            Metric::Live => self.allocation_blend.accuracy().of_live_bytes(),
            Metric::Pause => self.pause_blend.accuracy(),
            Metric::Lookup => self.lookup_blend.accuracy(),
            Metric::Cpu if self.cpu_ns == 0 => Accuracy::Exact,
            Metric::Cpu => Accuracy::Estimate,
        }
    }

    pub fn add(&mut self, other: &Self) {
        macro_rules! sum {
            ($($field:ident)*) => { $(self.$field = self.$field.saturating_add(other.$field);)* };
        }
        sum!(bytes calls live_bytes live_blocks short_lived collections pause_ns);
        sum!(lookups lookup_ns cpu_ns);
        self.has_sampled_live |= other.has_sampled_live;
        self.allocation_blend.merge(other.allocation_blend);
        self.lookup_blend.merge(other.lookup_blend);
        self.pause_blend.merge(other.pause_blend);
    }
}

/// The figures of one site, or the collections or the CPU time of one stack. Entries don't overlap.
#[derive(Clone, Debug)]
pub struct Entry {
    pub stack: StackId,
    pub site: Option<SiteId>,
    pub figures: Figures,
}

impl Entry {
    /// CPU time is spent in the innermost frame; all else is the culprit's doing.
    pub fn frame<'a>(&self, catalog: &'a Catalog) -> &'a Frame {
        match self.figures.cpu_ns {
            0 => catalog.culprit(self.stack),
            _ => &catalog[catalog[self.stack].frames[0]],
        }
    }

    pub fn type_name<'a>(&self, catalog: &'a Catalog) -> Option<&'a Name> {
        catalog[self.site?].type_name.as_ref()
    }
}

#[derive(Clone, Debug)]
pub struct Group {
    /// What the members have in common. `function` is the group's name, so under `Module` and
    /// `Type` it holds the module's path or the type. Only `Line` and `Stack` have a line.
    pub frame: Frame,
    /// Under `Stack` only.
    pub stack: Option<StackId>,
    /// What the group did itself. These add up to the grand total.
    pub own: Figures,
    /// With all that it called. A stack counts once, however often it passes through the group.
    pub total: Figures,
}

impl Group {
    pub const NO_MODULE: &str = "(no module)";
    pub const NO_TYPE: &str = "(no type)";
}

#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Stack(StackId),
    Code { function: FunctionKey<'a>, place: Option<(&'a Name, Option<u32>)> },
    Name(&'a str),
}

impl Summary {
    /// In a fixed order. The collections that a stack triggered go with its largest site.
    pub fn entries(&self, catalog: &Catalog) -> Vec<Entry> {
        let pause_blend = self.pause_blend();
        let pauses = self.triggers.iter().map(|(&stack, trigger)| {
            let (collections, pause_ns) = (trigger.collections, trigger.pause_ns);
            (stack, Figures { collections, pause_ns, pause_blend, ..Figures::default() })
        });
        let mut pauses: FxHashMap<_, _> = pauses.collect();
        let mut sites: Vec<_> = self.sites.iter().collect();
        sites.sort_unstable_by_key(|&(&site, total)| (Reverse(total.bytes), site));
        let mut entries = Vec::new();
        for (&site, total) in sites {
            let stack = catalog[site].stack;
            let mut figures = Figures {
                bytes: total.bytes,
                calls: total.calls,
                live_bytes: total.live_bytes,
                live_blocks: total.live_blocks,
                short_lived: total.short_lived,
                has_sampled_live: total.sampled_in > 0,
                ..pauses.remove(&stack).unwrap_or_default()
            };
            figures.allocation_blend = self.blend(catalog, site);
            entries.push(Entry { stack, site: Some(site), figures });
        }
        for (&site, total) in &self.lookups {
            let mut figures =
                Figures { lookups: total.calls, lookup_ns: total.total_ns, ..Figures::default() };
            figures.lookup_blend = self.blend(catalog, site);
            entries.push(Entry { stack: catalog[site].stack, site: Some(site), figures });
        }
        let cpu = (self.cpu_by_stack_ns.iter())
            .map(|(&stack, &cpu_ns)| (stack, Figures { cpu_ns, ..Figures::default() }));
        let unsited = pauses.into_iter().chain(cpu);
        entries.extend(unsited.map(|(stack, figures)| Entry { stack, site: None, figures }));
        entries.sort_by_key(|entry| (entry.stack, entry.site));
        entries
    }

    /// The sum of all entries. Its labels also allow for probes that missed all of their calls.
    pub fn grand_total(&self, catalog: &Catalog) -> Figures {
        let [allocation_blend, lookup_blend] = [false, true].map(|it| self.missed_by(catalog, it));
        let mut sum = Figures { allocation_blend, lookup_blend, ..Figures::default() };
        self.entries(catalog).iter().for_each(|entry| sum.add(&entry.figures));
        sum
    }

    /// Heaviest first, by what each did itself and then by its total. An inlined function is
    /// a function like any other, and the one that it was merged into is its caller.
    pub fn grouped(&self, catalog: &Catalog, by: GroupBy, metric: Metric) -> Vec<Group> {
        let mut grouper = Grouper { by, ..Grouper::default() };
        let mut group_of_frame = vec![None; catalog.frames.len()];
        let mut members = Vec::new();
        for entry in self.entries(catalog) {
            let own = match by {
                GroupBy::Stack => grouper.of_stack(catalog, entry.stack),
                GroupBy::Type => {
                    grouper.named(entry.type_name(catalog).map_or(Group::NO_TYPE, |name| name))
                }
                _ => grouper.of_frame(entry.frame(catalog)),
            };
            members.clear();
            members.push(own);
            if !matches!(by, GroupBy::Stack | GroupBy::Type) {
                members.extend(catalog[entry.stack].frames.iter().map(|&frame| {
                    *group_of_frame[frame.0 as usize]
                        .get_or_insert_with(|| grouper.of_frame(&catalog[frame]))
                }));
                members.sort_unstable();
                members.dedup();
            }
            grouper.groups[own].own.add(&entry.figures);
            members.iter().for_each(|&member| grouper.groups[member].total.add(&entry.figures));
        }
        let mut groups = grouper.groups;
        groups
            .sort_by_cached_key(|group| Reverse((group.own.get(metric), group.total.get(metric))));
        groups
    }

    /// The total of each line with a frame that `is_listed`. A stack counts once on a line, even if
    /// several of its functions are there, as a lambda and its caller may be.
    pub fn by_line(
        &self,
        catalog: &Catalog,
        is_listed: impl Fn(&Frame) -> bool,
    ) -> BTreeMap<Option<u32>, Figures> {
        let listed = Vec::from_iter(catalog.frames.iter().map(is_listed));
        let mut totals = BTreeMap::<_, Figures>::new();
        for entry in self.entries(catalog) {
            let frames = catalog[entry.stack].frames.iter().filter(|it| listed[it.0 as usize]);
            for line in BTreeSet::from_iter(frames.map(|&frame| catalog[frame].line)) {
                totals.entry(line).or_default().add(&entry.figures);
            }
        }
        totals
    }
}

/// Hands out indexes into `groups`.
#[derive(Default)]
struct Grouper<'a> {
    by: GroupBy,
    indexes: FxHashMap<Identity<'a>, usize>,
    groups: Vec<Group>,
}

impl<'a> Grouper<'a> {
    fn index(&mut self, identity: Identity<'a>, frame: impl FnOnce() -> Frame) -> usize {
        let stack = if let Identity::Stack(stack) = identity { Some(stack) } else { None };
        *self.indexes.entry(identity).or_insert_with(|| {
            let (own, total) = Default::default();
            self.groups.push(Group { frame: frame(), stack, own, total });
            self.groups.len() - 1
        })
    }

    fn of_stack(&mut self, catalog: &Catalog, stack: StackId) -> usize {
        self.index(Identity::Stack(stack), || catalog.culprit(stack).clone())
    }

    fn named(&mut self, name: &'a str) -> usize {
        self.index(Identity::Name(name), || Frame { function: name.into(), ..Frame::default() })
    }

    fn of_frame(&mut self, frame: &'a Frame) -> usize {
        let module = frame.module.as_ref();
        if self.by == GroupBy::Module {
            return self.named(module.map_or(Group::NO_MODULE, |path| path));
        }
        let by_line = self.by == GroupBy::Line;
        let line = frame.line.filter(|_| by_line);
        let place = frame.file.as_ref().filter(|_| by_line).map(|file| (file, line));
        let identity = Identity::Code { function: frame.function_key(), place };
        self.index(identity, || Frame { line, ..frame.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{FrameKind, Selection, scenario::*};

    /// Name, line, own bytes and total bytes.
    fn rows(by: GroupBy) -> Vec<(String, Option<u32>, u64, u64)> {
        let mut scenario = Scenario::default();
        let deep = scenario.site("glibc", "malloc", "walk:5 < walk:7 < walk:7 < main:20");
        let wrapper =
            Frame { function: "new".into(), kind: FrameKind::Wrapper, ..Frame::default() };
        let caller = scenario.stack("grow:2 < walk:7 < main:20");
        let mut frames = scenario.catalog[caller].frames.clone();
        frames.insert(0, scenario.frame(Frame { inlined: true, ..wrapper }));
        let stack = scenario.stack_of(frames);
        let wrapped = scenario.site_at("glibc", "malloc", stack);
        let mut tick = scenario.tick(SECOND_NS);
        tick.allocations = vec![allocations(deep, 1, 100), allocations(wrapped, 1, 10)];
        let totals = Summary::of(&scenario.catalog, &tick, &Selection::default());
        (totals.grouped(&scenario.catalog, by, Metric::Bytes).into_iter())
            .map(|g| (g.frame.function.to_string(), g.frame.line, g.own.bytes, g.total.bytes))
            .collect()
    }

    #[test]
    fn recursion_counts_once_and_wrappers_own_nothing() {
        let expected = [("walk", 100, 110), ("grow", 10, 10), ("main", 0, 110), ("new", 0, 10)];
        let expected = expected.map(|(name, own, total)| (name.to_string(), None, own, total));
        assert_eq!(rows(GroupBy::Function), expected);
        assert!(rows(GroupBy::Line).contains(&("walk".into(), Some(7), 0, 110)));
    }

    #[test]
    fn a_line_with_two_functions_on_it_counts_a_stack_once() {
        let mut scenario = Scenario::default();
        let site = scenario.site("glibc", "malloc", "lambda:7 < apply:2 < walk:7");
        let mut tick = scenario.tick(SECOND_NS);
        tick.allocations = vec![allocations(site, 1, 100)];
        let totals = Summary::of(&scenario.catalog, &tick, &Selection::default());
        assert_eq!(totals.by_line(&scenario.catalog, |_| true)[&Some(7)].bytes, 100);
    }

    #[test]
    fn own_figures_add_up_under_every_grouping() {
        for &by in <GroupBy as clap::ValueEnum>::value_variants() {
            assert_eq!(rows(by).iter().map(|row| row.2).sum::<u64>(), 110, "{by:?}");
        }
    }
}
