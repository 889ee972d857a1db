//! The call trees that the page's script draws as flame graphs.

use clap::ValueEnum;
use indexmap::IndexSet;
use serde_json::json;

use crate::{
    profile::{CallTree, Direction, FrameKind, Metric},
    report::{Report, words},
    show,
};

/// Bounds the page's size: a narrower frame is under a pixel even after a tenfold zoom.
const NARROWEST_SHARE: f64 = 1e-4;

/// One graph for each metric that has figures, the chosen one first. A graph's frames are in
/// depth-first order, each `[depth, name, weight, figure, owner]`, where the owner is 0 for a
/// runtime, 1 for the program and 2 for a library.
pub fn data(report: &Report) -> Option<String> {
    let Report { catalog, totals, .. } = report;
    let mut names = IndexSet::new();
    let mut metrics = Metric::value_variants().to_vec();
    metrics.sort_by_key(|&metric| metric != report.options.metric);
    let mut graphs = Vec::new();
    for metric in metrics {
        let mut nodes =
            CallTree::new(catalog, &totals.weighed(catalog, metric), Direction::TopDown).nodes;
        if metric == Metric::Pause && nodes[0].total > 0 {
            // Some collections have no known trigger, and so are on no stack.
            nodes[0].total = nodes[0].total.max(totals.gc().pause_ns);
        }
        let accuracy = totals.metric_accuracy(catalog, metric);
        let narrowest = nodes[0].total as f64 * NARROWEST_SHARE;
        let (mut frames, mut pending) = (Vec::new(), vec![(0, 0)]);
        while let Some((index, depth)) = pending.pop() {
            let node = &nodes[index];
            let frame = node.frame.map(|frame| &catalog[frame]);
            let (name, _) =
                names.insert_full(show::text(frame.map_or("all", |frame| &frame.function)));
            let figure = show::marked(accuracy, show::amount(metric, node.total as f64));
            let owner = match frame.map(|frame| frame.kind) {
                Some(FrameKind::Program) => 1,
                Some(FrameKind::Library) => 2,
                _ => 0,
            };
            frames.push(json!([depth, name, node.total, figure, owner]));
            let wide =
                node.children.iter().filter(|&&child| nodes[child].total as f64 >= narrowest);
            pending.extend(wide.rev().map(|&child| (child, depth + 1)));
        }
        if nodes[0].total > 0 {
            graphs.push(json!({"title": words::metric_title(metric), "frames": frames}));
        }
    }
    let data = json!({"names": Vec::from_iter(names), "graphs": graphs});
    // Only `<` can end a script element, and in JSON it occurs only inside strings.
    (!graphs.is_empty()).then(|| data.to_string().replace('<', "\\u003c"))
}
