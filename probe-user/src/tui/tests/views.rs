//! What each view looks like. After a change, look at the differences, and then accept them by
//! running the tests with `INSTA_UPDATE=always`.

use std::io::Write;

use insta::assert_snapshot;
use ratatui::{Terminal, backend::TestBackend, style::Color};

use super::*;
use crate::{
    profile::{Basis, Live, Memory, SiteId},
    runtimes::Candidate,
    tui::{CommandLog, keys::Action, picker::Picker, theme},
};

/// Each with the keys that lead to it.
const VIEWS: [(&str, &str); 14] = [
    ("overview", "1"),
    ("overview_of_a_past_storm", "[["),
    ("sites", "2"),
    ("tree_by_cpu", "3mm"),
    ("tree_bottom_up", "3i"),
    ("flame", "w4mjj"),
    ("collections", "5"),
    ("lookups", "w6"),
    ("modules", "7"),
    ("functions", "7\n"),
    ("source", "1\n"),
    ("notes", "8"),
    ("threads", "p"),
    ("help", "2?"),
];

#[test]
fn every_view_on_a_small_screen() {
    for (name, keys) in VIEWS {
        assert_snapshot!(name, Session::thrashing(SMALL).after(keys));
    }
}

#[test]
fn a_large_screen_shows_more() {
    for (name, keys) in [("large_overview", "1"), ("large_sites", "2j"), ("large_collections", "5")]
    {
        assert_snapshot!(name, Session::thrashing(LARGE).after(keys));
    }
}

#[test]
fn a_healthy_service_is_told_what_was_watched() {
    let mut session = Session::new(SMALL, |_| ());
    assert!(session.after("").contains("Waiting for the first figures"));
    session.show(service::ticks()[..18].to_vec());
    assert_snapshot!("calm", session.after(""));
}

#[test]
fn memory_has_its_parts_and_the_sites_that_hold_it() {
    let mut session = Session::new(SMALL, |_| {});
    let mut ticks = service::ticks()[..4].to_vec();
    for (step, tick) in (1..).zip(&mut ticks) {
        let (process, bytes) = (&mut tick.processes[0], step << 22);
        process.vitals.memory = Some(Memory {
            anonymous_bytes: bytes + (9 << 20),
            file_bytes: 3 << 20,
            stack_bytes: Some(1 << 20),
            allocated_bytes: Some(bytes + (6 << 20)),
            held_bytes: Some(2 << 20),
            ..Memory::default()
        });
        let (site, pid, basis) = (SiteId(2), process.pid, Basis::Samples);
        tick.live = vec![Live { site, pid, bytes, blocks: bytes / 480, basis, ..Live::default() }];
    }
    session.show(ticks);
    assert_snapshot!("memory", session.after("9"));
}

#[test]
fn leaks_and_types_get_columns_and_a_grouping() {
    let mut session = Session::new((140, 24), |origin| origin.header.leaks = true);
    let mut ticks = service::ticks()[..4].to_vec();
    ticks[0].new_names.sites[1].type_name = Some("java.lang.String".into());
    let (site, pid) = (SiteId(2), ticks[0].processes[0].pid);
    ticks[1].live = vec![Live {
        site,
        pid,
        bytes: 3 << 20,
        blocks: 6553,
        peak_bytes: 4 << 20,
        short_lived: 950,
        ..Live::default()
    }];
    session.show(ticks);
    assert_snapshot!("sites_by_live_bytes", session.after("2sss"));
    assert_snapshot!("sites_by_type", session.after("bb"));
}

#[test]
fn a_commands_output_stays_text() {
    let log = CommandLog::new().unwrap();
    log.writer().unwrap().write_all(b"listening\r\n\x1b]0;title\x07\tcaf\xe9\n").unwrap();
    let mut session = Session::new(SMALL, |origin| origin.command_log = Some(log));
    session.show(service::ticks()[..2].to_vec());
    assert_snapshot!("output", session.after("8"));
}

#[test]
fn the_picker_lists_filters_and_chooses() {
    let candidate = |pid, command: &str, runtimes: &[&'static str], cpu_share| {
        let (command, runtimes) = (command.into(), runtimes.into());
        Candidate { pid, uid: 0, command, runtimes, cpu_share, rss_bytes: 48 << 20 }
    };
    let mut picker = Picker::new(vec![
        candidate(4100, "/usr/bin/service --port 80", &["boehm", "glibc"], 0.99),
        candidate(812, "sshd: \x1b[2J", &["glibc"], 0.0),
    ]);
    let mut terminal = Terminal::new(TestBackend::new(80, 8)).unwrap();
    terminal.draw(|frame| picker.draw(frame.buffer_mut())).unwrap();
    assert_snapshot!("picker", terminal.backend());
    assert!("/SSH".chars().all(|letter| picker.act(Action::Letter(letter)).is_none()));
    assert_eq!(picker.act(Action::Enter), Some(Some(812)));
}

#[test]
fn every_view_survives_every_size_and_shows_no_control_character() {
    for (name, keys) in VIEWS {
        let mut session = Session::thrashing(LARGE);
        session.after(keys);
        for width in [0, 1, 2, 5, 13, 28, 45, 69, 111, 131] {
            for height in [0, 1, 2, 3, 4, 6, 9, 15, 20, 41] {
                session.screen.terminal.backend_mut().resize(width, height);
                session.after("");
                let cells = &session.screen.terminal.backend().buffer().content;
                assert!(
                    !cells.iter().any(|cell| cell.symbol().contains(char::is_control)),
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn without_colour_the_selection_still_shows() {
    let mut session = Session::thrashing(SMALL);
    session.after("2j");
    let mut buffer = session.screen.terminal.backend().buffer().clone();
    theme::remove_colour(&mut buffer);
    assert!(buffer.content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    let is_reversed = |y| buffer[(40, y)].modifier.contains(ratatui::style::Modifier::REVERSED);
    assert_eq!((0..SMALL.1).filter(|&y| is_reversed(y)).collect::<Vec<_>>(), [5]);
}
