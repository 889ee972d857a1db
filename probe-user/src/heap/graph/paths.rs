//! Under each holder, a tree of the fields and classes by which its objects were reached. Objects
//! that lead to more of their class share a node, so a list of any length is one step.

use rustc_hash::FxHashMap;

use super::ClassId;

const MAX_DEPTH: u8 = 16;
/// Beyond so many steps, only a node with `HEAVY_BYTES` gets more. At twice as many none does.
const MANY_STEPS: usize = 1 << 17;
const HEAVY_BYTES: u64 = 16 << 10;

pub type NodeId = u32;

/// How an object was reached: from one of a node, by the field at this offset or in another way.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    pub from: NodeId,
    pub field: u32,
}

impl Step {
    /// By a root or an array's element.
    pub const UNNAMED: u32 = u32::MAX;
    /// By a word of a stack, which may be no reference.
    pub const GUESS: u32 = u32::MAX - 1;
    /// By way of objects that have no node, and count for this one.
    const BEYOND: u32 = u32::MAX - 2;

    pub fn root(holder: NodeId) -> Self {
        Self { from: holder, field: Self::UNNAMED }
    }
}

pub struct Node<Rank> {
    pub rank: Rank,
    /// `None` for a holder.
    pub origin: Option<(Step, ClassId)>,
    pub is_linked: bool,
    depth: u8,
    /// Young objects count each time that they are read.
    weight: u64,
}

/// The node that an object counts for.
#[derive(Clone, Copy)]
pub struct Place {
    pub node: NodeId,
    is_its_own: bool,
}

/// A node comes after its parent.
pub struct Paths<Rank> {
    pub nodes: Vec<Node<Rank>>,
    children: FxHashMap<(Step, ClassId), NodeId>,
}

impl Place {
    #[inline]
    pub fn step(self, field: u32) -> Step {
        let is_named = self.is_its_own || field == Step::GUESS;
        Step { from: self.node, field: if is_named { field } else { Step::BEYOND } }
    }
}

impl<Rank> Default for Paths<Rank> {
    fn default() -> Self {
        Self { nodes: Vec::new(), children: FxHashMap::default() }
    }
}

impl<Rank: Copy> Paths<Rank> {
    pub fn add_holder(&mut self, rank: Rank) -> NodeId {
        self.add(Node { rank, origin: None, is_linked: false, depth: 0, weight: HEAVY_BYTES })
    }

    fn add(&mut self, node: Node<Rank>) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() as NodeId - 1
    }

    #[inline]
    pub fn enter(&mut self, step: Step, class: ClassId, bytes: u64) -> Place {
        let own = self.node_for(step, class);
        let node = own.unwrap_or(step.from);
        let weight = &mut self.nodes[node as usize].weight;
        *weight = weight.saturating_add(bytes);
        Place { node, is_its_own: own.is_some() }
    }

    #[inline]
    fn node_for(&mut self, step: Step, class: ClassId) -> Option<NodeId> {
        let parent = &mut self.nodes[step.from as usize];
        if step.field == Step::BEYOND {
            return None;
        }
        if matches!(parent.origin, Some((_, its_class)) if its_class == class) {
            parent.is_linked = true;
            return Some(step.from);
        }
        if let Some(&child) = self.children.get(&(step, class)) {
            return Some(child);
        }
        let most = if parent.weight < HEAVY_BYTES { MANY_STEPS } else { 2 * MANY_STEPS };
        (parent.depth < MAX_DEPTH && self.children.len() < most).then_some(())?;
        let (rank, depth, origin) = (parent.rank, parent.depth + 1, Some((step, class)));
        let child = self.add(Node { rank, origin, is_linked: false, depth, weight: 0 });
        self.children.insert((step, class), child);
        Some(child)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The nodes of a chain of objects of these classes, each behind the same field.
    fn chain(classes: impl Iterator<Item = ClassId>) -> (Paths<()>, Vec<NodeId>) {
        let mut paths = Paths::default();
        let mut step = Step::root(paths.add_holder(()));
        let nodes = Vec::from_iter(classes.map(|class| {
            step = paths.enter(step, class, 24).step(12);
            step.from
        }));
        (paths, nodes)
    }

    #[test]
    fn a_list_is_one_step() {
        let (paths, nodes) = chain([7, 8, 8, 8, 9].into_iter());
        assert_eq!(nodes, [1, 2, 2, 2, 3]);
        assert_eq!([1, 2, 3].map(|node| paths.nodes[node].is_linked), [false, true, false]);
    }

    #[test]
    fn classes_that_take_turns_end_at_the_greatest_depth() {
        let (paths, nodes) = chain((0..1000).map(|index| index % 2));
        assert_eq!((paths.nodes.len(), nodes[999]), (1 + MAX_DEPTH as usize, MAX_DEPTH.into()));
    }
}
