//! Runs the core end-to-end tests on Debian's own kernels, under QEMU without acceleration.
//!
//! The machine has no disk and no network. Its initramfs holds the test binary, gcprobe and the
//! workloads, at the paths that they have here.

mod arm64;
mod kernels;

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

pub use self::kernels::Kernels;
use crate::{
    architecture::{self, AARCH64, Architecture},
    packages,
    shell::{self, Run},
    workloads,
};

const WORKLOADS: &[&str] = &["churn", "family", "lifetimes", "obedient"];
const TESTS: &[&str] = &[
    "kernels::",
    "leaks::",
    "processes::an_exec",
    "containers::a_target_under_seccomp",
    "privileges::doctor_passes",
];
const PASSED: &str = "test result: ok.";
/// Begins the line on which a machine prints a recording that it made.
const RECORDING: &str = "recording: ";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    kernels: Kernels,
    /// Run the tests whose names contain one of these, in place of the core ones
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut failed = Vec::new();
    for architecture in architecture::ALL.into_iter().filter(|&it| args.kernels.has(it)) {
        if !architecture.is_native() && args.filters.is_empty() {
            architecture.run_unit_tests(&["elf::arch::"])?;
        }
        let more = if architecture == AARCH64 { arm64::TESTS } else { &[] };
        let core = [TESTS, more].concat().join(" ");
        let filters = if args.filters.is_empty() { core } else { args.filters.join(" ") };
        let has_passed = |console: &str| {
            let has_run =
                console.contains(PASSED) && !console.contains(&format!("{PASSED} 0 passed"));
            has_run && open_recording(console).inspect_err(|error| eprintln!("{error:#}")).is_ok()
        };
        failed.extend(args.kernels.boot(
            architecture,
            &root_with_tests(architecture, &filters)?,
            has_passed,
        )?);
    }
    ensure!(failed.is_empty(), "the tests failed on {}", failed.join(" and "));
    Ok(())
}

pub fn folder() -> Result<PathBuf> {
    Ok(shell::target_dir()?.join("vm"))
}

/// This machine's gcprobe must read what the other's wrote.
fn open_recording(console: &str) -> Result<()> {
    let text = console.lines().find_map(|line| line.strip_prefix(RECORDING));
    let script = r#"echo "$0" | base64 -d > "$1" && "$2" report "$1""#;
    let mut report = Command::new("sh");
    report.args(["-c", script, text.context("the machine made no recording")?.trim()]);
    let report = report.args([folder()?.join("recording"), shell::build_gcprobe()?]).read()?;
    ensure!(
        report.contains("parse_token"),
        "the machine's recording lacks its hot site:\n{report}"
    );
    Ok(())
}

/// The test binary and gcprobe.
fn build(architecture: Architecture) -> Result<[PathBuf; 2]> {
    let arguments = ["test", "--test=e2e", "--no-run", "--message-format=json-render-diagnostics"];
    let messages = architecture.cargo()?.args(arguments).read()?;
    let executable = |name: &str| {
        let mut all = messages.lines().flat_map(serde_json::from_str::<serde_json::Value>);
        all.find_map(|message| {
            let path = message["executable"].as_str()?;
            (message["target"]["name"] == name).then(|| PathBuf::from(path))
        })
        .with_context(|| format!("cargo built no {name}"))
    };
    Ok([executable("e2e")?, executable("gcprobe")?])
}

/// One with only this machine's BusyBox, which runs the script as it boots.
pub fn empty_root(script: &str) -> Result<PathBuf> {
    packages::ensure(&["busybox-static"])?;
    let root = folder()?.join("root");
    _ = fs::remove_dir_all(&root);
    for name in ["bin", "dev", "proc", "sys", "tmp"] {
        fs::create_dir_all(root.join(name))?;
    }
    fs::copy("/bin/busybox", root.join("bin/busybox"))?;
    symlink("busybox", root.join("bin/sh"))?;
    let init = format!("export PATH=/bin:/usr/bin\n/bin/busybox --install -s /bin\n{script}");
    write_script(&root.join("init"), &init)?;
    Ok(root)
}

fn write_script(path: &Path, script: &str) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\n{script}\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

fn root_with_tests(architecture: Architecture, filters: &str) -> Result<PathBuf> {
    let [tests, gcprobe] = build(architecture)?;
    let built = architecture.target_dir()?.join("tmp/workloads");
    let root = empty_root(&format!(
        "mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
        '{}' --test-threads=1 {filters}
        '{}' record --exact -o /tmp/recording -- '{}/churn' 10 >/dev/null 2>&1
        echo {RECORDING}$(base64 -w0 /tmp/recording)
        poweroff -f",
        tests.display(),
        gcprobe.display(),
        built.display()
    ))?;
    let mut files = vec![tests, gcprobe];
    if architecture.is_native() {
        workloads::build()?;
        files.extend(WORKLOADS.iter().map(|name| built.join(name)));
        // poll_storm is there for the collector, which the others load only when they run.
        let needs = Command::new("ldd").args(&files).arg(built.join("poll_storm")).read()?;
        let is_library = |word: &&str| word.starts_with('/') && !word.ends_with(':');
        files.extend(needs.split_whitespace().filter(is_library).map(PathBuf::from));
    } else {
        ensure!(architecture == AARCH64, "an x86-64 machine can be booted only on another");
        arm64::furnish(&root, &built)?;
        // For the tests that look for a line in the sources, or open a released recording.
        files.extend(["tests", "probe-user/Cargo.toml"].iter().flat_map(std::path::absolute));
    }
    files.sort_unstable();
    files.dedup();
    Command::new("cp").args(["-RL", "--parents", "-t"]).arg(&root).args(files).run()?;
    // The tests run make, and the workloads are built already.
    write_script(&root.join("bin/make"), "")?;
    Ok(root)
}
