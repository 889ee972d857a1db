//! The real binary on a pseudo-terminal.

mod live;
mod pty;

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;
use pty::Pty;

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/v1.gcprobe");

fn gcprobe_with(arguments: &[&str]) -> Command {
    let mut command = crate::support::gcprobe();
    command.args(arguments).env_remove("NO_COLOR");
    command
}

fn view(change: impl FnOnce(&mut Command) -> &mut Command) -> Pty {
    let mut terminal = Pty::start(change(&mut gcprobe_with(&["view", RECORDING])));
    terminal.wait_for(&["recording 0:20", "GC thrash", "new_buffer", "q quit"]);
    terminal
}

fn is_stopped(terminal: &Pty) -> bool {
    let process = procfs::process::Process::new(terminal.child.id() as i32).unwrap();
    process.stat().unwrap().state == 'T'
}

#[test]
fn keys_and_the_mouse_lead_through_a_recording() {
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = view(|command| command.current_dir(&folder));
    let (click_on_sites, wheel_down, arrow_up) = ("\x1b[<0;16;2M", "\x1b[<65;9;9M", "\x1b[A");
    terminal.press(click_on_sites);
    terminal.wait_for(&["Allocation sites", "▶ new_buffer", r"two\nlines\r\u{1b}[2J"]);
    terminal.press(wheel_down);
    terminal.wait_for(&["▶ walk"]);
    terminal.press(arrow_up);
    terminal.wait_for(&["▶ new_buffer"]);

    terminal.press("/WALK\rej");
    terminal.wait_for(&["Wrote gcprobe-"]);
    let exported = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let report: serde_json::Value = serde_json::from_slice(&fs::read(exported).unwrap()).unwrap();
    let sites = report["sites"].as_array().unwrap();
    assert!(!sites.is_empty() && sites.iter().all(|site| site["function"] == "walk"), "{report}");

    for (width, height) in [(0, 0), (1, 1), (200, 60)] {
        terminal.resize(width, height);
    }
    terminal.press("1");
    terminal.wait_for(&["Where the CPU goes", "3 Call tree"]);
    terminal.press("q");
    assert!(terminal.wait_for_exit().success() && terminal.is_restored());
}

#[test]
fn signals_leave_the_terminal_as_it_was() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let mut terminal = view(|command| command);
        assert!(!terminal.is_restored());
        terminal.signal(signal);
        assert!(terminal.wait_for_exit().success() && terminal.is_restored(), "{signal}");
    }
}

#[test]
fn suspending_gives_the_terminal_back_for_the_time() {
    let mut terminal = view(|command| command);
    let ways: [fn(&mut Pty); 2] = [|t| t.press("\x1a"), |t| t.signal(Signal::SIGTSTP)];
    for suspend in ways {
        suspend(&mut terminal);
        terminal.wait_until("a stop", |terminal| is_stopped(terminal) && terminal.is_restored());
        terminal.signal(Signal::SIGCONT);
        terminal.wait_for(&["GC thrash", "q quit"]);
        assert!(!terminal.is_restored());
    }
}

#[test]
fn no_color_means_no_colour() {
    let has_colour = |terminal: Pty| {
        let cells = (0..30).flat_map(|row| (0..100).map(move |column| (row, column)));
        let mut cells =
            cells.filter_map(|(row, column)| terminal.parser.screen().cell(row, column));
        cells.any(|cell| [cell.fgcolor(), cell.bgcolor()] != [vt100::Color::Default; 2])
    };
    assert!(has_colour(view(|command| command)));
    assert!(!has_colour(view(|command| command.env("NO_COLOR", "1"))));
}

#[test]
fn a_piped_recording_is_followed_while_keys_come_from_the_terminal() {
    let recording = fs::read(RECORDING).unwrap();
    let (start, end) = recording.split_at(recording.len() * 3 / 4);
    let (reader, mut writer) = std::io::pipe().unwrap();
    let stdin = Some(Stdio::from(reader));
    let mut terminal = Pty::start_with_stdin(&mut gcprobe_with(&["view", "-"]), stdin);
    writer.write_all(start).unwrap();
    terminal.wait_for(&["● live", "service --port 80"]);
    writer.write_all(end).unwrap();
    drop(writer);
    terminal.press("5");
    terminal.wait_for(&["ended 0:20", "Triggered by"]);
    terminal.press("q");
    assert!(terminal.wait_for_exit().success());
}

#[test]
fn without_a_terminal_a_recording_is_printed() {
    let output = gcprobe_with(&["view", RECORDING]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && text.contains("GC thrash") && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn without_a_terminal_a_live_feed_is_summarised_as_it_comes() {
    let mut view = gcprobe_with(&["view", "-"]);
    let mut view = view.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    view.stdin.take().unwrap().write_all(&fs::read(RECORDING).unwrap()).unwrap();
    let text = String::from_utf8(view.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(text.lines().filter(|line| line.contains("  allocating ")).count(), 10, "{text}");
    assert_eq!(text.matches("GC thrash, since 0:08").count(), 1, "{text}");
}
