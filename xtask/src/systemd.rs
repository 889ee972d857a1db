//! Installs the Debian package on a Debian that boots with systemd under QEMU, and runs its unit.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{
    architecture::Architecture,
    debian, dist, packages,
    shell::{self, Run},
    vm, workloads,
};

const CHECK: &str = "tests/systemd/check.sh";
const PASSED: &str = "the unit works";
/// A sandbox can't be set up on the initramfs itself.
const INIT: &str = "mount -t tmpfs root /debian
    tar -xf /debian.tar -C /debian && rm /debian.tar && mv /check /debian/
    exec switch_root /debian /lib/systemd/systemd --unit=check.service";
const UNIT: &str = "[Service]
    Type=oneshot
    ExecStart=/check/check.sh
    ExecStopPost=systemctl poweroff --force --force
    StandardOutput=tty
";

pub fn run(kernels: &vm::Kernels) -> Result<()> {
    packages::ensure(&["mmdebstrap"])?;
    let (native, folder) = (Architecture::native()?, vm::folder()?);
    ensure!(kernels.has(native), "the unit is tested only on this machine's architecture");
    let dist = dist::build_quickly(&folder.join("dist"))?;
    let debian = folder.join("debian.tar");
    if !debian.exists() {
        fs::write(folder.join("check.service"), UNIT)?;
        let mut bootstrap = shell::as_root("mmdebstrap")?;
        bootstrap.args(["--variant=essential", "--include=systemd,sudo,passwd,busybox", "--quiet"]);
        bootstrap.arg("--customize-hook=copy-in check.service /etc/systemd/system");
        bootstrap
            .arg("bookworm")
            .arg(&debian)
            .arg(debian::mirror("bookworm")?)
            .current_dir(&folder);
        bootstrap.run().context("can't make a Debian to boot")?;
    }
    let root = vm::empty_root(INIT)?;
    ["debian", "check"].iter().try_for_each(|name| fs::create_dir(root.join(name)))?;
    fs::copy(debian, root.join("debian.tar"))?;
    fs::copy(dist.package, root.join("check/gcprobe.deb"))?;
    fs::copy(workloads::build()?.join("poll_storm_static"), root.join("check/service"))?;
    Command::new("cp").arg(CHECK).arg(root.join("check")).run()?;
    let failed = kernels.boot(native, &root, |console| console.contains(PASSED))?;
    ensure!(failed.is_empty(), "the unit failed on {}", failed.join(" and "));
    Ok(())
}
