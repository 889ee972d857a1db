//! Runs the core end-to-end tests on Debian's own kernels, under QEMU without acceleration.
//!
//! The machine has no disk and no network. Its initramfs holds the test binary, gcprobe and the
//! workloads, at the paths that they have here.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Context, Result, ensure};

use crate::{
    packages,
    shell::{self, Run},
    workloads,
};

const PACKAGES: &[&str] = &["qemu-system-x86", "busybox-static"];
/// Debian 12's metapackages: one kernel has only perf links, and the other uprobe_multi too.
const KERNELS: [(&str, &str); 2] =
    [("6.1", "linux-image-cloud-amd64"), ("6.12", "linux-image-6.12-cloud-amd64")];
const WORKLOADS: &[&str] = &["churn", "family", "lifetimes", "obedient"];
const TESTS: &[&str] = &[
    "kernels::",
    "leaks::",
    "processes::an_exec",
    "containers::a_target_under_seccomp",
    "privileges::doctor_passes",
];
const TIME_LIMIT_S: &str = "400";
const PASSED: &str = "test result: ok.";

#[derive(clap::Args)]
pub struct Args {
    /// Only this kernel
    #[arg(long, value_parser = KERNELS.map(|(version, _)| version))]
    kernel: Option<String>,
    /// Run the tests whose names contain one of these, in place of the core ones
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    packages::ensure(PACKAGES)?;
    let folder = shell::target_dir()?.join("vm");
    let filters = if args.filters.is_empty() { TESTS.join(" ") } else { args.filters.join(" ") };
    let initramfs = pack(&folder, &filters)?;
    let chosen = KERNELS.iter().filter(|(v, _)| args.kernel.as_ref().is_none_or(|only| only == v));
    let images =
        chosen.map(|(_, package)| download(package, &folder)).collect::<Result<Vec<_>>>()?;
    let consoles: Vec<_> = thread::scope(|scope| {
        let boots =
            Vec::from_iter(images.iter().map(|image| scope.spawn(|| boot(image, &initramfs))));
        boots.into_iter().map(|boot| boot.join().expect("booting does not panic")).collect()
    });
    let mut failed = Vec::new();
    for (image, console) in images.iter().zip(consoles) {
        let (name, console) = (image.file_name().unwrap_or_default().display(), console?);
        println!("== {name}\n{console}");
        if !console.contains(PASSED) || console.contains(&format!("{PASSED} 0 passed")) {
            failed.push(name.to_string());
        }
    }
    ensure!(failed.is_empty(), "the tests failed on {}", failed.join(" and "));
    Ok(())
}

/// Gives the image of the kernel that a metapackage stands for. Nothing is installed.
fn download(metapackage: &str, folder: &Path) -> Result<PathBuf> {
    let needs = Command::new("apt-cache").args(["depends", metapackage]).read().unwrap_or_default();
    let version = needs.split_whitespace().skip(1).find_map(|w| w.strip_prefix("linux-image-"));
    let version = version.with_context(|| {
        format!("apt knows no {metapackage}; this takes Debian 12, after `apt-get update`")
    })?;
    let image = folder.join(format!("boot/vmlinuz-{version}"));
    if !image.exists() {
        let script = r#"apt-get -qq download "$0" && dpkg --fsys-tarfile "$0"_*.deb | tar x ./boot \
            && rm "$0"_*.deb"#;
        let package = format!("linux-image-{version}");
        Command::new("sh").args(["-c", script, &package]).current_dir(folder).run()?;
    }
    Ok(image)
}

/// The test binary and gcprobe.
fn build() -> Result<[PathBuf; 2]> {
    let arguments = ["test", "--test=e2e", "--no-run", "--message-format=json-render-diagnostics"];
    let messages = shell::cargo().args(arguments).read()?;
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

fn pack(folder: &Path, filters: &str) -> Result<PathBuf> {
    let root = folder.join("root");
    _ = fs::remove_dir_all(&root);
    for name in ["bin", "dev", "proc", "sys", "tmp"] {
        fs::create_dir_all(root.join(name))?;
    }
    let (built, [tests, gcprobe]) = (workloads::build()?, build()?);
    let mut programs = Vec::from_iter(WORKLOADS.iter().map(|name| built.join(name)));
    programs.extend([tests.clone(), gcprobe]);
    // poll_storm is there for the collector, which the others load only when they run.
    let needs = Command::new("ldd").args(&programs).arg(built.join("poll_storm")).read()?;
    let mut libraries = Vec::from_iter(
        needs.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':')),
    );
    libraries.sort_unstable();
    libraries.dedup();
    Command::new("cp")
        .args(["-L", "--parents", "-t"])
        .arg(&root)
        .args(&programs)
        .args(libraries)
        .run()?;
    fs::copy("/bin/busybox", root.join("bin/busybox"))?;
    // The tests run make, and the workloads are built already.
    fs::write(root.join("bin/make"), "#!/bin/sh\n")?;
    symlink("busybox", root.join("bin/sh"))?;
    let init = format!(
        "#!/bin/sh
        export PATH=/bin
        /bin/busybox --install -s /bin
        mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
        '{}' --test-threads=1 {filters}
        poweroff -f\n",
        tests.display()
    );
    fs::write(root.join("init"), init)?;
    for script in ["init", "bin/make"] {
        fs::set_permissions(root.join(script), fs::Permissions::from_mode(0o755))?;
    }
    let script = "find . | busybox cpio -o -H newc -R 0:0 > ../initramfs";
    Command::new("sh").args(["-c", script]).current_dir(&root).run()?;
    Ok(folder.join("initramfs"))
}

/// Gives all that the machine printed, also when it ran out of time.
fn boot(kernel: &Path, initramfs: &Path) -> Result<String> {
    let mut qemu = Command::new("timeout");
    qemu.args([
        "--foreground",
        TIME_LIMIT_S,
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-nic",
        "none",
    ])
    .args(["-m", "1536", "-smp", "2", "-display", "none", "-serial", "stdio", "-no-reboot"])
    .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"])
    .arg("-kernel")
    .arg(kernel)
    .arg("-initrd")
    .arg(initramfs);
    let output = qemu.output().context("can't run QEMU")?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}
