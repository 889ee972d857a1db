//! Go, stripped.

use std::process::Command;

use crate::{cell::*, support::*};

const PLANTED: Planted =
    Planted { function: "main.buildOrder", source: "planted.go", runtime: "go" };
const STRIPPED: &str = "-s -w";

pub fn built(go: &Build, source: &str, linker_flags: &str) -> String {
    let program =
        workload(&format!("{}{}{linker_flags}", go.name, source.replace(['/', '.'], "-")));
    let uses_c = if source.contains("cgo") { "1" } else { "0" };
    let mut build = Command::new(go.path("bin/go"));
    build.args(["build", "-ldflags", linker_flags, "-o", &program, source]);
    build.envs([("CGO_ENABLED", uses_c), ("CC", "gcc"), ("GOCACHE", &workload("go-cache"))]);
    stdout_of(build.env_remove("GOROOT").current_dir(WORKLOAD_SOURCES));
    program
}

fn sites(go: &Build) {
    let run = PLANTED.check(&mut Command::new(built(go, "planted/planted.go", STRIPPED)));
    assert!(run.truth("collections") > 0.0);
    assert!(chain(&run.report.sites[0].stack).starts_with("main.buildOrder < main.serve"));
    let notes = run.report.other["notes"].to_string();
    assert!(!notes.contains("The Go 1."), "{notes}");
}

fn heap_size(go: &Build) {
    let mut service = ready(&mut Command::new(built(go, "planted/planted.go", STRIPPED)));
    // The runtime gives memory back in the background, so the two may differ for a while.
    wait_until("the size of the heap to be the runtime's own", || {
        let accounts = service.stdout().lines().count();
        service.send_line("0");
        wait_until("its account", || service.stdout().lines().count() > accounts);
        let truth = account_in(&service.stdout())["heap_bytes"].as_f64();
        let report = watch_pid(service.pid(), 1);
        let seen = report.other["processes"][0]["heap_bytes"].as_f64().expect("a size");
        truth.is_some_and(|truth| (seen / truth - 1.0).abs() < 0.05)
    });
}

/// The runtime makes a goroutine on its thread's own stack.
fn starter_of_goroutines(go: &Build) {
    let report = watch(&mut Command::new(built(go, "stuck_readers.go", STRIPPED)), 2);
    let first = &report.sites[0];
    let frame = first.stack.iter().find(|it| it.function.as_deref() == Some("main.push"));
    assert_eq!(frame.and_then(|it| it.line), Some(line_with("stuck_readers.go", "go readResults")));
    assert!(chain(&first.stack).contains("main.push < main.main"), "{first:?}");
}

fn callers_of_c(go: &Build) {
    for flags in ["", STRIPPED] {
        let program = built(go, "cgo_callers.go", flags);
        // Older versions export every C function, so stripping leaves those their names.
        let exported = stdout_of(Command::new("nm").args(["--dynamic", &program]));
        let is_named = flags.is_empty() || exported.contains(" decode_image");
        let blamed = if is_named { "decode_image" } else { "main.makeThumbnail" };
        let run = record(&["--exact"], &[&program]);
        for (function, bytes) in [(blamed, 70_000.0), ("main.passName", 5000.0)] {
            let seen = run.report.allocated_by(function);
            let sites = Vec::from_iter(run.report.sites.iter().map(|site| chain(&site.stack)));
            assert_eq!(seen.bytes as f64, bytes * run.truth("rounds"), "{function}: {sites:#?}");
        }
        let site = run.report.site(blamed);
        assert!(chain(&site.stack).contains("main.makeThumbnail < main.main.func"), "{site:?}");
        assert!(!site.stack_truncated, "{site:?}");
        let line = Some(line_with("cgo_callers.go", "C.decode_image"));
        assert!(site.stack.iter().any(|frame| frame.line == line), "{site:?}");
    }
}

fn an_unknown_table_is_refused_with_the_version(go: &Build) {
    let program = built(go, "planted/planted.go", STRIPPED);
    let mut bytes = std::fs::read(&program).unwrap();
    let header = [0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8];
    let start = bytes.windows(header.len()).position(|window| window == header).unwrap();
    bytes[start] += 1;
    let changed = format!("{program}-changed");
    std::fs::write(&changed, bytes).unwrap();
    let output = gcprobe().args(["probes", &changed]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    let version = go.name.split('-').nth(1).unwrap();
    assert!(
        error.contains(&format!("Go {version} of")) && error.contains("unknown form"),
        "{error}"
    );
    assert!(!output.status.success() && !error.contains("debug symbols"), "{error}");
}

cells! {
    go_1_19_bookworm: sites, heap_size, starter_of_goroutines, callers_of_c;
    go_1_22: sites, heap_size, starter_of_goroutines, callers_of_c;
    go_1_24: sites, heap_size, starter_of_goroutines, callers_of_c;
    go_1_26: sites, heap_size, starter_of_goroutines, callers_of_c;
    go_1_27_forky: sites, heap_size, starter_of_goroutines, callers_of_c, an_unknown_table_is_refused_with_the_version;
}
