//! The Debian and Ubuntu packages that the tasks need.

use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, Run};

pub const FOR_WORKLOADS: &[&str] =
    &["gcc", "g++", "make", "binutils", "libc6-dev", "libgc-dev", "nodejs", "python3.11", "ruby"];
pub const FOR_TESTS: &[&str] = &[
    "chromium",
    "golang-go",
    "libxml2-utils",
    "util-linux",
    "guile-3.0",
    "perl",
    "sqlite3",
    "tmux",
    "dwz",
    "nginx-light",
    "xz-utils",
];
pub const FOR_JAVA: &[&str] = &["openjdk-17-jdk-headless", "libjna-java", "jruby"];
pub const FOR_BENCHMARKS: &[&str] = &["bpftrace", "heaptrack", "procps", "util-linux"];

/// Installs those that are missing, and says which.
pub fn ensure(packages: &[&str]) -> Result<()> {
    let format = "--showformat=${db:Status-Status} ${Package}\n";
    let Ok(known) = Command::new("dpkg-query").args(["--show", format]).read() else {
        eprintln!("This is not Debian or Ubuntu; be sure to have: {}", packages.join(" "));
        return Ok(());
    };
    let is_installed =
        |package| known.lines().any(|line| line.strip_prefix("installed ") == Some(package));
    let missing: Vec<_> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    eprintln!("Installing missing packages: {names}");
    let apt_get = |arguments: &[&str]| {
        let mut env = shell::as_root("env")?;
        env.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).args(arguments).run()
    };
    (apt_get(&["update"]))
        .and_then(|()| apt_get(&[&["install", "--no-install-recommends"], &missing[..]].concat()))
        .with_context(|| format!("install these packages, and try again: {names}"))
}

/// Debian 12 has no JDK 21, so the tests get conda-forge's, in a folder of their own.
pub fn ensure_jdk21() -> Result<()> {
    let folder = shell::target_dir()?.join("tmp/jdk21");
    if folder.join("bin/java").exists() {
        return Ok(());
    }
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "-qy", "-c", "conda-forge", "openjdk=21", "-p"]).arg(folder);
    micromamba.run().context("the tests on JDK 21 will fail; install micromamba to run them")
}
