//! The call tree, top-down or bottom-up. Its heavy paths start unfolded.

use ratatui::{buffer::Buffer, layout::Rect, text::Line};
use rustc_hash::FxHashMap;

use super::{Hint, Panel, Scene, Sheet, amount, amount_cell, identity, metric_name};
use crate::{
    profile::{CallTree, Catalog, Direction, Frame, Node, Summary},
    tui::{
        keys::Action,
        query::Query,
        theme,
        widgets::{
            self, chart, stack,
            table::{self, Column, Cursor},
            text,
        },
    },
};

/// A node starts unfolded when it has one part in this many of the whole.
const HEAVY: u64 = 10;

pub struct Tree {
    /// Index 0 is the root, which has no frame.
    pub nodes: Vec<Node>,
    /// For each node, a hash of the functions that lead to it.
    pub paths: Vec<u64>,
    /// The nodes that stand for a chain of a framework's frames, with its length.
    folds: FxHashMap<usize, usize>,
}

impl Tree {
    pub fn new(catalog: &Catalog, totals: &Summary, query: &Query, direction: Direction) -> Self {
        let mut stacks = totals.weighed(catalog, query.metric);
        // A node shows the line of the first stack to reach it, which should be the heaviest.
        stacks.sort_unstable_by_key(|&(stack, weight)| (std::cmp::Reverse(weight), stack));
        let mut tree = CallTree::new(catalog, &stacks, direction);
        let functions: Vec<u64> =
            catalog.frames.iter().map(|frame| identity(frame.function_key())).collect();
        let mut paths = vec![direction as u64];
        for node in &tree.nodes[1..] {
            let function = node.frame.map(|frame| functions[frame.0 as usize]);
            paths.push(identity((paths[node.parent], function)));
        }
        let folds = if query.shows_all_frames { FxHashMap::default() } else { tree.fold(catalog) };
        Self { nodes: tree.nodes, paths, folds }
    }

    /// What follows the name of a node that has others folded into it.
    pub fn fold_mark(&self, node: usize) -> Option<String> {
        self.folds.get(&node).map(|length| format!(" … {length} frames (z)"))
    }

    pub fn frame<'a>(&self, catalog: &'a Catalog, node: usize) -> Option<&'a Frame> {
        self.nodes[node].frame.map(|frame| &catalog[frame])
    }

    /// Draws the box that both views of the tree have, and returns its inside unless it is empty.
    pub fn boxed(
        &self,
        buffer: &mut Buffer,
        area: Rect,
        scene: &Scene,
        name: &str,
    ) -> Option<Rect> {
        let metric = scene.query.metric;
        let title = Line::from(vec![
            text::strong(format!("{name} by ")),
            text::styled(metric_name(metric), theme::STRONG.fg(theme::AMBER)),
        ]);
        let whole = amount(metric, scene.figures.accuracy(metric), self.nodes[0].total);
        let inside = widgets::boxed(buffer, area, title, text::faint(whole + " in all").into());
        if self.nodes.len() == 1 {
            let reason = scene.why_no("stacks") + " Press m to weigh by something else.";
            widgets::empty(buffer, inside, &reason);
        }
        (self.nodes.len() > 1).then_some(inside)
    }
}

#[derive(Default)]
pub struct CallTreePanel {
    cursor: Cursor,
    /// The nodes that the user has folded or unfolded, by path.
    is_unfolded: FxHashMap<u64, bool>,
}

impl CallTreePanel {
    fn is_open(&self, tree: &Tree, node: usize) -> bool {
        let Node { total, children, parent, .. } = &tree.nodes[node];
        let continues_a_chain = *parent != 0 && tree.nodes[*parent].children.len() == 1;
        let by_default = *total >= tree.nodes[0].total / HEAVY || continues_a_chain;
        !children.is_empty() && *self.is_unfolded.get(&tree.paths[node]).unwrap_or(&by_default)
    }

    /// The unfolded nodes with their depths. The cursor is brought up to date with them.
    fn rows(&mut self, tree: &Tree) -> Vec<(usize, usize)> {
        let children =
            |node: usize, depth| tree.nodes[node].children.iter().rev().map(move |&c| (c, depth));
        let (mut rows, mut to_visit) = (Vec::new(), children(0, 0).collect::<Vec<_>>());
        while let Some((node, depth)) = to_visit.pop() {
            rows.push((node, depth));
            if self.is_open(tree, node) {
                to_visit.extend(children(node, depth + 1));
            }
        }
        self.cursor.follow(rows.len(), |row| tree.paths[rows[row].0]);
        rows
    }
}

impl Panel for CallTreePanel {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Tree(tree) = scene.sheet else { return };
        let (name, heading) = match scene.query.direction {
            Direction::TopDown => ("Top-down call tree", "Function, then what it calls"),
            Direction::BottomUp => ("Bottom-up call tree", "Function, then who calls it"),
        };
        let Some(inside) = tree.boxed(buffer, area, scene, name) else { return };
        let rows = self.rows(tree);
        let (metric, mut cursor) = (scene.query.metric, std::mem::take(&mut self.cursor));
        let (accuracy, selected_depth) = (scene.figures.accuracy(metric), rows[cursor.row].1);
        let columns = [
            Column::figure("Total", 9).sorted(true),
            Column::figure("Share", 5).spare(1),
            Column::text("", if inside.width < 120 { 8 } else { 20 }).spare(3),
            Column::figure("Self", 9).spare(2),
            Column::rest(heading, 44),
        ];
        table::draw(buffer, inside, &columns, rows.len(), Some(&mut cursor), |index, widths| {
            let (at, depth) = rows[index];
            let node = &tree.nodes[at];
            let share = scene.figures.share(metric, node.total);
            // A deep tree is indented less, and slides left to keep the selected row readable.
            let (room, step) = (usize::from(widths[4]) / 2, if widths[4] < 70 { 1 } else { 2 });
            let indent =
                (depth * step).saturating_sub((selected_depth * step).saturating_sub(room));
            let fold = match self.is_open(tree, at) {
                _ if node.children.is_empty() => "  ",
                true => "▾ ",
                false => "▸ ",
            };
            let mut name = Line::from(text::faint(" ".repeat(indent.min(room + 8)) + fold));
            name.extend(tree.frame(scene.catalog, at).into_iter().flat_map(stack::frame_line));
            name.extend(tree.fold_mark(at).map(text::faint));
            vec![
                amount_cell(metric, accuracy, node.total),
                text::share(accuracy, share).into(),
                chart::share_bar(share, widths[2]),
                amount_cell(metric, accuracy, node.own),
                name,
            ]
        });
        self.cursor = cursor;
    }

    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool {
        let Sheet::Tree(tree) = scene.sheet else { return false };
        let rows = self.rows(tree);
        let Some(&(node, _)) = rows.get(self.cursor.row) else { return false };
        let (path, is_open) = (tree.paths[node], self.is_open(tree, node));
        let path_of = |row: usize| tree.paths[rows[row].0];
        let is_leaf = tree.nodes[node].children.is_empty();
        match action {
            Action::Letter('z') => query.shows_all_frames = !query.shows_all_frames,
            Action::Letter('i') => {
                let is_top_down = query.direction == Direction::TopDown;
                query.direction =
                    if is_top_down { Direction::BottomUp } else { Direction::TopDown };
                self.cursor = Cursor::default();
            }
            Action::Letter('o') | Action::Enter if is_leaf || action != Action::Enter => {
                tree.frame(scene.catalog, node).into_iter().for_each(|f| query.open_source(f));
            }
            Action::Right if is_open => _ = self.cursor.step(Action::Down, rows.len(), path_of),
            Action::Left if !is_open => self.cursor.seek(tree.paths[tree.nodes[node].parent]),
            Action::Left | Action::Right | Action::Enter => {
                self.is_unfolded.insert(path, !is_open);
            }
            _ => return self.cursor.step(action, rows.len(), path_of),
        }
        true
    }

    fn keys(&self) -> &'static [Hint] {
        &[("m", "metric"), ("i", "invert"), ("←→", "fold"), ("o", "source")]
    }
}
