//! Stacks and trees with the long runs of other people's frames folded, so that the program's own stand out.

use rustc_hash::FxHashMap;

use super::{CallTree, Catalog, Frame, FrameKind, StackId};

/// A shorter run takes hardly more room than its fold.
const SHORTEST_FOLD: usize = 4;

impl Catalog {
    /// Innermost first. A part with several frames is a fold.
    pub fn folded(&self, stack: StackId) -> Vec<Vec<&Frame>> {
        let (culprit, frames) = (self.culprit(stack), Vec::from_iter(self.frames_of(stack)));
        let is_foreign = |frame: &Frame| {
            let is_of_others =
                java_vendor(frame).is_some_and(|it| Some(it) != java_vendor(culprit));
            culprit.kind == FrameKind::Program && (frame.kind != FrameKind::Program || is_of_others)
        };
        let runs = frames.chunk_by(|inner, outer| is_foreign(inner) && is_foreign(outer));
        let parts =
            runs.flat_map(|run| run.chunks(if run.len() < SHORTEST_FOLD { 1 } else { run.len() }));
        parts.map(Vec::from).collect()
    }
}

impl CallTree {
    /// Has the first node of each long chain of foreign frames stand for it, and gives the chains'
    /// lengths. One that ends in a leaf is where the work is done, and stays.
    pub fn fold(&mut self, catalog: &Catalog) -> FxHashMap<usize, usize> {
        let (nodes, mut lengths, mut pending) = (&mut self.nodes, FxHashMap::default(), vec![0]);
        while let Some(first) = pending.pop() {
            let is_link = |&node: &usize| {
                nodes[node].total == nodes[first].total
                    && nodes[node].frame.is_some_and(|it| catalog[it].kind != FrameKind::Program)
            };
            let next = |&node: &usize| nodes[node].children.first().copied().filter(is_link);
            let chain = Vec::from_iter(std::iter::successors(Some(first).filter(is_link), next));
            let children = nodes[*chain.last().unwrap_or(&first)].children.clone();
            pending.extend(&children);
            if chain.len() >= SHORTEST_FOLD && !children.is_empty() {
                children.iter().for_each(|&child| nodes[child].parent = first);
                nodes[first].children = children;
                lengths.insert(first, chain.len());
            }
        }
        lengths
    }
}

/// `org.apache`. A JVM does not tell a framework from the program, but their packages differ.
fn java_vendor(frame: &Frame) -> Option<&str> {
    let is_java = |file: &str| [".java", ".kt", ".scala"].iter().any(|it| file.ends_with(it));
    let (end, _) = frame.function.match_indices('.').nth(1)?;
    frame.file.as_deref().is_some_and(is_java).then(|| &frame.function[..end])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::scenario::Scenario;

    /// A name in brackets is of a library.
    fn lengths(functions: &str) -> Vec<usize> {
        let mut scenario = Scenario::default();
        let frames = functions.split(' ').map(|name| {
            let kind = if name.starts_with('[') { FrameKind::Library } else { FrameKind::Program };
            let (function, file, line) = (name.into(), Some("A.java".into()), Some(1));
            scenario.frame(Frame { function, file, line, kind, ..Frame::default() })
        });
        let frames = frames.collect();
        let stack = scenario.stack_of(frames);
        scenario.catalog.folded(stack).iter().map(Vec::len).collect()
    }

    #[test]
    fn only_long_runs_of_foreign_frames_fold() {
        assert_eq!(lengths("[a] [b] own [c] [d] [e] [f] main"), [1, 1, 1, 4, 1]);
        assert_eq!(
            lengths("my.shop.A.f org.web.B.f org.web.C.f [d] net.io.E.f my.shop.M.f"),
            [1, 4, 1]
        );
        assert_eq!(lengths("[a] [b] [c] [d]"), [1; 4]);
    }
}
