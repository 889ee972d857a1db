//! Installs gcprobe in each of the ways that users do, outside the checkout, and tests each result.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    dist::{self, QUICKLY},
    packages,
    shell::{self, Run, Scratch},
    test, workloads,
};

pub fn run() -> Result<()> {
    let (target, scratch) = (shell::target_dir()?, Scratch::new("install")?);
    let folder = |name| scratch.0.join(name);
    let dist = dist::build_quickly(&folder("dist"))?;
    packages::ensure(&["lintian"])?;
    Command::new("lintian").arg("--fail-on=error,warning").arg(&dist.package).run()?;
    let url = format!("file://{}", env::current_dir()?.display());
    let installed = [
        ("the static binary", dist.binary),
        ("the Debian package", from_package(&dist.package, &folder("deb"))?),
        ("the packaged crates", from_crates(&target, &folder("crates"))?),
        ("the git URL", with_cargo(&["--git", &url], &target, &folder("git"))?),
    ];
    workloads::build()?;
    for (way, binary) in installed {
        eprintln!("Testing {way}");
        test::end_to_end(&["installed::", "glibc::"], Some(&binary)).context(way)?;
    }
    Ok(())
}

/// Into a root of its own, so that this machine stays as it is.
fn from_package(package: &Path, root: &Path) -> Result<PathBuf> {
    fs::create_dir_all(root.join("var/lib/dpkg"))?;
    let mut dpkg = Command::new("dpkg");
    dpkg.args(["--force-not-root,script-chrootless,bad-path", "--log=/dev/null"]);
    dpkg.arg(format!("--root={}", root.display()));
    dpkg.arg("--install").arg(package).run()?;
    Ok(root.join("usr/bin/gcprobe"))
}

fn from_crates(target: &Path, folder: &Path) -> Result<PathBuf> {
    // Installing them verifies them.
    shell::cargo()
        .args(["package", "--workspace", "--locked", "--allow-dirty", "--no-verify"])
        .run()?;
    fs::create_dir(folder)?;
    let unpack = |name| {
        let name = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        let archive = target.join(format!("package/{name}.crate"));
        Command::new("tar").arg("-xf").arg(archive).current_dir(folder).run()?;
        anyhow::Ok(folder.join(name).display().to_string())
    };
    let patch = format!("patch.crates-io.gcprobe-ebpf.path={:?}", unpack("gcprobe-ebpf")?);
    with_cargo(&["--path", &unpack("gcprobe")?, "--config", &patch], target, folder)
}

/// With stable Rust alone.
fn with_cargo(source: &[&str], target: &Path, root: &Path) -> Result<PathBuf> {
    let mut cargo = shell::cargo();
    cargo
        .env_remove("RUSTC_BOOTSTRAP")
        .args(["install", "--locked", "--debug"])
        .args(QUICKLY)
        .args(source);
    cargo.arg("--root").arg(root).arg("--target-dir").arg(target).run()?;
    Ok(root.join("bin/gcprobe"))
}
