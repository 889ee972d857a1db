//! The matrix of runtime versions. The manual's table lists the builds, and tests/versions has the
//! tests, each in a module named after every build that it needs.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{
    ebpf, packages,
    shell::{self, Run},
    test, workloads,
};

const MANUAL: &str = "docs/runtimes.md";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these, such as `hotspot` or `python_3_13`
    filters: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// The builds that the manual has in bold, but for their tests in a module named `long`.
    OldestAndNewest,
}

struct Build {
    name: String,
    is_bold: bool,
}

impl Build {
    fn is_needed_by(&self, test: &str) -> bool {
        test.split("::").any(|module| module == self.name.replace(['-', '.'], "_"))
    }

    fn install(&self) -> Result<()> {
        let builds = shell::target_dir()?.join("tmp/versions");
        if builds.join(&self.name).exists() {
            return Ok(());
        }
        eprintln!("Installing {}", self.name);
        fs::create_dir_all(&builds)?;
        let mut script = Command::new("tests/versions/install.sh");
        let installed = script.arg(&self.name).arg(builds.join(&self.name)).run();
        installed.with_context(|| format!("can't install {}", self.name))
    }
}

pub fn run(args: &Args) -> Result<()> {
    ebpf::ensure_fresh()?;
    packages::ensure(packages::FOR_TESTS)?;
    workloads::build()?;
    workloads::build_servers()?;
    check(Extent::Whole, &args.filters)
}

/// Installs what the chosen tests need, and runs them.
pub fn check(extent: Extent, filters: &[String]) -> Result<()> {
    let builds = builds_in(&fs::read_to_string(MANUAL)?);
    let listing = shell::cargo().args(["test", "--test=versions", "--", "--list"]).read()?;
    let mut tests = Vec::from_iter(listing.lines().filter_map(|line| line.strip_suffix(": test")));
    ensure_same(&builds, &tests)?;

    tests.retain(|test| filters.is_empty() || filters.iter().any(|text| test.contains(text)));
    if extent == Extent::OldestAndNewest {
        tests.retain(|test| !test.contains("::long::"));
        tests.retain(|test| builds.iter().all(|build| build.is_bold || !build.is_needed_by(test)));
    }
    if tests.is_empty() {
        ensure!(extent != Extent::Whole, "no test's name contains {}", filters.join(" or "));
        return Ok(());
    }
    for build in builds.iter().filter(|build| tests.iter().any(|test| build.is_needed_by(test))) {
        build.install()?;
    }
    test::as_root("versions", &[&["--exact"], &tests[..]].concat(), None)
}

/// The names in backticks in the second column of the table under "Versions".
fn builds_in(manual: &str) -> Vec<Build> {
    let section = manual.lines().skip_while(|line| *line != "## Versions").skip(1);
    let rows = section.take_while(|line| !line.starts_with('#'));
    let columns = rows.filter_map(|row| row.strip_prefix('|')?.split('|').nth(1));
    let build = |entry: &str| {
        Some(Build { name: entry.split('`').nth(1)?.into(), is_bold: entry.contains("**`") })
    };
    columns.flat_map(|column| column.split(',')).filter_map(build).collect()
}

fn ensure_same(builds: &[Build], tests: &[&str]) -> Result<()> {
    for build in builds {
        let is_tested = tests.iter().any(|test| build.is_needed_by(test));
        ensure!(is_tested, "{MANUAL} lists {}, which has no test in tests/versions", build.name);
    }
    for test in tests {
        let is_listed = builds.iter().any(|build| build.is_needed_by(test));
        ensure!(is_listed, "{MANUAL} lacks the build of {test} in its table of versions");
    }
    Ok(())
}
