//! Targets in other namespaces, and in sandboxes.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use nix::{sys::stat::Mode, unistd::mkfifo};
use tempfile::TempDir;

use crate::{debug_files::Split, support::*};

const LIBGC: &str = "opt/libgc.so.1";

/// A service in mount and pid namespaces of its own, on a file system that exists only there.
struct Container {
    service: Obedient,
    pid: u32,
    _folder: TempDir,
}

impl Container {
    fn start(program: impl AsRef<Path>) -> Self {
        let folder = TempDir::new().unwrap();
        let image = folder.path().join("image");
        install(program.as_ref(), image.join("obedient"));
        install(system_library("libgc.so.1"), image.join(LIBGC));
        install(system_library("libc.so.6"), image.join("opt/libc.so.6"));
        let loader = "lib64/ld-linux-x86-64.so.2";
        install(Path::new("/").join(loader), image.join(loader));
        let script = "mkdir root && mount -t tmpfs none root && cp -a image/. root && rm -r image \
            && mkdir root/proc && mount -t proc proc root/proc \
            && LD_LIBRARY_PATH=/opt exec chroot root /obedient";
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "--pid", "--fork", "sh", "-c", script]).current_dir(&folder);
        let service = Obedient::start_by(&mut unshare);
        Self { pid: children_of(service.pid())[0], service, _folder: folder }
    }

    fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        let path = Path::new(&format!("/proc/{}/root", self.pid)).join(inside);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn report(&mut self) -> Report {
        self.service.obey("load");
        fs::remove_file(self.path(LIBGC)).unwrap();
        // Whoever opens the library by its name now waits for ever.
        mkfifo(&self.path(LIBGC), Mode::S_IRWXU).unwrap();
        report_on(&mut self.service, self.pid)
    }
}

/// Where its heap lands decides how often a conservative collector runs unasked, so collections are
/// checked against each process's own count.
fn report_on(service: &mut Obedient, pid: u32) -> Report {
    let collections_before = service.collections();
    let recorder = Recorder::start(["--exact", "--pid", &pid.to_string()]);
    service.obey("work");
    service.obey("collect");
    let report = recorder.stop().report;
    assert_eq!(report.gc.collections, service.collections() - collections_before);
    report
}

#[test]
fn a_container_whose_collector_was_deleted_gives_the_same_report_as_outside() {
    let essence = |report: &Report| {
        let site = |function| {
            let site = report.site(function);
            (site.calls, site.bytes, site.accuracy, chain(&site.stack), site.stack[0].line)
        };
        let explicit = report.other["collectors"][0]["explicit"].as_u64();
        (site("use_collector"), site("handle_request"), explicit, report.gc.accuracy)
    };
    let mut service = Obedient::start();
    service.obey("load");
    let pid = service.pid();
    let outside = report_on(&mut service, pid);
    let inside = Container::start(workload("obedient")).report();
    assert_eq!(essence(&inside), essence(&outside));
    assert_eq!((inside.site("use_collector").calls, essence(&inside).2), (100, Some(5)));
}

#[test]
fn a_debug_file_is_found_inside_the_container_and_no_link_leads_out_of_it() {
    let split = Split::of("obedient");
    let place = Path::new("usr/lib/debug").join(split.build_id_path());
    let is_named = |container: &mut Container| {
        container.report().allocated_by("handle_request").calls == WORK_CALLS
    };
    let mut container = Container::start(&split.stripped);
    install(&split.debug, container.path("symbols"));
    symlink("/symbols", container.path(&place)).unwrap();
    assert!(is_named(&mut container));

    let mut container = Container::start(&split.stripped);
    symlink(&split.debug, container.path(&place)).unwrap();
    assert!(!is_named(&mut container));
}

#[test]
fn a_fifo_or_a_device_in_place_of_a_debug_file_is_passed_over() {
    let split = Split::of("obedient");
    split.link();
    let mut container = Container::start(&split.stripped);
    let by_id = container.path(Path::new("usr/lib/debug").join(split.build_id_path()));
    mkfifo(&by_id, Mode::S_IRWXU).unwrap();
    let endless_zeros = ["c", "1", "5"];
    stdout_of(Command::new("mknod").arg(container.path(".debug/symbols")).args(endless_zeros));
    install(&split.debug, container.path("symbols"));
    assert_eq!(container.report().allocated_by("handle_request").calls, WORK_CALLS);
}

fn gcprobe_in_pid_namespace(options: &[&str]) -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork"]).args(options).arg(gcprobe_path());
    unshare.env_remove("DEBUGINFOD_URLS");
    unshare
}

#[test]
fn gcprobe_works_inside_a_pid_namespace() {
    let (program, contained) = (workload("churn"), gcprobe_in_pid_namespace(&["--mount-proc"]));
    let run =
        Recorder::start_as(contained, ["--exact", "--", &program, "200", "2", "1e6"]).finish();
    run.counted_functions().for_each(|function| run.assert_exact(function));
    let process = &run.report.other["processes"][0];
    assert!(process["pid"].as_u64().unwrap() < 100, "{process}");
    assert!(process["threads"].to_string().contains("churn"), "{process}");
    assert!(run.report.other["totals"]["cpu_ns"].as_u64().unwrap() > 0);
}

#[test]
fn the_proc_of_another_pid_namespace_is_refused() {
    let mut contained = gcprobe_in_pid_namespace(&[]);
    let said = refusal_of(contained.args(["record", "-o", "/dev/null", "--", "true"]));
    assert!(said.contains("mount -t proc"), "{said}");
}

#[test]
fn a_target_under_seccomp_is_counted_and_unharmed() {
    let mut service = Obedient::start();
    service.obey("sandbox");
    let recorder = service.attach(&["--leaks"]);
    service.obey("work");
    service.0.succeed();
    let seen = recorder.finish().report.allocated_by("handle_request");
    assert_eq!((seen.calls, seen.live_bytes), (WORK_CALLS, 0));
}
