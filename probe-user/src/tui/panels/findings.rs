//! What is wrong, who does it and what to try; or that nothing is wrong; and what was not seen.

use std::collections::BTreeSet;

use ratatui::{
    style::Style,
    text::{Line, Span},
};
use unicode_width::UnicodeWidthStr;

use super::Scene;
use crate::{
    diagnose::{Assessment, Finding, Verdict},
    show,
    tui::{
        origin::Status,
        query::{Period, Scope},
        store::Store,
        theme,
        widgets::text,
    },
};

/// From this width on, titles stand beside their text and not above it.
const BESIDE_WIDTH: u16 = 100;
const TITLE_WIDTH: usize = 25;

/// Whether a finding belongs to the time on the screen.
pub fn is_current(finding: &Finding, period: Period) -> bool {
    match period {
        Period::Recent | Period::Since(_) => finding.ended_ns.is_none(),
        Period::WholeRun => true,
        Period::Storm(id) => finding.id == id,
    }
}

/// `since 0:07`, `0:07–0:31`
pub fn when(finding: &Finding) -> String {
    match finding.ended_ns {
        Some(ended_ns) => format!("{}–{}", show::clock(finding.began_ns), show::clock(ended_ns)),
        None => format!("since {}", show::clock(finding.began_ns)),
    }
}

/// Current findings first, and then the worst first.
pub fn in_order(store: &Store, scope: &Scope) -> Vec<Finding> {
    let selected = store.findings.iter().filter(|finding| scope.who().has_process(finding.pid));
    let mut findings: Vec<_> = selected.cloned().collect();
    findings.sort_by_key(|finding| !is_current(finding, scope.period));
    findings
}

/// No more than `height` lines. The selected finding is written out, and as many others as fit.
pub fn lines(
    scene: &Scene,
    findings: &[Finding],
    selected: usize,
    width: u16,
    height: usize,
) -> Vec<Line<'static>> {
    let period = scene.query.scope.period;
    let current = Vec::from_iter(findings.iter().filter(|it| is_current(it, period)).cloned());
    let is_cut_off = matches!(scene.status, Status::Failed(_));
    let assessment =
        Assessment::of(&scene.origin.header, &scene.figures.totals, &current, is_cut_off);
    let mut lines = match assessment.verdict {
        Verdict::Found => Vec::new(),
        verdict => calm(scene, verdict, !findings.is_empty(), width),
    };
    let entry = |index: usize, is_open| {
        let pointer = if index == selected { "▶ " } else { "  " };
        let pointer = if findings.len() > 1 { pointer } else { "" };
        entry(scene, &findings[index], pointer, is_open, width)
    };
    let mut room = height.saturating_sub(lines.len());
    let open = if findings.is_empty() { Vec::new() } else { entry(selected, true) };
    room = room.saturating_sub(open.len());
    let first = selected.saturating_sub(room);
    let last = (first + room + 1).min(findings.len());
    room = room.saturating_sub(last.saturating_sub(first + 1));
    for (index, finding) in findings.iter().enumerate().take(last).skip(first) {
        let whole = if index == selected { open.clone() } else { entry(index, true) };
        if index == selected {
            lines.extend(whole);
        } else if whole.len() <= room + 1 && is_current(finding, period) {
            room -= whole.len() - 1;
            lines.extend(whole);
        } else {
            lines.extend(entry(index, false));
        }
    }
    if !scene.figures.totals.processes.is_empty() {
        let unseen =
            assessment.sentences().into_iter().flat_map(|it| text::wrapped(&it, width.into()));
        lines.extend(unseen.map(|line| text::styled(line, theme::WARNING).into()));
    }
    lines.truncate(height);
    lines
}

fn entry(
    scene: &Scene,
    finding: &Finding,
    pointer: &str,
    is_open: bool,
    width: u16,
) -> Vec<Line<'static>> {
    let is_current = is_current(finding, scene.query.scope.period);
    let badge = if is_current { theme::ALARM } else { theme::PAST };
    let title =
        [text::styled(pointer, theme::KEY), text::styled(format!(" {} ", finding.title), badge)];
    let mut when = when(finding);
    if scene.figures.totals.processes.len() > 1 {
        when += &format!(", pid {}", finding.pid);
    }
    if !is_open {
        let mut line = Line::from(title.to_vec());
        let gap = if width >= BESIDE_WIDTH { TITLE_WIDTH.saturating_sub(line.width()) } else { 0 };
        line.push_span(text::faint(format!("{}{when}  ", " ".repeat(gap.max(1)))));
        line.extend(finding.function.iter().map(|function| text::plain(format!("{function}: "))));
        line.push_span(text::faint(&finding.evidence));
        return vec![line];
    }
    let indent = if width >= BESIDE_WIDTH { TITLE_WIDTH } else { pointer.width() };
    let paragraph = |sentence: &str, style: Style| -> Vec<Vec<Span>> {
        let wrapped = text::wrapped(sentence, usize::from(width).saturating_sub(indent));
        wrapped.iter().map(|line| with_name_standing_out(line, finding, style)).collect()
    };
    let advice = text::wrapped(&finding.advice, usize::from(width).saturating_sub(indent + 2));
    let advice = advice.iter().enumerate().map(|(index, line)| {
        let arrow = if index == 0 { "→ " } else { "  " };
        vec![text::styled(arrow, theme::STRONG.fg(theme::GREEN)), text::plain(line)]
    });
    let body = (paragraph(&finding.evidence, theme::STRONG).into_iter())
        .chain(paragraph(&finding.cause, theme::PLAIN))
        .chain(advice);
    let (mut lines, mut margin) = (Vec::new(), Vec::new());
    if width >= BESIDE_WIDTH {
        let when = text::faint(format!("{} {when}", " ".repeat(pointer.width())));
        margin = vec![Line::from(title.to_vec()), when.into()];
    } else {
        lines.push(title.into_iter().chain([text::faint(format!(" {when}"))]).collect());
    }
    let mut margin = margin.into_iter();
    lines.extend(body.map(|spans| {
        text::spread(margin.next().unwrap_or_default(), Line::default(), indent as u16)
            .spans
            .into_iter()
            .chain(spans)
            .collect::<Line>()
    }));
    lines
}

fn with_name_standing_out(line: &str, finding: &Finding, style: Style) -> Vec<Span<'static>> {
    let name = show::text(finding.function.as_deref().unwrap_or_default());
    let is_word_end = |edge: Option<char>| edge.is_none_or(|c| !c.is_alphanumeric() && c != '_');
    match line.split_once(&*name).filter(|(before, after)| {
        is_word_end(before.chars().next_back()) && is_word_end(after.chars().next())
    }) {
        Some((before, after)) => vec![
            text::styled(before, style),
            text::styled(&name, theme::STRONG.fg(theme::AMBER)),
            text::styled(after, style),
        ],
        None => vec![text::styled(line, style)],
    }
}

fn calm(scene: &Scene, verdict: Verdict, has_past: bool, width: u16) -> Vec<Line<'static>> {
    let processes = &scene.figures.totals.processes;
    if processes.is_empty() {
        let reason = match scene.status {
            Status::Running if scene.store.now_ns == 0 => "Waiting for the first figures…",
            Status::Running => "No process is running the target. Waiting for one to start…",
            _ => "No process was traced in this time.",
        };
        return vec![text::styled(reason, theme::WARNING).into()];
    }
    let runtimes = processes.values().flat_map(|process| &process.runtimes);
    let runtimes: BTreeSet<&str> = runtimes.map(|&runtime| &*scene.catalog[runtime].name).collect();
    let runtimes = Vec::from_iter(runtimes).join(", ");
    if verdict == Verdict::Unseen {
        let watched = text::faint(format!(" No finding in {runtimes}, but that is no all-clear."));
        return vec![vec![text::styled(" Unseen ", theme::NOTICE), watched].into()];
    }
    if has_past {
        let watched = text::faint(format!(" Watching {runtimes}."));
        return vec![vec![text::styled(" Calm now ", theme::CALM), watched].into()];
    }
    let watched = format!(
        "Watched {runtimes} in {} for {}: no GC thrash, allocation storm, lookup storm or leak.",
        show::counted(processes.len() as u64, "process"),
        show::clock(scene.store.now_ns),
    );
    let watched = text::wrapped(&watched, width.into()).into_iter().map(|l| text::plain(l).into());
    [text::styled(" Nothing wrong found ", theme::CALM).into()].into_iter().chain(watched).collect()
}
