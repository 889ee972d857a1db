//! The programs in tests/workloads.

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    packages,
    shell::{self, Run},
};

/// Builds them where the end-to-end tests look for them, and gives that folder.
pub fn build() -> Result<PathBuf> {
    packages::ensure(packages::FOR_WORKLOADS)?;
    make("all")
}

/// Apart from the rest, which need neither a JDK nor Crystal.
pub fn build_servers() -> Result<()> {
    packages::ensure(packages::FOR_SERVERS)?;
    make("servers").map(drop)
}

fn make(target: &str) -> Result<PathBuf> {
    let folder = shell::target_dir()?.join("tmp/workloads");
    let out = format!("OUT={}", folder.display());
    Command::new("make").args(["-sC", "tests/workloads", &out, target]).run()?;
    Ok(folder)
}
