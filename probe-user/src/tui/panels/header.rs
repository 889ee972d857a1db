//! The top of the screen: the target, the state of the capture, the tabs and the scope.

use ratatui::text::{Line, Span};

use super::Scene;
use crate::{
    profile::{Accuracy, Thread},
    show,
    tui::{
        origin::Status,
        query::{Period, Query, View},
        theme,
        widgets::text,
    },
};

const TAB_ROW: u16 = 1;
/// From this width on, there is room for longer words.
const ROOMY: u16 = 100;
const SPACED_TABS: u16 = 92;
const ROOMY_TABS: u16 = 106;

pub fn lines(scene: &Scene, query: &Query, notes_seen: usize, width: u16) -> Vec<Line<'static>> {
    let has_news = scene.store.note_count > notes_seen;
    let tabs = View::TABS.into_iter().flat_map(|view| {
        let (number, name) = tab(view, width);
        match view {
            _ if view == query.view => {
                [number, name].map(|part| text::styled(part, theme::SELECTED))
            }
            View::Log if has_news => [number, name].map(|part| text::styled(part, theme::WARNING)),
            _ => [text::styled(number, theme::KEY), text::plain(name)],
        }
    });
    let mut lines = vec![
        text::spread(target(scene, width), state(scene, query, width), width),
        text::spread(tabs.collect(), period(scene), width),
    ];
    lines.extend(narrowing(scene, query));
    if let Status::Failed(error) = scene.status {
        let error = text::wrapped(error, width.saturating_sub(2).into());
        let red = |line| text::styled(format!(" {line}"), theme::RED.into()).into();
        lines.extend(error.iter().take(3).map(red));
    }
    lines
}

fn tab(view: View, width: u16) -> (String, String) {
    let name = match view {
        _ if width < 78 => "",
        View::Overview => "Overview",
        View::Sites => "Sites",
        View::Tree if width >= ROOMY_TABS => "Call tree",
        View::Tree => "Tree",
        View::Flame => "Flame",
        View::Collections if width >= ROOMY_TABS => "Collections",
        View::Collections => "GC",
        View::Lookups => "Lookups",
        View::Code => "Code",
        View::Log | View::Threads => "Log",
        View::Memory if width >= SPACED_TABS => "Memory",
        View::Memory => "Mem",
    };
    let space = if width >= SPACED_TABS { " " } else { "" };
    (format!(" {} ", view as usize + 1), format!("{name}{space}"))
}

pub fn tab_at(x: u16, y: u16, width: u16) -> Option<View> {
    let mut end = 0;
    View::TABS.into_iter().filter(|_| y == TAB_ROW).find(|&view| {
        let (number, name) = tab(view, width);
        end += number.len() + name.len();
        usize::from(x) < end
    })
}

fn target(scene: &Scene, width: u16) -> Line<'static> {
    let header = &scene.origin.header;
    let mut line = Line::from(text::styled(" gcprobe  ", theme::KEY));
    let (program, arguments) = header.target.split_once(' ').unwrap_or((&header.target, ""));
    let processes = &scene.figures.totals.processes;
    let only = processes.values().next().filter(|_| processes.len() == 1);
    line.push_span(text::strong(match only {
        Some(process) if process.pid != 0 => show::short_command(&process.command),
        _ => format!("{} {arguments}", show::file_name(program)).trim_end().into(),
    }));
    line.push_span(text::faint(match only {
        Some(process) => format!("  pid {}", process.pid),
        None => format!("  {}", show::counted(processes.len() as u64, "process")),
    }));
    if width >= ROOMY && !scene.origin.is_live {
        line.push_span(text::faint(format!("  on {}", header.host)));
    }
    line
}

fn state(scene: &Scene, query: &Query, width: u16) -> Line<'static> {
    let (word, style) = match (scene.status, scene.origin.is_live) {
        _ if query.scope.is_frozen => (" frozen ", theme::NOTICE),
        (Status::Running, true) => ("● live", theme::STRONG.fg(theme::GREEN)),
        (Status::Running, false) => ("reading…", theme::WARNING),
        (Status::Ended, true) => ("■ ended", theme::WARNING),
        (Status::Ended, false) => ("recording", theme::PLAIN),
        (Status::Failed(_), _) => ("■ cut short", theme::STRONG.fg(theme::RED)),
    };
    let overhead = scene.figures.totals.overhead_share();
    let (budget, lost) = (scene.origin.header.budget, scene.store.lost_events);
    let warn_if = |is_bad| if is_bad { theme::WARNING } else { theme::PLAIN };
    Line::from(vec![
        text::faint("overhead "),
        text::styled(text::share(Accuracy::Estimate, overhead), warn_if(overhead > 0.05)),
        text::faint(match budget {
            _ if width < ROOMY => String::new(),
            Some(budget) => format!(" of {}", show::percent(budget)),
            None if scene.origin.header.leaks => " (--leaks)".into(),
            None => " (--exact)".into(),
        }),
        text::faint("  lost "),
        text::styled(show::count(lost as f64), warn_if(lost > 0)),
        text::plain("  "),
        text::styled(word, style),
        text::plain(format!(" {} ", show::clock(scene.store.now_ns))),
    ])
}

fn period(scene: &Scene) -> Line<'static> {
    let range_ns = &scene.figures.range_ns;
    let name = match scene.query.scope.period {
        Period::Recent | Period::Since(_) => {
            format!("last {:.0} s ", (range_ns.end - range_ns.start) as f64 / 1e9)
        }
        Period::WholeRun => "whole run ".into(),
        Period::Storm(_) => "one storm ".into(),
    };
    text::styled(name, theme::STRONG.fg(theme::TEAL)).into()
}

/// A line that is there only while something is being left out.
fn narrowing(scene: &Scene, query: &Query) -> Option<Line<'static>> {
    let (scope, range_ns) = (&query.scope, &scene.figures.range_ns);
    let storm = scope.period.storm(scene.store).map(|storm| {
        format!("{} {}–{}", storm.title, show::clock(range_ns.start), show::clock(range_ns.end))
    });
    let who = scope.pid.map(|pid| match scope.tid {
        Some(tid) => format!("thread {}", super::threads::name(scene.store, Thread { pid, tid })),
        None => format!("pid {pid}"),
    });
    let filter = (!scope.filter.is_empty()).then(|| format!("/{}", scope.filter));
    let chips: Vec<Span> = ([storm, who, filter].into_iter().flatten())
        .flat_map(|chip| [text::plain(" "), text::styled(format!(" {chip} "), theme::NOTICE)])
        .collect();
    let ending = text::faint("  Esc shows all");
    (!chips.is_empty())
        .then(|| [text::faint(" only")].into_iter().chain(chips).chain([ending]).collect())
}
