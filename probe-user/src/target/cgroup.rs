//! The members of a cgroup.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// The unified hierarchy, then the two places that systemd's hybrid layout uses.
pub fn roots() -> impl Iterator<Item = PathBuf> {
    ["", "unified", "systemd"].into_iter().map(|name| Path::new("/sys/fs/cgroup").join(name))
}

/// A cgroup can be removed at any time, and a threaded one lists no processes. But a lack of
/// descriptors must not pass for an empty cgroup.
fn unless_gone<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            Err(error)
        }
        read => Ok(read.ok()),
    }
}

pub fn folders_from(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = vec![root.to_path_buf()];
    let mut next = 0;
    while let Some(folder) = folders.get(next) {
        let entries = unless_gone(fs::read_dir(folder))?.into_iter().flatten().flatten();
        let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        folders.extend(entries.filter(is_folder).map(|entry| entry.path()));
        next += 1;
    }
    Ok(folders)
}

/// In it and below it.
pub fn members(root: &Path) -> io::Result<BTreeSet<u32>> {
    let mut members = BTreeSet::new();
    for folder in folders_from(root)? {
        let list = unless_gone(fs::read_to_string(folder.join("cgroup.procs")))?;
        members.extend(list.unwrap_or_default().lines().flat_map(str::parse::<u32>));
    }
    // Those of other pid namespaces.
    members.remove(&0);
    Ok(members)
}

/// Costs one small read for nearly every process that is no member. Its paths are relative to a
/// namespace, so only the cgroup's name is sought in them.
pub fn has_member(root: &Path, pid: u32) -> bool {
    let paths = fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let mut names = paths.split(|byte| b"/\n".contains(byte));
    root.file_name().is_some_and(|wanted| names.any(|name| name == wanted.as_bytes()))
        && members(root).is_ok_and(|members| members.contains(&pid))
}
