//! Debian's packages for another release or architecture. Nothing is installed, and apt gets a source
//! list and a state of its own.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};

use crate::{architecture::Architecture, shell::Run};

const UNPACK: &str = r#"set -e
    own() { "$@" -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$PWD/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$PWD" \
        -o APT::Architecture="$0" -o APT::Architectures="$0" -o APT::Sandbox::User=root; }
    own apt-get update
    for package; do
        # A kernel's own package has its version in its name.
        kernel=$(own apt-cache depends "$package" | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
        own apt-get download "${kernel:-$package}"
    done
    for file in *.deb; do dpkg --extract "$file" root; done"#;

/// Unpacks those of a suite, such as `bookworm-security`, into `root`, which must not exist.
pub fn unpack(
    suite: &str,
    architecture: Architecture,
    packages: &[&str],
    root: &Path,
) -> Result<()> {
    let state = root.with_added_extension("apt");
    _ = fs::remove_dir_all(&state);
    fs::create_dir_all(state.join("lists/partial"))?;
    let archive = mirror(if suite.ends_with("-security") { "-security" } else { "bookworm" })?;
    fs::write(state.join("sources.list"), format!("deb {archive} {suite} main\n"))?;
    let mut script = Command::new("sh");
    script.args(["-c", UNPACK, architecture.debian]).args(packages).current_dir(&state);
    script.run().with_context(|| format!("can't get {} from Debian", packages.join(" ")))?;
    fs::rename(state.join("root"), root)?;
    Ok(fs::remove_dir_all(state)?)
}

/// The one that this machine uses for a release whose name ends so.
pub fn mirror(release: &str) -> Result<String> {
    let arguments = ["indextargets", "--no-release-info", "--format=$(RELEASE) $(REPO_URI)"];
    let (sources, end) = (Command::new("apt-get").args(arguments).read()?, format!("{release} "));
    let mirror = sources.lines().find_map(|line| Some(line.split_once(&end)?.1.into()));
    mirror.with_context(|| format!("apt has no source for {release}; this takes Debian 12"))
}
