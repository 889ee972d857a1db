//! What an arm64 machine needs on this one: Debian's own libraries, and workloads built against them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::folder;
use crate::{architecture::AARCH64, debian, packages, shell::Run};

const PACKAGES: &str = "busybox-static libc6 libgcc-s1 libstdc++6 libatomic1 libgc1 libgc-dev \
    libjemalloc2 libjemalloc-dev libmimalloc2.0 libmimalloc-dev libtcmalloc-minimal4 \
    libgoogle-perftools-dev musl musl-dev python3.11-minimal libpython3.11-minimal \
    libpython3.11-stdlib python3-minimal libexpat1 zlib1g ruby ruby3.1 libruby3.1 ruby-rubygems \
    libgmp10 libcrypt1";
const WORKLOADS: &str = "awkward churn churn_fixed churn_gc churn_static contexts entry_points \
    entry_points_musl entry_points_musl_static family fragile kept kept_boehm kept_boehm_stripped \
    kept_jemalloc leak_musl leak_musl_static libnatives.so lifetimes lookup_storm obedient \
    operators_jemalloc operators_mimalloc operators_tcmalloc orders.py orders_stripped poll_storm \
    pool shop.rb";
/// Beside those that every machine runs.
pub const TESTS: &[&str] = &[
    "allocators::musl",
    "allocators::operators",
    "architectures::",
    "binaries::executables_that_are_static",
    "binaries::stacks_lead",
    "boehm::small_objects",
    "custom::a_size_that_is_an_int",
    "glibc::each_entry_point",
    "go::a_stripped_program",
    "heap::a_stripped_python",
    "heap::boehm",
    "heap::glibc",
    "heap::jemalloc",
    "instructions::",
    "loader::calls_that_a_return_probe_would_break",
    "python::what_reaches_malloc",
    "released::",
];

/// Adds both to a root. The workloads go where the tests look for them.
pub fn furnish(root: &Path, workloads: &Path) -> Result<()> {
    let debian = debian()?;
    build(&debian, workloads)?;
    let script = r#"tar -cC "$0" --exclude=./usr/share --exclude=./usr/include --exclude='*.a' . | tar -xC "$1"
        tar -c --exclude=go-cache -C / ".$2" | tar -xC "$1""#;
    Command::new("sh").args(["-ec", script]).args([&debian, root, workloads]).run()
}

fn debian() -> Result<PathBuf> {
    let root = folder()?.join("debian-arm64");
    if !root.exists() {
        debian::unpack("bookworm", AARCH64, &Vec::from_iter(PACKAGES.split_whitespace()), &root)?;
    }
    Ok(root)
}

/// With signed return addresses and landing pads, as Debian 13 and Ubuntu build everything.
fn build(debian: &Path, out: &Path) -> Result<()> {
    packages::ensure(&["make", "golang-go"])?;
    let (root, specs) = (debian.display(), debian.with_file_name("musl.specs"));
    let musl = fs::read_to_string(debian.join("usr/lib/aarch64-linux-musl/musl-gcc.specs"))?;
    fs::write(&specs, musl.replace("/usr/", &format!("{root}/usr/")))?;
    let compiler = |name| format!("{} -mbranch-protection=standard", AARCH64.tool(name));
    let libraries = format!("{root}/usr/lib/aarch64-linux-gnu");
    let folders =
        format!("-idirafter {root}/usr/include -L{libraries} -Wl,-rpath-link,{libraries}");
    let mut make = Command::new("make");
    make.args(["-sC", "tests/workloads"]).env("GOARCH", AARCH64.debian).args([
        format!("OUT={}", out.display()),
        format!("GCC={} {folders}", compiler("gcc")),
        format!("GXX={} {folders}", compiler("g++")),
        format!(
            "MUSL_GCC={} -L{root}/lib/aarch64-linux-musl -specs {}",
            compiler("gcc"),
            specs.display()
        ),
        format!("STRIP={}", AARCH64.tool("strip")),
    ]);
    make.args(WORKLOADS.split_whitespace().map(|name| out.join(name))).run()
}
