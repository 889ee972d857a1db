//! glibc, jemalloc, mimalloc and tcmalloc, stripped, as one of Debian's releases ships them.

use std::{fs, process::Command};

use crate::{cell::*, support::*};

/// Each with the start of its library's name.
const ALLOCATORS: [(&str, &str); 4] = [
    ("glibc", "libc.so."),
    ("jemalloc", "libjemalloc.so."),
    ("mimalloc", "libmimalloc.so."),
    ("tcmalloc", "libtcmalloc_minimal.so."),
];

/// Builds a source of tests/workloads to run on the release's loader, libc and allocator.
fn linked(release: &Build, source: &str, runtime: &str) -> String {
    let folders = ["usr/lib", "lib"].map(|lib| release.path(&format!("{lib}/x86_64-linux-gnu")));
    let files = || folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let file = |start| files().find(|file| file.file_name().to_str().unwrap().starts_with(start));
    let (_, library) = ALLOCATORS.into_iter().find(|&(name, _)| name == runtime).unwrap();
    let program =
        workload(&format!("{}-{runtime}-{}", release.name, source.replace(['/', '.'], "_")));

    let mut gcc = Command::new("gcc");
    gcc.args(["-O2", "-g", &format!("{WORKLOAD_SOURCES}/{source}"), "-o", &program]);
    gcc.arg(format!("-Wl,--dynamic-linker={}", file("ld-linux").unwrap().path().display()));
    gcc.arg(format!("-Wl,--disable-new-dtags,-rpath={}", folders.join(":")));
    if runtime != "glibc" {
        gcc.arg("-Wl,--allow-shlib-undefined,--no-as-needed").arg(file(library).unwrap().path());
    }
    stdout_of(&mut gcc);
    program
}

fn sites(release: &Build, runtime: &str) {
    let planted = Planted { function: "build_order", source: "planted.c", runtime };
    let run = planted.check(&mut Command::new(linked(release, "planted/planted.c", runtime)));
    assert_eq!(run.report.site("build_order").runtime, runtime);
    assert_eq!(
        run.report.other["unseen"].as_array().map_or(0, Vec::len),
        0,
        "{:?}",
        run.report.other
    );
}

fn glibc(release: &Build) {
    sites(release, "glibc");
}

fn jemalloc(release: &Build) {
    sites(release, "jemalloc");
}

fn mimalloc(release: &Build) {
    sites(release, "mimalloc");
}

fn tcmalloc(release: &Build) {
    sites(release, "tcmalloc");
}

#[track_caller]
fn assert_followed(options: &[&str], program: &str) {
    let run = record(&[&["--leaks"], options].concat(), &[program]);
    for function in run.counted_functions() {
        let (seen, truth) = (run.report.allocated_by(function), &run.truth["sites"][function]);
        assert_eq!(
            (Some(seen.calls), Some(seen.bytes), seen.accuracy, seen.live_bytes),
            (truth["calls"].as_u64(), truth["bytes"].as_u64(), Accuracy::Exact, 0),
            "{function} in {program}"
        );
    }
}

fn each_call_counts_once(release: &Build) {
    for source in ["entry_points.c", "newer_functions.c"] {
        for (runtime, _) in ALLOCATORS {
            assert_followed(&[], &linked(release, source, runtime));
        }
        // With symbols, the functions that `malloc` jumps on to have names of their own.
        let symbols = ["--debug-dir", &release.path("usr/lib/debug")];
        assert_followed(&symbols, &linked(release, source, "glibc"));
    }
}

fn rare_large_requests(release: &Build) {
    for (runtime, _) in ALLOCATORS {
        let run = record(&[], &[&linked(release, "rare_buffers.c", runtime)]);
        assert_ne!(run.report.allocated_by("hot_loop").accuracy, Accuracy::Exact);
        for function in run.counted_functions() {
            let seen = run.report.allocated_by(function);
            let truth = |figure| run.truth(&format!("sites/{function}/{figure}"));
            assert_eq!(seen.calls as f64, truth("calls"), "{function} on {runtime}");
            assert_near(runtime, seen.bytes as f64, truth("bytes"), 0.01);
        }
    }
}

fn heap(release: &Build) {
    for runtime in ["glibc", "jemalloc"] {
        let mut command = Command::new(linked(release, "kept.c", runtime));
        Kept::start(&mut command).assert_census(runtime);
    }
}

cells! {
    allocators_bookworm: glibc, jemalloc, mimalloc, tcmalloc, each_call_counts_once, rare_large_requests, heap;
    allocators_trixie: glibc, jemalloc, mimalloc, tcmalloc, each_call_counts_once, rare_large_requests, heap;
    allocators_forky: glibc, jemalloc, mimalloc, tcmalloc, each_call_counts_once, rare_large_requests, heap;
}
