//! Builds what is handed out: for each architecture a static binary, and a Debian package of it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    architecture::{self, Architecture},
    shell::{self, Run},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The development profile: its dependencies are built already, and it keeps up with a flood.
pub const QUICKLY: [&str; 1] = ["--config=.cargo/config.toml"];

/// Each with its place in the package.
const FILES: &[(&str, &str)] = &[
    ("packaging/debian/conffiles", "DEBIAN/conffiles"),
    ("packaging/debian/postinst", "DEBIAN/postinst"),
    ("packaging/debian/postrm", "DEBIAN/postrm"),
    ("packaging/debian/prerm", "DEBIAN/prerm"),
    ("packaging/gcprobe.default", "etc/default/gcprobe"),
    ("packaging/gcprobe.service", "lib/systemd/system/gcprobe.service"),
    ("packaging/debian/copyright", "usr/share/doc/gcprobe/copyright"),
    ("packaging/debian/changelog", "usr/share/doc/gcprobe/changelog"),
    ("packaging/debian/lintian-overrides", "usr/share/lintian/overrides/gcprobe"),
    ("packaging/prometheus", "usr/share/doc/gcprobe/examples"),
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

#[derive(clap::Args)]
pub struct Args {
    /// Only for this machine's architecture
    #[arg(long)]
    native: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let folder = shell::target_dir()?.join("dist");
    _ = fs::remove_dir_all(&folder);
    let own = build(Architecture::native()?, &["--release"], "release", &folder, None)?;
    println!("{}\n{}", own.binary.display(), own.package.display());
    for other in architecture::ALL.into_iter().filter(|it| !it.is_native() && !args.native) {
        let dist = build(other, &["--release"], "release", &folder, Some(&own.binary))?;
        println!("{}\n{}", dist.binary.display(), dist.package.display());
    }
    Ok(())
}

/// For this machine, with the `QUICKLY` options.
pub fn build_quickly(folder: &Path) -> Result<Dist> {
    _ = fs::remove_dir_all(folder);
    build(Architecture::native()?, &QUICKLY, "debug", folder, None)
}

/// `options` are cargo's, and make it build into `profile`. A binary that can't run here needs a
/// `stand_in` to write its man pages.
fn build(
    architecture: Architecture,
    options: &[&str],
    profile: &str,
    folder: &Path,
    stand_in: Option<&Path>,
) -> Result<Dist> {
    (architecture.cargo()?)
        .args(["rustc", "--locked", "--package=gcprobe", "--bin=gcprobe"])
        .args(options)
        .args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"])
        .run()?;
    let binary = folder
        .join(stand_in.map_or("gcprobe".into(), |_| format!("{}/gcprobe", architecture.name)));
    copy(&architecture.target_dir()?.join(profile).join("gcprobe"), &binary)?;
    let headers =
        Command::new("readelf").args(["--program-headers", "--dynamic"]).arg(&binary).read()?;
    ensure!(!headers.contains("INTERP") && !headers.contains("NEEDED"), "the binary is not static");
    let package = folder.join(format!("gcprobe_{VERSION}_{}.deb", architecture.debian));
    let root = folder.join("root");
    copy(&binary, &root.join("usr/bin/gcprobe"))?;
    pack(architecture, stand_in.unwrap_or(&binary), &root, &package)?;
    Ok(Dist { binary, package })
}

/// `root` has the binary already. `binary` is one that runs here.
fn pack(architecture: Architecture, binary: &Path, root: &Path, package: &Path) -> Result<()> {
    FILES.iter().try_for_each(|(file, place)| copy(file.as_ref(), &root.join(place)))?;
    for (shell, place) in COMPLETIONS {
        fs::create_dir_all(root.join(place).with_file_name(""))?;
        fs::write(root.join(place), Command::new(binary).args(["completions", shell]).read()?)?;
    }
    let pages = root.join("usr/share/man/man1");
    fs::create_dir_all(&pages)?;
    Command::new(binary).arg("man").arg(&pages).run()?;
    Command::new("gzip")
        .arg("-9nr")
        .arg(&pages)
        .arg(root.join("usr/share/doc/gcprobe/changelog"))
        .run()?;
    let control = fs::read_to_string("packaging/debian/control")?;
    let usage = Command::new("du").args(["-sk", "--apparent-size"]).arg(root).read()?;
    let kibibytes = usage.split('\t').next().unwrap_or_default();
    let control = format!(
        "{control}Architecture: {}\nVersion: {VERSION}\nInstalled-Size: {kibibytes}\n",
        architecture.debian
    );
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
