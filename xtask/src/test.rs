//! Runs every test. Only the end-to-end test binary runs as root; nothing is built as root.

use std::{path::Path, thread};

use anyhow::Result;

use crate::{
    ebpf, packages,
    shell::{self, Run},
    versions::{self, Extent},
    workloads,
};

/// It takes as long as thirty others, so `cargo xtask soak` runs it, and so does a filter that names it.
pub const SOAK: &str = "safety::two_hundred_captures";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the end-to-end tests, and with the kind of link that kernels before 6.10 have
    #[arg(long, value_parser = ["perf"])]
    links: Option<String>,
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    ebpf::ensure_fresh()?;
    // Any password is asked for now, before cargo's lines can hide the prompt.
    shell::as_root("true")?.run()?;
    let all_but_soak = [format!("--skip={SOAK}")];
    let chosen = if args.filters.is_empty() { &all_but_soak[..] } else { &args.filters };
    if let Some(links) = &args.links {
        prepare()?;
        return as_root("e2e", chosen, [format!("GCPROBE_LINKS={links}")]);
    }
    let units = thread::scope(|scope| {
        let prepared = scope.spawn(prepare);
        // The unit tests keep up with no ring.
        let units = shell::cargo()
            .args(["test", shell::UNOPTIMISED, "--bins", "--"])
            .args(&args.filters)
            .run();
        prepared.join().expect("preparing does not panic").map(|()| units)
    })?;
    let end_to_end = end_to_end(chosen, None);
    versions::check(Extent::OldestAndNewest, &args.filters).and(end_to_end).and(units)
}

/// Gets the programs that the end-to-end tests trace, and those that they read reports with.
fn prepare() -> Result<()> {
    packages::ensure(
        &[packages::FOR_WORKLOADS, packages::FOR_SERVERS, packages::FOR_TESTS].concat(),
    )?;
    workloads::build()?;
    workloads::build_servers()?;
    packages::ensure_unpacked("nginx", "usr/sbin/nginx")?;
    packages::ensure_unpacked("postgresql-15", "usr/lib/postgresql/15/bin/postgres")?;
    packages::ensure_unpacked("prometheus", "usr/bin/prometheus")?;
    packages::ensure_from_conda_forge("dotnet", "dotnet-sdk=10")?;
    packages::ensure_from_conda_forge("jdk21", "openjdk=21")?;
    packages::ensure_from_conda_forge("recent-go", "go-nocgo=1.26")
}

/// Tests `binary` in place of the one that cargo builds, if it is given.
pub fn end_to_end(filters: &[impl AsRef<str>], binary: Option<&Path>) -> Result<()> {
    as_root("e2e", filters, binary.map(|binary| format!("GCPROBE_BINARY={}", binary.display())))
}

/// Builds one of cargo's test targets, and runs it as root. Each variable is `NAME=VALUE`.
pub fn as_root(
    target: &str,
    arguments: &[impl AsRef<str>],
    variables: impl IntoIterator<Item = String>,
) -> Result<()> {
    let mut runner = Vec::new();
    if !shell::is_root()? {
        eprintln!("The end-to-end tests load eBPF programs, so they run through sudo.");
        runner.push("sudo".to_owned());
    }
    // Without these, launched workloads run as root too, and can read the tests' own folders.
    runner.extend(["env", "-uSUDO_UID", "-uSUDO_GID", "-uSUDO_USER"].map(String::from));
    runner.extend(variables);
    let runner = format!("target.'cfg(unix)'.runner={}", serde_json::to_string(&runner)?);
    shell::cargo()
        .args(["test", "--test", target, "--config", &runner, "--"])
        .args(arguments.iter().map(AsRef::as_ref))
        .run()
}
