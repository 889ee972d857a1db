//! Builds what is handed out: one static binary, and a Debian package of it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::shell::{self, Run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each with its place in the package.
const FILES: &[(&str, &str)] = &[
    ("packaging/debian/conffiles", "DEBIAN/conffiles"),
    ("packaging/debian/postinst", "DEBIAN/postinst"),
    ("packaging/debian/postrm", "DEBIAN/postrm"),
    ("packaging/debian/prerm", "DEBIAN/prerm"),
    ("packaging/gcprobe.default", "etc/default/gcprobe"),
    ("packaging/gcprobe.service", "lib/systemd/system/gcprobe.service"),
    ("packaging/debian/copyright", "usr/share/doc/gcprobe/copyright"),
    ("packaging/prometheus", "usr/share/doc/gcprobe/examples"),
    ("LICENSE-APACHE", "usr/share/doc/gcprobe/LICENSE-APACHE"),
    ("LICENSE-MIT", "usr/share/doc/gcprobe/LICENSE-MIT"),
    ("README.md", "usr/share/doc/gcprobe/README.md"),
    ("docs", "usr/share/doc/gcprobe/docs"),
];
const COMPLETIONS: &[(&str, &str)] = &[
    ("bash", "usr/share/bash-completion/completions/gcprobe"),
    ("fish", "usr/share/fish/vendor_completions.d/gcprobe.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_gcprobe"),
];

pub struct Dist {
    pub binary: PathBuf,
    pub package: PathBuf,
}

pub fn run() -> Result<()> {
    let target = shell::target_dir()?;
    let dist = build(&["--release"], &target.join("release"), &target.join("dist"))?;
    println!("{}\n{}", dist.binary.display(), dist.package.display());
    Ok(())
}

/// `options` are cargo's, and make it build into `built`.
pub fn build(options: &[&str], built: &Path, folder: &Path) -> Result<Dist> {
    shell::cargo()
        .args(["rustc", "--locked", "--package=gcprobe", "--bin=gcprobe"])
        .args(options)
        .args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"])
        .run()?;
    _ = fs::remove_dir_all(folder);
    let binary = folder.join("gcprobe");
    copy(&built.join("gcprobe"), &binary)?;
    let headers =
        Command::new("readelf").args(["--program-headers", "--dynamic"]).arg(&binary).read()?;
    ensure!(!headers.contains("INTERP") && !headers.contains("NEEDED"), "the binary is not static");
    let package = folder.join(format!("gcprobe_{VERSION}_amd64.deb"));
    pack(&binary, &folder.join("root"), &package)?;
    Ok(Dist { binary, package })
}

fn pack(binary: &Path, root: &Path, package: &Path) -> Result<()> {
    copy(binary, &root.join("usr/bin/gcprobe"))?;
    FILES.iter().try_for_each(|(file, place)| copy(file.as_ref(), &root.join(place)))?;
    for (shell, place) in COMPLETIONS {
        fs::create_dir_all(root.join(place).with_file_name(""))?;
        fs::write(root.join(place), Command::new(binary).args(["completions", shell]).read()?)?;
    }
    let pages = root.join("usr/share/man/man1");
    fs::create_dir_all(&pages)?;
    Command::new(binary).arg("man").arg(&pages).run()?;
    Command::new("gzip").arg("-9nr").arg(&pages).run()?;
    let control = fs::read_to_string("packaging/debian/control")?;
    let usage = Command::new("du").args(["-sk", "--apparent-size"]).arg(root).read()?;
    let kibibytes = usage.split('\t').next().unwrap_or_default();
    let control = format!("{control}Version: {VERSION}\nInstalled-Size: {kibibytes}\n");
    fs::write(root.join("DEBIAN/control"), control)?;
    let mut sums = Command::new("find");
    sums.args(["lib", "usr", "-type", "f", "-exec", "md5sum", "{}", "+"]).current_dir(root);
    fs::write(root.join("DEBIAN/md5sums"), sums.read()?)?;
    // Whatever the umask is.
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root).run()?;
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "--build"])
        .args([root, package])
        .read()?;
    Ok(fs::remove_dir_all(root)?)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.with_file_name(""))?;
    Command::new("cp").arg("-RT").args([from, to]).run()
}
