//! What every end-to-end test needs: the workloads, gcprobe, and ways to wait for them.

mod breakpoints;
mod browser;
mod census;
mod growth;
mod malloc;
mod obedient;
mod postgres;
mod process;
mod recording;
mod report;
mod terminal;

use std::{
    env,
    fs::File,
    process::Command,
    sync::Once,
    thread,
    time::{Duration, Instant},
};

pub use breakpoints::*;
pub use browser::*;
pub use census::*;
pub use growth::*;
pub use malloc::*;
pub use obedient::*;
pub use postgres::*;
pub use process::*;
pub use recording::*;
pub use report::*;
pub use terminal::*;

pub const WORKLOAD_SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/workloads");
/// The values of `GCPROBE_LINKS` for each kind of link.
pub const LINKS: [&str; 2] = ["", "perf"];
/// The longest that anything is waited for. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The binary under test: the one that cargo built, unless `GCPROBE_BINARY` names another.
pub fn gcprobe_path() -> String {
    env::var("GCPROBE_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_gcprobe").into())
}

pub fn gcprobe() -> Command {
    let mut command = Command::new(gcprobe_path());
    // Tests talk to no server but their own.
    command.env_remove("DEBUGINFOD_URLS");
    command
}

/// Waits until no other test is tracing, and keeps it so until this test ends. Tests that share
/// the CPU change each other's timings, and one that attaches by path would see the other's workload.
pub fn take_turn() {
    thread_local!(static TURN: File = {
        let folder = File::open(env!("CARGO_TARGET_TMPDIR")).unwrap();
        folder.lock().unwrap();
        folder
    });
    TURN.with(|_| ());
}

/// The path of a program or library from tests/workloads, freshly built. It also takes the turn.
pub fn workload(name: &str) -> String {
    static BUILT: Once = Once::new();
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/workloads");
    take_turn();
    BUILT.call_once(|| {
        stdout_of(Command::new("make").args(["-sC", WORKLOAD_SOURCES, &format!("OUT={folder}")]));
    });
    format!("{folder}/{name}")
}

/// A program from a Debian package that `cargo xtask test` has unpacked.
pub fn unpacked(path: &str) -> String {
    format!("{}/unpacked/{path}", env!("CARGO_TARGET_TMPDIR"))
}

/// The number of the first line of a workload's source that has the text.
#[track_caller]
pub fn line_with(source: &str, text: &str) -> u32 {
    let source = std::fs::read_to_string(format!("{WORKLOAD_SOURCES}/{source}")).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() as u32 + 1
}

/// Polls until `check` gives something, and fails the test if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// `tolerance` is a share of `truth`.
#[track_caller]
pub fn assert_near(what: &str, seen: f64, truth: f64, tolerance: f64) {
    assert!((seen - truth).abs() <= truth * tolerance, "{what}: {seen}, and in truth {truth}");
}
