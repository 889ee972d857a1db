//! `gcprobe doctor`, and tracing without root.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use tempfile::TempDir;

use crate::support::*;

/// What docs/safety.md calls the least set. A kernel can ask for more, and doctor then says so.
const LEAST: &str = "+bpf,+perfmon,+sys_ptrace";

/// A folder that anyone can use, with gcprobe in it: the build folder may be closed to others.
struct Unprivileged(TempDir);

impl Unprivileged {
    fn new() -> Self {
        take_turn();
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        install(gcprobe_path(), folder.path().join("gcprobe"));
        Self(folder)
    }

    fn gcprobe(&self, capabilities: &str) -> Command {
        let mut setpriv = Command::new("setpriv");
        setpriv.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        setpriv.args(["--inh-caps", capabilities, "--ambient-caps", capabilities, "./gcprobe"]);
        setpriv.current_dir(&self.0).env_remove("DEBUGINFOD_URLS");
        setpriv
    }

    /// The least set, with what this kernel adds to it.
    fn least(&self, more: &str) -> Command {
        let mut doctor = Running::start(self.gcprobe(LEAST).arg("doctor"));
        let needs_admin = !doctor.wait().success() && doctor.stdout().contains("CAP_SYS_ADMIN");
        self.gcprobe(&[LEAST, more, if needs_admin { ",+sys_admin" } else { "" }].concat())
    }

    fn record_work(&self, mut gcprobe: Command, service: &mut Obedient) -> Report {
        let file = self.0.path().join("recording");
        gcprobe.args(["record", "--exact", "-o", "recording", "--pid", &service.pid().to_string()]);
        let mut capture = Running::start(&mut gcprobe);
        wait_until("the recording to begin", || {
            file.metadata().is_ok_and(|file| file.len() > 0) || capture.has_ended()
        });
        service.obey("work");
        service.0.succeed();
        capture.succeed();
        Report::on(file, &[])
    }
}

#[test]
fn doctor_passes_as_root() {
    take_turn();
    let said = stdout_of(gcprobe().arg("doctor"));
    for subject in ["kernel", "BTF", "capabilities", "lockdown", "ptrace scope", "trial probe"] {
        assert!(said.contains(&format!("ok     {subject}")), "{said}");
    }
    assert!(said.contains("links") && said.ends_with("gcprobe can trace here.\n"), "{said}");
}

#[test]
fn doctor_names_each_missing_capability_with_its_fix() {
    let user = Unprivileged::new();
    let mut doctor = Running::start(user.gcprobe("+bpf").arg("doctor"));
    assert_eq!(doctor.wait().code(), Some(1));
    let said = doctor.stdout();
    let mut lines = said.lines().skip_while(|line| !line.starts_with("FAIL   capabilities"));
    assert!(lines.next().unwrap().ends_with("missing CAP_PERFMON, CAP_SYS_PTRACE"), "{said}");
    assert!(lines.next().unwrap().contains("fix: run it with sudo"), "{said}");
}

#[test]
fn the_least_capabilities_trace_a_process_of_root() {
    let user = Unprivileged::new();
    let path = install(workload("obedient"), user.0.path().join("service"));
    let report = user.record_work(user.least(""), &mut Obedient::start_at(path));
    assert_eq!(report.allocated_by("handle_request").calls, WORK_CALLS);
}

#[test]
fn two_more_capabilities_read_a_deleted_binary() {
    let user = Unprivileged::new();
    let path = install(workload("obedient"), user.0.path().join("service"));
    let mut service = Obedient::start_at(&path);
    fs::remove_file(path).unwrap();
    let report =
        user.record_work(user.least(",+dac_read_search,+checkpoint_restore"), &mut service);
    assert_eq!(report.allocated_by("handle_request").calls, WORK_CALLS);
}

#[test]
fn a_launched_command_gets_none_of_the_capabilities() {
    let user = Unprivileged::new();
    let command = ["record", "-o", "recording", "--", "cat", "/proc/self/status"];
    let status = stdout_of(user.least("").args(command));
    assert!(status.contains("CapEff:\t0000000000000000"), "{status}");
}
