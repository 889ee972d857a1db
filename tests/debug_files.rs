//! Separate debug files supply probe points, names and lines.

use std::{fs, path::PathBuf, process::Command};

use object::Object;
use tempfile::TempDir;

use crate::support::*;

/// A workload, taken apart as a distribution does it. Nothing leads to its debug file yet.
pub struct Split {
    pub stripped: PathBuf,
    pub debug: PathBuf,
    pub folder: TempDir,
}

impl Split {
    pub fn of(program: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let stripped = install(workload(program), folder.path().join("service"));
        let split = Self { stripped, debug: folder.path().join("symbols"), folder };
        split.run("objcopy --only-keep-debug --compress-debug-sections service symbols");
        split.run("strip service");
        split
    }

    fn run(&self, script: &str) {
        stdout_of(Command::new("sh").args(["-ec", script]).current_dir(&self.folder));
    }

    pub fn link(&self) {
        self.run("objcopy --add-gnu-debuglink=symbols service");
    }

    pub fn build_id(&self) -> String {
        let bytes = fs::read(&self.stripped).unwrap();
        let id = object::File::parse(&*bytes).unwrap().build_id().unwrap().unwrap();
        id.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn build_id_path(&self) -> String {
        let id = self.build_id();
        format!(".build-id/{}/{}.debug", &id[..2], &id[2..])
    }

    /// For one of the `churn` programs.
    pub fn record(&self, gcprobe: Command, options: &[&str]) -> Recording {
        let command = ["--exact", "--", self.stripped.to_str().unwrap(), "100"];
        Recorder::start_as(gcprobe, [options, &command].concat()).finish()
    }
}

#[track_caller]
pub fn assert_named_with_lines(run: &Recording) {
    run.counted_functions().for_each(|function| run.assert_exact(function));
    let frame = &run.report.site("build_node").stack[0];
    assert!(frame.file.as_ref().is_some_and(|file| file.ends_with("churn.c")), "{frame:?}");
    let source = fs::read_to_string(format!("{WORKLOAD_SOURCES}/churn.c")).unwrap();
    let line = source.lines().nth(frame.line.unwrap() as usize - 1).unwrap();
    assert!(line.contains("void build_node"), "{line}");
}

/// In the static program, even `malloc` has no name without them.
#[test]
fn a_build_id_leads_to_probe_points_in_a_debug_dir() {
    let split = Split::of("churn_static");
    let store = split.folder.path().join("store");
    install(&split.debug, store.join(split.build_id_path()));
    let option = ["--debug-dir", store.to_str().unwrap()];
    assert_named_with_lines(&split.record(gcprobe(), &option));
    let listing = stdout_of(gcprobe().arg("probes").args(option).arg(&split.stripped));
    assert!(listing.contains(&split.build_id_path()) && listing.contains("malloc"), "{listing}");
}

#[test]
fn a_debug_link_is_followed_only_while_its_checksum_holds() {
    let split = Split::of("churn");
    split.run("objcopy --remove-section=.note.gnu.build-id service");
    split.link();
    assert_named_with_lines(&split.record(gcprobe(), &[]));

    split.run("echo >> symbols");
    let report = split.record(gcprobe(), &[]).report;
    assert!(report.sites[0].function.starts_with("service+0x"), "{:?}", report.sites[0]);
    report.assert_notes("symbols is not from this build of service");
}

#[test]
fn the_debug_file_of_another_build_is_not_used() {
    let (split, other) = (Split::of("churn"), Split::of("churn_gc"));
    split.link();
    install(&other.debug, &split.debug);
    let report = split.record(gcprobe(), &[]).report;
    assert_eq!(report.allocated_by("build_node").calls, 0);
    report.assert_notes("not from this build");
}

#[test]
fn mini_debug_info_gives_probe_points_and_names() {
    let split = Split::of("churn_static");
    split.run(
        "strip -g symbols; xz symbols; objcopy --add-section .gnu_debugdata=symbols.xz service",
    );
    let run = split.record(gcprobe(), &[]);
    run.counted_functions().for_each(|function| run.assert_exact(function));
}

#[test]
fn what_dwz_moved_to_a_shared_file_is_read_from_there() {
    let split = Split::of("churn");
    split.run("objcopy --decompress-debug-sections symbols; cp symbols twin");
    split.run("dwz --multifile shared --multifile-name shared symbols twin");
    split.link();
    assert_named_with_lines(&split.record(gcprobe(), &[]));
}
