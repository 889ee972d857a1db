//! The Debian and Ubuntu packages that the tasks need.

use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, Run};

pub const FOR_WORKLOADS: &[&str] = &[
    "gcc",
    "g++",
    "make",
    "binutils",
    "libc6-dev",
    "libgc-dev",
    "libjemalloc-dev",
    "libmimalloc-dev",
    "libgoogle-perftools-dev",
    "musl-tools",
    "golang-go",
    "nodejs",
    "python3.11",
    "ruby",
];
pub const FOR_TESTS: &[&str] = &[
    "chromium",
    "gdb",
    "libxml2-utils",
    "util-linux",
    "guile-3.0",
    "perl",
    "mypy",
    "pyflakes3",
    "rubocop",
    "shellcheck",
    "sqlite3",
    "tmux",
    "dwz",
    "libpcre2-8-0",
    "xz-utils",
    "luajit",
    "redis-tools",
    "libpq5",
];
pub const FOR_SERVERS: &[&str] = &[
    "openjdk-17-jdk-headless",
    "libjna-java",
    "jruby",
    "libtomcat10-embed-java",
    "libtomcat10-java",
    "crystal",
    "libevent-dev",
    "libpcre3-dev",
    "libssl-dev",
    "zlib1g-dev",
    "nix-bin",
    "wrk",
];
pub const FOR_BENCHMARKS: &[&str] = &["bpftrace", "curl", "heaptrack", "procps", "util-linux"];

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
    (apt_get(&["update"]))
        .and_then(|()| apt_get(&[&["install", "--no-install-recommends"], &missing[..]].concat()))
        .with_context(|| format!("install these packages, and try again: {names}"))
}

/// Unpacks a package of a server where the tests look for it. Installing it would start the server.
pub fn ensure_unpacked(package: &str, program: &str) -> Result<()> {
    let folder = shell::target_dir()?.join("tmp/unpacked");
    if folder.join(program).exists() {
        return Ok(());
    }
    std::fs::create_dir_all(&folder)?;
    let script = r#"apt-get -qq download "$0" && dpkg --extract "$0"_*.deb . && rm "$0"_*.deb"#;
    let unpack = || Command::new("sh").args(["-c", script, package]).current_dir(&folder).run();
    unpack().or_else(|_| apt_get(&["update"]).and_then(|()| unpack()))
}

fn apt_get(arguments: &[&str]) -> Result<()> {
    let mut env = shell::as_root("env")?;
    env.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).args(arguments).run()
}

/// Installs a program that is newer than the distribution's, where the tests look for it. Without
/// micromamba it only says so, and the tests that need the program fail.
pub fn ensure_from_conda_forge(folder: &str, package: &str) -> Result<()> {
    let prefix = shell::target_dir()?.join("tmp").join(folder);
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "-qy", "-c", "conda-forge", package, "-p"]).arg(&prefix);
    if !prefix.join("bin").exists()
        && let Err(error) = micromamba.run()
    {
        eprintln!("{error:#}; install micromamba, or put {package} in {}", prefix.display());
    }
    Ok(())
}
