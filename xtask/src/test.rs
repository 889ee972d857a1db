//! Runs every test. Only the end-to-end test binary runs as root; nothing is built as root.

use std::path::Path;

use anyhow::Result;

use crate::{
    ebpf, packages,
    shell::{self, Run},
    workloads,
};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    ebpf::ensure_fresh()?;
    packages::ensure(&[packages::FOR_WORKLOADS, packages::FOR_TESTS].concat())?;
    // The unit tests keep up with no ring, and compile in a third of the time unoptimised.
    let units = shell::cargo()
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
        .args(["test", "--bins", "--"])
        .args(&args.filters)
        .run();
    end_to_end(&args.filters, None).and(units)
}

/// Tests `binary` in place of the one that cargo builds, if it is given.
pub fn end_to_end(filters: &[impl AsRef<str>], binary: Option<&Path>) -> Result<()> {
    workloads::build()?;
    workloads::build_java()?;
    packages::ensure_from_conda_forge("jdk21", "openjdk=21")?;
    packages::ensure_from_conda_forge("recent-go", "go-nocgo=1.26")?;
    let mut runner = Vec::new();
    if !shell::is_root()? {
        eprintln!("The end-to-end tests load eBPF programs, so they run through sudo.");
        runner.push("sudo".to_owned());
    }
    // Without these, launched workloads run as root too, and can read the tests' own folders.
    runner.extend(["env", "-uSUDO_UID", "-uSUDO_GID", "-uSUDO_USER"].map(String::from));
    runner.extend(binary.map(|binary| format!("GCPROBE_BINARY={}", binary.display())));
    let runner = format!("target.'cfg(unix)'.runner={}", serde_json::to_string(&runner)?);
    shell::cargo()
        .args(["test", "--test=e2e", "--config", &runner, "--"])
        .args(filters.iter().map(AsRef::as_ref))
        .run()
}
