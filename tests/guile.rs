//! A real program as Debian ships it: Guile, stripped, on a stripped libgc.

use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

#[test]
fn top_shows_guiles_thrash_its_stack_and_its_own_count_of_collections() {
    take_turn();
    // A copy, so that attaching by path meets no other Guile on this machine.
    let folder = TempDir::new().unwrap();
    let [guile, recording] =
        ["guile", "recording"].map(|name| format!("{}/{name}", folder.path().display()));
    stdout_of(Command::new("install").args(["/usr/bin/guile-3.0", &guile]));
    let script = format!("{WORKLOAD_SOURCES}/bytevectors.scm");
    let mut service =
        Running::start(Command::new(&guile).args(["--no-auto-compile", &script, "4"]));
    wait_until("Guile to start", || service.stdout().contains("ready"));

    let top = [&gcprobe_path(), "top", &guile, "--exact", "-o", &recording];
    let terminal = Terminal::open(200, 60, &top);
    let report = || Report::so_far(&recording);
    wait_until("Guile to be traced", || report().other["processes"][0].is_object());
    service.send_line("go");

    let screen = terminal.wait_for("of the time is spent collecting");
    assert!(screen.contains("libguile") && screen.contains("64 KiB"), "{screen}");
    let collections =
        wait_for("Guile's account", || account_in(&service.stdout())["collections"].as_u64());
    let ended_s = report().duration_s;
    wait_until("the storm's last tick", || report().duration_s > ended_s + 1.0);
    terminal.press("q");

    let report = report();
    assert!(report.gc.collections.abs_diff(collections) <= 1, "{collections}, {:?}", report.gc);
    let in_libguile =
        |frame: &&Frame| frame.module.as_ref().is_some_and(|m| m.contains("libguile"));
    let stack = &report.findings[0].stack;
    assert!(stack.iter().filter(in_libguile).count() >= 3, "{stack:#?}");
    assert!(chain(stack).contains("scm_make_bytevector"), "{}", chain(stack));
}
