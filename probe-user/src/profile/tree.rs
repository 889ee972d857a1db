//! Stacks weighed by one metric, and the call tree that they form.

use rustc_hash::FxHashMap;

use super::{Accuracy, Blend, Catalog, FrameId, SiteId, StackId, Summary};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Metric {
    /// Bytes allocated
    #[default]
    Bytes,
    /// Allocation calls
    Calls,
    /// Collection pauses, by the stack that triggered them
    Pause,
    /// Time in symbol lookups
    Lookup,
    /// CPU time
    Cpu,
    /// Bytes not yet freed (known where memory grows, or with --leaks)
    Live,
}

impl Summary {
    /// Every stack with its weight in bytes, calls or nanoseconds. A stack may come more than once.
    pub fn weighed(&self, catalog: &Catalog, metric: Metric) -> Vec<(StackId, u64)> {
        let sites = self.sites.iter().map(|(&site, total)| (catalog[site].stack, total));
        let mut stacks: Vec<_> = match metric {
            Metric::Bytes => sites.map(|(stack, total)| (stack, total.bytes)).collect(),
            Metric::Calls => sites.map(|(stack, total)| (stack, total.calls)).collect(),
            Metric::Live => sites.map(|(stack, total)| (stack, total.live_bytes)).collect(),
            Metric::Pause => self.triggers.iter().map(|(&stack, t)| (stack, t.pause_ns)).collect(),
            Metric::Lookup => {
                self.lookups.iter().map(|(&site, t)| (catalog[site].stack, t.total_ns)).collect()
            }
            Metric::Cpu => self.cpu_by_stack_ns.iter().map(|(&stack, &ns)| (stack, ns)).collect(),
        };
        stacks.retain(|&(_, weight)| weight > 0);
        stacks
    }

    pub(super) fn pause_blend(&self) -> Blend {
        self.collectors.values().map(|total| total.blend).collect()
    }

    /// The accuracy of a metric's grand total.
    pub fn metric_accuracy(&self, catalog: &Catalog, metric: Metric) -> Accuracy {
        let of_all = |sites: &mut dyn Iterator<Item = &SiteId>, is_loader| {
            let blends = sites.map(|&site| self.blend(catalog, site));
            Blend::from_iter(blends.chain([self.missed_by(catalog, is_loader)])).accuracy()
        };
        match metric {
            Metric::Bytes | Metric::Calls => of_all(&mut self.sites.keys(), false),
            Metric::Live if self.has_sampled_live() => Accuracy::Estimate,
            Metric::Live => of_all(&mut self.sites.keys(), false).of_live_bytes(),
            Metric::Lookup => of_all(&mut self.lookups.keys(), true),
            Metric::Pause => self.pause_blend().accuracy(),
            Metric::Cpu => Accuracy::Estimate,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// Roots are the outermost functions.
    #[default]
    TopDown,
    /// Roots are the innermost functions, and children their callers.
    BottomUp,
}

/// Frames merge by function and module, whatever their line.
#[derive(Clone, Debug)]
pub struct CallTree {
    /// Index 0 is the root, which has no frame.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub frame: Option<FrameId>,
    pub parent: usize,
    pub total: u64,
    /// The weight of the stacks in which this frame is the innermost.
    pub own: u64,
    /// Heaviest first.
    pub children: Vec<usize>,
}

impl CallTree {
    pub fn new(catalog: &Catalog, stacks: &[(StackId, u64)], direction: Direction) -> Self {
        let mut functions = FxHashMap::default();
        let function_of: Vec<usize> = (catalog.frames.iter().enumerate())
            .map(|(index, frame)| *functions.entry(frame.function_key()).or_insert(index))
            .collect();
        let mut nodes = vec![Node::default()];
        let mut edges = FxHashMap::default();
        for &(stack, weight) in stacks {
            let frames = &catalog[stack].frames;
            let mut at = 0;
            nodes[0].total = nodes[0].total.saturating_add(weight);
            for step in 0..frames.len() {
                let depth = match direction {
                    Direction::TopDown => frames.len() - 1 - step,
                    Direction::BottomUp => step,
                };
                let (parent, frame) = (at, frames[depth]);
                at = *edges.entry((parent, function_of[frame.0 as usize])).or_insert_with(|| {
                    let child = nodes.len();
                    nodes.push(Node { frame: Some(frame), parent, ..Node::default() });
                    nodes[parent].children.push(child);
                    child
                });
                nodes[at].total = nodes[at].total.saturating_add(weight);
                if depth == 0 {
                    nodes[at].own = nodes[at].own.saturating_add(weight);
                }
            }
        }
        for index in 0..nodes.len() {
            let mut children = std::mem::take(&mut nodes[index].children);
            children
                .sort_by_key(|&child| (std::cmp::Reverse(nodes[child].total), nodes[child].frame));
            nodes[index].children = children;
        }
        Self { nodes }
    }
}
