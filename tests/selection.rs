//! Choosing processes by path, cgroup or unit. Each test has its own copy of the service.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::support::*;

fn own_copy(folder: &TempDir, name: &str) -> PathBuf {
    install(workload("obedient"), folder.path().join(name))
}

fn work_once_probed(service: &mut Obedient) {
    wait_until_probed(service.pid(), "malloc");
    service.obey("work");
}

/// Only `chosen` may be touched or counted.
#[track_caller]
fn assert_chooses(recorder: Recorder, chosen: &mut Obedient, other: &mut Obedient) {
    work_once_probed(chosen);
    other.obey("work");
    assert_eq!(breakpoints_in(other.pid()), 0);
    let report = recorder.stop().report;
    assert_eq!(report.pids(), [chosen.pid()]);
    assert_eq!(report.allocated_by("handle_request").calls, WORK_CALLS);
}

#[test]
fn every_way_to_type_a_path_chooses_that_file_alone() {
    let folder = TempDir::new().unwrap();
    let path = own_copy(&folder, "bin/my service");
    symlink("bin/my service", folder.path().join("link")).unwrap();
    fs::hard_link(&path, folder.path().join("hard")).unwrap();
    let mut chosen = Obedient::start_at(&path);
    let mut namesake = Obedient::start_at(own_copy(&folder, "other/my service"));
    for typed in [path.to_str().unwrap(), "link", "hard", "other/../bin/my service", "my service"] {
        let mut command = gcprobe();
        command.current_dir(&folder).env("PATH", folder.path().join("bin"));
        assert_chooses(Recorder::start_as(command, ["--exact", typed]), &mut chosen, &mut namesake);
    }
}

#[test]
fn a_librarys_path_chooses_whoever_loads_it() {
    let folder = TempDir::new().unwrap();
    let library = install(system_library("libgc.so.1"), folder.path().join("libgc.so.1"));
    let mut command = Command::new(workload("obedient"));
    let mut chosen = Obedient::start_by(command.env("LD_LIBRARY_PATH", folder.path()));
    let mut other = Obedient::start();
    let recorder = Recorder::start([Path::new("--exact"), &library]);
    other.obey("load");
    chosen.obey("load");
    assert_chooses(recorder, &mut chosen, &mut other);
}

#[test]
fn a_path_is_awaited_and_followed_through_a_restart_and_an_upgrade() {
    let folder = TempDir::new().unwrap();
    let path = own_copy(&folder, "service");
    let recorder = Recorder::start([Path::new("--exact"), &path]);
    let mut first = Obedient::start_at(&path);
    work_once_probed(&mut first);
    first.0.succeed();
    let mut restarted = Obedient::start_at(&path);
    work_once_probed(&mut restarted);
    let mut upgraded = Obedient::start_at(own_copy(&folder, "service"));
    work_once_probed(&mut upgraded);
    restarted.obey("work");

    let report = recorder.stop().report;
    assert_eq!(report.allocated_by("handle_request").calls, 4 * WORK_CALLS);
    assert_eq!(report.pids().len(), 3);
    report.assert_notes("waiting for one");
    report.assert_notes("first moments");
}

#[test]
fn a_process_whose_binary_was_replaced_is_chosen_and_named_from_its_own() {
    let folder = TempDir::new().unwrap();
    let mut service = Obedient::start_at(own_copy(&folder, "service"));
    let path = install(workload("churn"), folder.path().join("service"));
    let recorder = Recorder::start([Path::new("--exact"), &path]);
    assert_chooses(recorder, &mut service, &mut Obedient::start());
}

#[test]
fn a_link_that_a_deployment_moves_is_followed() {
    let folder = TempDir::new().unwrap();
    let (current, next) = (folder.path().join("current"), folder.path().join("next"));
    own_copy(&folder, "1/service");
    own_copy(&folder, "2/service");
    symlink("1", &current).unwrap();
    let recorder = Recorder::start([Path::new("--exact"), &current.join("service")]);
    symlink("2", &next).unwrap();
    fs::rename(next, &current).unwrap();
    let mut service = Obedient::start_at(current.join("service"));
    assert_chooses(recorder, &mut service, &mut Obedient::start());
}

/// A cgroup that is named like a unit, and has one below it.
struct Cgroup(PathBuf);

impl Cgroup {
    fn create(unit: &str) -> Self {
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
        let root = roots.into_iter().find(|root| root.join("cgroup.procs").exists());
        let folder = root.expect("cgroup2 is not mounted").join(format!("{unit}.service"));
        fs::create_dir_all(folder.join("below")).unwrap();
        Self(folder)
    }

    fn start_service(&self) -> Obedient {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ > "$0/below/cgroup.procs" && exec "$1""#]);
        Obedient::start_by(shell.arg(&self.0).arg(workload("obedient")))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(self.0.join("below"));
        _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cgroup_means_those_in_it_and_those_moved_into_it() {
    let cgroup = Cgroup::create(&format!("gcprobe-cgroup-{}", std::process::id()));
    let (mut inside, mut outside) = (cgroup.start_service(), Obedient::start());
    let attach = || Recorder::start(["--exact", "--cgroup", cgroup.0.to_str().unwrap()]);
    assert_chooses(attach(), &mut inside, &mut outside);

    let recorder = attach();
    fs::write(cgroup.0.join("below/cgroup.procs"), outside.pid().to_string()).unwrap();
    work_once_probed(&mut outside);
    assert_eq!(recorder.stop().report.allocated_by("handle_request").calls, WORK_CALLS);
}

#[test]
fn a_unit_is_followed_when_a_restart_makes_its_cgroup_anew() {
    let unit = format!("gcprobe-unit-{}", std::process::id());
    let cgroup = Cgroup::create(&unit);
    let recorder = Recorder::start(["--exact", "--unit", &unit]);
    drop(cgroup);
    let cgroup = Cgroup::create(&unit);
    assert_chooses(recorder, &mut cgroup.start_service(), &mut Obedient::start());
}

#[test]
fn a_process_that_leaves_the_cgroup_is_let_go() {
    let cgroup = Cgroup::create(&format!("gcprobe-leaving-{}", std::process::id()));
    let (mut leaving, mut staying) = (cgroup.start_service(), cgroup.start_service());
    let recorder = Recorder::start(["--exact", "--cgroup", cgroup.0.to_str().unwrap()]);
    leaving.obey("work");
    fs::write(cgroup.0.join("cgroup.procs"), staying.pid().to_string()).unwrap();
    fs::write(cgroup.0.with_file_name("cgroup.procs"), leaving.pid().to_string()).unwrap();
    wait_until("its probes to go", || breakpoints_in(leaving.pid()) == 0);
    leaving.obey("work");
    staying.obey("work");
    assert_eq!(recorder.stop().report.allocated_by("handle_request").calls, 2 * WORK_CALLS);
}
