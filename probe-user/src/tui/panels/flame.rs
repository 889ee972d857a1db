//! The call tree as a flame graph, with callers above what they call.

use ratatui::{buffer::Buffer, layout::Rect, text::Line};

use super::{Hint, Panel, Scene, Sheet, amount, amount_cell, identity, tree::Tree};
use crate::{
    profile::FrameKind,
    show,
    tui::{
        keys::Action,
        query::Query,
        theme,
        widgets::{self, stack, text},
    },
};

/// One node that is wide enough to see.
#[derive(Clone, Copy)]
struct Block {
    node: usize,
    depth: usize,
    x: u16,
    width: u16,
}

/// Nodes are known by their paths, and `None` is the root.
#[derive(Default)]
pub struct Flame {
    selected: Option<u64>,
    zoomed: Option<u64>,
    /// Where the graph was last drawn, which of its levels came first, and how high each was.
    area: Rect,
    first_depth: usize,
    level_height: u16,
}

impl Flame {
    /// By depth and then from the left. The zoomed node and its callers take the whole width.
    fn blocks(&self, tree: &Tree) -> Vec<Block> {
        let width = self.area.width.max(1);
        let zoomed = self.zoomed.and_then(|path| tree.paths.iter().position(|&p| p == path));
        let caller = |&node: &usize| (node != 0).then(|| tree.nodes[node].parent);
        let path: Vec<_> = std::iter::successors(zoomed.or(Some(0)), caller).collect();
        let full = |(depth, &node)| Block { node, depth, x: 0, width };
        let mut blocks: Vec<_> = path.iter().rev().enumerate().map(full).collect();
        let mut next = blocks.len() - 1;
        while let Some(&parent) = blocks.get(next) {
            let (mut before, whole) = (0u64, tree.nodes[parent.node].total);
            let edge = |weight| {
                (show::ratio(weight, whole).min(1.0) * f64::from(parent.width)).round() as u16
            };
            for &node in &tree.nodes[parent.node].children {
                let left = edge(before);
                before = before.saturating_add(tree.nodes[node].total);
                if let width @ 1.. = edge(before) - left {
                    blocks.push(Block { node, depth: parent.depth + 1, x: parent.x + left, width });
                }
            }
            next += 1;
        }
        blocks
    }

    fn selected_in(&self, tree: &Tree, blocks: &[Block]) -> usize {
        blocks.iter().position(|block| Some(tree.paths[block.node]) == self.selected).unwrap_or(0)
    }

    fn place(&self, block: &Block) -> Rect {
        let Some(level) = block.depth.checked_sub(self.first_depth) else { return Rect::ZERO };
        let y = (level.min(1000) as u16 * self.level_height).saturating_add(self.area.y);
        Rect::new(self.area.x + block.x, y, block.width, self.level_height).intersection(self.area)
    }
}

impl Panel for Flame {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Flame(tree) = scene.sheet else { return };
        let Some(inside) = tree.boxed(buffer, area, scene, "Flame graph") else { return };
        let [caption, graph] = widgets::stacked(inside, [2, inside.height]);
        self.area = graph;
        let blocks = self.blocks(tree);
        let selected = blocks[self.selected_in(tree, &blocks)];
        let levels = blocks.last().map_or(1, |block| block.depth + 1);
        let page = usize::from(graph.height).max(1);
        self.level_height = (page / levels).clamp(1, 2) as u16;
        let in_sight = (selected.depth + 2).saturating_sub(page).max(self.first_depth);
        self.first_depth = in_sight.min(selected.depth).min(levels.saturating_sub(page));
        let (metric, figures) = (scene.query.metric, scene.figures);
        let weight = |node: usize| {
            let (total, accuracy) = (tree.nodes[node].total, figures.accuracy(metric));
            let share = text::share(accuracy, figures.share(metric, total));
            format!("{share}  {}", amount(metric, accuracy, total))
        };
        for block in &blocks {
            let frame = tree.frame(scene.catalog, block.node);
            let (name, kind) = frame.map_or(("all", FrameKind::Wrapper), |f| (&f.function, f.kind));
            let is_selected = block.node == selected.node;
            let style = if is_selected {
                theme::SELECTED
            } else {
                theme::flame(kind, block.depth, identity(name))
            };
            let (place, weight) = (self.place(block), weight(block.node));
            buffer.set_style(place, style);
            let label = |label: &str, least_width: usize| {
                let label = if usize::from(block.width) > least_width { label } else { "" };
                Line::from(text::plain(format!("▏{label}")))
            };
            let name = format!("{name}{}", tree.fold_mark(block.node).unwrap_or_default());
            widgets::lines(
                buffer,
                place,
                [label(&name, 3), label(&weight, weight.chars().count())],
            );
        }
        let frame = tree.frame(scene.catalog, selected.node);
        let name = frame.map_or_else(|| "all".into(), stack::frame_line);
        let own = amount_cell(metric, figures.accuracy(metric), tree.nodes[selected.node].own);
        let facts = text::facts([(" total", weight(selected.node)), ("self", own.to_string())]);
        widgets::lines(buffer, caption, [text::spread(name, facts, caption.width)]);
    }

    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool {
        let Sheet::Flame(tree) = scene.sheet else { return false };
        let blocks = self.blocks(tree);
        let at = self.selected_in(tree, &blocks);
        let here = blocks[at];
        let beside = |at: usize| blocks.get(at).filter(|block| block.depth == here.depth);
        let is_callee =
            |block: &&Block| block.node != 0 && tree.nodes[block.node].parent == here.node;
        let next = match action {
            Action::Up => blocks.iter().find(|block| block.node == tree.nodes[here.node].parent),
            Action::Down => blocks.iter().find(is_callee),
            Action::Left => beside(at.wrapping_sub(1)),
            Action::Right => beside(at + 1),
            Action::First => blocks.first(),
            Action::Last => blocks.last(),
            Action::Click { x, y } if self.area.contains((x, y).into()) => {
                blocks.iter().find(|block| self.place(block).contains((x, y).into()))
            }
            Action::Enter => {
                self.zoomed = self.selected.filter(|_| here.node != 0);
                None
            }
            Action::Escape if self.zoomed.is_some() => {
                self.zoomed = None;
                None
            }
            Action::Letter('z') => {
                query.shows_all_frames = !query.shows_all_frames;
                None
            }
            Action::Letter('o') => {
                tree.frame(scene.catalog, here.node).into_iter().for_each(|f| query.open_source(f));
                None
            }
            _ => return false,
        };
        self.selected = next.map(|block| tree.paths[block.node]).or(self.selected);
        true
    }

    fn keys(&self) -> &'static [Hint] {
        match self.zoomed {
            Some(_) => &[("Esc", "zoom out"), ("m", "metric"), ("Enter", "zoom"), ("o", "source")],
            None => &[("m", "metric"), ("←↑↓→", "move"), ("Enter", "zoom"), ("o", "source")],
        }
    }
}
