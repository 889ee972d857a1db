//! A marking's types and holders, by name.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::{
    ClassId,
    paths::{Node, NodeId, Paths},
    tally::{Sum, Tally},
};
use crate::heap::census::{HolderTotal, TypeTotal};

/// Beyond these, one row stands for the rest.
const MAX_HOLDERS: usize = 4096;
/// A path goes on while one step leads to this share of what its holder holds.
const LEAST_SHARE: f64 = 0.2;

pub trait Names {
    fn class(&mut self, class: ClassId) -> String;
    fn holder(&mut self, holder: NodeId) -> String;
    fn field(&mut self, class: ClassId, offset: u32) -> Option<String>;
}

/// Classes of one name, as from several loaders, are one row.
pub fn types(names: &mut impl Names, tally: &mut Tally) -> Vec<TypeTotal> {
    let mut by_name = IndexMap::<String, Sum>::new();
    for (class, sum) in tally.classes.drain() {
        *by_name.entry(names.class(class)).or_default() += sum;
    }
    by_name.sort_by_key(|_, sum| Reverse(sum.bytes));
    Vec::from_iter(by_name.into_iter().map(|(name, sum)| TypeTotal {
        name: Some(name.clone()),
        size: sum.largest_bytes,
        bytes: sum.bytes,
        blocks: sum.objects,
        unreachable_bytes: None,
        is_collected: true,
        label: name,
    }))
}

/// So are holders of one name, with the path of the largest.
pub fn holders<Rank>(
    names: &mut impl Names,
    tally: &mut Tally,
    paths: &Paths<Rank>,
) -> Vec<HolderTotal> {
    // For each node, all that is reached through it, and its largest child.
    let mut below = vec![Sum::default(); paths.nodes.len()];
    let mut heaviest = vec![None::<usize>; paths.nodes.len()];
    tally.nodes.drain().for_each(|(node, sum)| below[node as usize] = sum);
    for (id, node) in paths.nodes.iter().enumerate().rev() {
        let Some((step, _)) = node.origin else { continue };
        let (parent, sum) = (step.from as usize, below[id]);
        below[parent] += sum;
        if heaviest[parent].is_none_or(|other| below[other].bytes <= sum.bytes) {
            heaviest[parent] = Some(id);
        }
    }

    let is_holder = |&id: &usize| paths.nodes[id].origin.is_none() && below[id].objects > 0;
    let mut order = Vec::from_iter((0..below.len()).filter(is_holder));
    order.sort_by_key(|&id| Reverse(below[id].bytes));
    let mut rows = IndexMap::<String, HolderTotal>::new();
    for id in order {
        let (sum, has_room) = (below[id], rows.len() < MAX_HOLDERS);
        let name = if has_room { names.holder(id as NodeId) } else { "(other roots)".into() };
        let row = rows.entry(name.clone()).or_insert_with(|| {
            let least = sum.bytes as f64 * LEAST_SHARE;
            let is_heavy = |&node: &usize| has_room && below[node].bytes as f64 >= least;
            let steps =
                std::iter::successors(heaviest[id], |&node| heaviest[node]).take_while(is_heavy);
            let steps = Vec::from_iter(steps.map(|node| &paths.nodes[node]));
            let labels = (0..steps.len()).filter_map(|at| label(names, &steps[at..]));
            // Classes that take turns, as in a tree of lists, are told once.
            let mut told = FxHashSet::default();
            let labels = labels.filter(|label| told.insert(label.clone()));
            let path = [name.clone()].into_iter().chain(labels).collect();
            HolderTotal { name, bytes: 0, blocks: 0, path }
        });
        row.bytes = row.bytes.saturating_add(sum.bytes);
        row.blocks += sum.objects;
    }
    rows.sort_by_key(|_, row| Reverse(row.bytes));
    rows.into_values().collect()
}

/// The class of the first node, with its field that leads to the second.
fn label<Rank>(names: &mut impl Names, nodes: &[&Node<Rank>]) -> Option<String> {
    let (_, class) = nodes[0].origin?;
    let next = nodes.get(1).and_then(|next| next.origin);
    let field = next.and_then(|(step, _)| names.field(class, step.field));
    let field = field.map(|name| format!(".{name}")).unwrap_or_default();
    let linked = if nodes[0].is_linked { " (linked)" } else { "" };
    Some(format!("{}{field}{linked}", names.class(class)))
}
