//! Debian's kernels, and how to boot them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Context, Result};

use super::folder;
use crate::{
    architecture::{AARCH64, Architecture, X86_64},
    debian, packages,
    shell::Run,
};

const KERNELS: [Kernel; 6] = [
    // Without cookies, and with the strictest verifier.
    Kernel::new("5.10", X86_64, "bullseye-security", "linux-image-cloud-amd64"),
    // With only perf links.
    Kernel::new("6.1", X86_64, "bookworm-security", "linux-image-cloud-amd64"),
    Kernel::new("6.12", X86_64, "bookworm-security", "linux-image-6.12-cloud-amd64"),
    Kernel::new("arm64-5.10", AARCH64, "bullseye", "linux-image-cloud-arm64"),
    Kernel::new("arm64-6.1", AARCH64, "bookworm-security", "linux-image-cloud-arm64"),
    // With pages of 16 KiB.
    Kernel::new("arm64-6.12", AARCH64, "trixie", "linux-image-arm64-16k"),
];
const TIME_LIMIT_S: &str = "1200";

struct Kernel {
    name: &'static str,
    architecture: Architecture,
    suite: &'static str,
    metapackage: &'static str,
}

#[derive(clap::Args)]
pub struct Kernels {
    /// Only these kernels, separated by commas
    #[arg(long, value_delimiter = ',', value_parser = KERNELS.map(|kernel| kernel.name))]
    kernel: Vec<String>,
}

impl Kernels {
    fn of(&self, architecture: Architecture) -> impl Iterator<Item = &'static Kernel> {
        let is_chosen =
            |name: &str| self.kernel.is_empty() || self.kernel.iter().any(|it| it == name);
        KERNELS.iter().filter(move |it| it.architecture == architecture && is_chosen(it.name))
    }

    pub fn has(&self, architecture: Architecture) -> bool {
        self.of(architecture).next().is_some()
    }

    /// Boots those of one architecture, prints each one's console, and gives the names of those that
    /// did not pass.
    pub fn boot(
        &self,
        architecture: Architecture,
        root: &Path,
        has_passed: impl Fn(&str) -> bool,
    ) -> Result<Vec<&'static str>> {
        packages::ensure(&[if architecture == AARCH64 {
            "qemu-system-arm"
        } else {
            "qemu-system-x86"
        }])?;
        let script = "find . | busybox cpio -o -H newc -R 0:0 > ../initramfs";
        Command::new("sh").args(["-c", script]).current_dir(root).run()?;
        let (initramfs, mut failed) = (root.with_file_name("initramfs"), Vec::new());
        // Each takes two cores. More at once would only slow each other past the tests' patience.
        let at_once = thread::available_parallelism()?.get().div_ceil(2);
        for kernels in Vec::from_iter(self.of(architecture)).chunks(at_once) {
            let consoles: Vec<_> = thread::scope(|scope| {
                let boots =
                    Vec::from_iter(kernels.iter().map(|it| scope.spawn(|| it.boot(&initramfs))));
                boots.into_iter().map(|boot| boot.join().expect("booting does not panic")).collect()
            });
            for (kernel, console) in kernels.iter().zip(consoles) {
                let console = console?;
                println!("== {}\n{console}", kernel.name);
                failed.extend((!has_passed(&console)).then_some(kernel.name));
            }
        }
        Ok(failed)
    }
}

impl Kernel {
    const fn new(
        name: &'static str,
        architecture: Architecture,
        suite: &'static str,
        metapackage: &'static str,
    ) -> Self {
        Self { name, architecture, suite, metapackage }
    }

    fn image(&self) -> Result<PathBuf> {
        let image = folder()?.join(format!("vmlinuz-{}", self.name));
        if !image.exists() {
            let files = image.with_added_extension("files");
            _ = fs::remove_dir_all(&files);
            debian::unpack(self.suite, self.architecture, &[self.metapackage], &files)?;
            let script = r#"mv "$0"/boot/vmlinuz-* "$1" && rm -r "$0""#;
            Command::new("sh").args(["-c", script]).args([&files, &image]).run()?;
        }
        Ok(image)
    }

    /// Gives all that the machine printed, also when it ran out of time.
    fn boot(&self, initramfs: &Path) -> Result<String> {
        let (machine, console): (&[_], _) = match self.architecture {
            // It signs pointers, by an algorithm that is quick to emulate.
            AARCH64 => (
                &["-machine", "virt", "-cpu", "max,sve=off,sme=off,lpa2=off,pauth-impdef=on"],
                "ttyAMA0",
            ),
            _ => (&[], "ttyS0"),
        };
        let mut qemu = Command::new("timeout");
        qemu.args([
            "--foreground",
            TIME_LIMIT_S,
            &format!("qemu-system-{}", self.architecture.name),
        ]);
        qemu.args(machine).args(["-accel", "tcg", "-nic", "none", "-m", "2048", "-smp", "2"]);
        qemu.args(["-display", "none", "-serial", "stdio", "-no-reboot"]);
        qemu.args(["-append", &format!("console={console} quiet panic=-1 mitigations=off")]);
        qemu.arg("-kernel").arg(self.image()?).arg("-initrd").arg(initramfs);
        let output = qemu.output().context("can't run QEMU")?;
        Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }
}
