//! Under each holder, a tree of the types by which its blocks were reached. Blocks that link to
//! others of their own type share a node, so a list of any length is one step.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{
    blocks::Blocks,
    mark::{MAX_NODES, Mark, NodeId},
    roots::Rank,
    types::{TypeId, Types},
};
use crate::heap::census::HolderTotal;

/// Beyond these, one holder of each rank stands for the rest, and paths end early.
const MAX_HOLDERS: usize = 4096;
const MAX_STEPS: usize = MAX_NODES - MAX_HOLDERS - Rank::ALL.len();
const MAX_DEPTH: u8 = 12;
/// A path goes on while one step leads to this share of what its holder holds.
const LEAST_SHARE: f64 = 0.2;
/// Each function of an interpreted program is a global too.
const LEAST_GLOBAL_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Paths {
    nodes: Vec<Node>,
    holders: Vec<Holder>,
    by_name: FxHashMap<(String, Rank), NodeId>,
    children: FxHashMap<(NodeId, TypeId), NodeId>,
}

struct Node {
    holder: u16,
    rank: Rank,
    depth: u8,
    is_linked: bool,
    /// Its parent and its type, unless it is the holder itself.
    step: Option<(NodeId, TypeId)>,
}

struct Holder {
    name: String,
    node: NodeId,
    entries: Entries,
    /// It only points into the structure of this other one.
    part_of: Option<u16>,
}

/// The blocks that a holder points to itself.
#[derive(Clone, Copy, PartialEq)]
enum Entries {
    None,
    One { index: usize, bytes: u64 },
    Several,
}

impl Paths {
    pub fn holder(&mut self, name: &str, rank: Rank, has_path: bool) -> NodeId {
        let mut key = (name.to_owned(), rank);
        if !self.by_name.contains_key(&key) && self.holders.len() >= MAX_HOLDERS {
            key.0 = rank.name();
        }
        *self.by_name.entry(key).or_insert_with_key(|(name, _)| {
            let (holder, node) = (self.holders.len() as u16, self.nodes.len() as NodeId);
            let depth = if has_path { 0 } else { MAX_DEPTH };
            self.nodes.push(Node { holder, rank, depth, is_linked: false, step: None });
            self.holders.push(Holder {
                name: name.clone(),
                node,
                entries: Entries::None,
                part_of: None,
            });
            node
        })
    }

    #[inline]
    pub fn rank(&self, node: NodeId) -> Rank {
        self.nodes[node as usize].rank
    }

    /// The node of a block of this type that was reached from `parent`. A class gets a second
    /// step before it counts as linked, since a table of tables is no list.
    #[inline]
    pub fn child(&mut self, parent: NodeId, type_id: TypeId, is_class: bool) -> NodeId {
        let (id, steps) = (self.nodes.len() as NodeId, self.children.len());
        let before = |id: NodeId| self.nodes[id as usize].step.filter(|&(_, own)| own == type_id);
        let repeats = before(parent).is_some_and(|(above, _)| !is_class || before(above).is_some());
        let node = &mut self.nodes[parent as usize];
        if repeats {
            node.is_linked = true;
            return parent;
        }
        if let Some(&child) = self.children.get(&(parent, type_id)) {
            return child;
        }
        if node.depth == MAX_DEPTH || steps == MAX_STEPS {
            return parent;
        }
        let child = Node {
            depth: node.depth + 1,
            is_linked: false,
            step: Some((parent, type_id)),
            ..*node
        };
        self.nodes.push(child);
        self.children.insert((parent, type_id), id);
        id
    }

    /// A holder points to this block itself.
    pub fn enter(&mut self, root: NodeId, index: usize, bytes: u64) {
        let entries = &mut self.holders[self.nodes[root as usize].holder as usize].entries;
        *entries = if *entries == Entries::None {
            Entries::One { index, bytes }
        } else {
            Entries::Several
        };
    }

    /// A block of `bytes` under the node `from` points to one that `owner` has. If that is of the
    /// same size and is all that its holder points to, the holder is a cursor into a list or a tree.
    #[inline]
    pub fn meet(&mut self, from: NodeId, bytes: u64, owner: NodeId, index: usize) {
        let (from, owner) = (&self.nodes[from as usize], &self.nodes[owner as usize]);
        if from.holder != owner.holder
            && from.rank == owner.rank
            && self.holders[owner.holder as usize].entries == (Entries::One { index, bytes })
            && self.whole(from.holder) != owner.holder
        {
            self.holders[owner.holder as usize].part_of.get_or_insert(from.holder);
        }
    }

    fn whole(&self, holder: u16) -> u16 {
        std::iter::successors(Some(holder), |&it| self.holders[it as usize].part_of)
            .last()
            .unwrap_or(holder)
    }

    /// Largest first.
    pub fn totals(&self, blocks: &[Blocks], types: &Types) -> Vec<HolderTotal> {
        let mut sums = vec![(0, 0); self.nodes.len()];
        for (mark, block) in blocks.iter().flat_map(Blocks::iter) {
            if let Mark::Held(node) = mark {
                sums[node as usize].0 += block.bytes;
                sums[node as usize].1 += 1;
            }
        }
        // A node comes after its parent, so each has its whole subtree by the time it is passed up.
        let mut heaviest: Vec<Option<usize>> = vec![None; self.nodes.len()];
        for (id, node) in self.nodes.iter().enumerate().rev() {
            let Some(parent) = node.step.map(|(parent, _)| parent as usize) else { continue };
            sums[parent] = (sums[parent].0 + sums[id].0, sums[parent].1 + sums[id].1);
            if heaviest[parent].is_none_or(|other| sums[other].0 <= sums[id].0) {
                heaviest[parent] = Some(id);
            }
        }
        let total = |holder: &Holder| {
            let root = holder.node as usize;
            let nodes = std::iter::successors(heaviest[root], |&id| heaviest[id])
                .take_while(|&id| sums[id].0 as f64 >= sums[root].0 as f64 * LEAST_SHARE);
            let steps =
                steps(nodes.map(|id| &self.nodes[id])).into_iter().map(|(type_id, is_linked)| {
                    types.label(type_id) + if is_linked { " (linked)" } else { "" }
                });
            let path = std::iter::once(holder.name.clone()).chain(steps).collect();
            HolderTotal { name: holder.name.clone(), bytes: 0, blocks: 0, path }
        };
        let mut totals = Vec::from_iter(self.holders.iter().map(total));
        for (id, holder) in (0..).zip(&self.holders) {
            let whole = &mut totals[self.whole(id) as usize];
            whole.bytes += sums[holder.node as usize].0;
            whole.blocks += sums[holder.node as usize].1;
        }
        let mut others = (0, 0);
        for (total, holder) in totals.iter_mut().zip(&self.holders) {
            let rank = self.rank(holder.node);
            let is_minor = total.bytes < LEAST_GLOBAL_BYTES || holder.name == rank.name();
            if rank == Rank::Global && is_minor {
                others = (others.0 + total.bytes, others.1 + std::mem::take(&mut total.blocks));
            }
        }
        let (name, (bytes, blocks)) = (Rank::Global.name(), others);
        totals.push(HolderTotal { path: vec![name.clone()], name, bytes, blocks });
        totals.retain(|total| total.blocks > 0);
        totals.sort_by_key(|total| Reverse(total.bytes));
        totals
    }
}

/// Each node's type, and whether it is linked. Two types that lead to each other are named once.
fn steps<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<(TypeId, bool)> {
    let mut steps = Vec::from_iter(nodes.filter_map(|node| Some((node.step?.1, node.is_linked))));
    while let Some(at) = steps.windows(4).position(|it| (it[0].0, it[1].0) == (it[2].0, it[3].0)) {
        let repeats =
            (at + 2..steps.len()).take_while(|&next| steps[next].0 == steps[next - 2].0).count();
        steps.drain(at + 2..at + 2 + repeats);
        steps[at + 1].1 = true;
    }
    steps
}
