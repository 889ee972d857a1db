//! The root folder of a process whose files are not the host's, and finding that folder again.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::UNIX_EPOCH,
};

use super::{Process, files};
use crate::profile::Root;

/// The time of creation is in it because a later file system can get the same device number.
fn identity(folder: &Metadata) -> String {
    let created = folder.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
    format!("{}:{}:{}", folder.dev(), folder.ino(), created.unwrap_or_default().as_nanos())
}

/// `None` if it has the root and the mounts of gcprobe, or of init: as a service, gcprobe has
/// mounts of its own.
pub(super) fn describe(process: &Process, root: &File) -> io::Result<Option<Root>> {
    let (id, mounts) = (identity(&root.metadata()?), fs::read_link(process.proc_path("ns/mnt"))?);
    let is_like = |other: &str| {
        fs::metadata(format!("/proc/{other}/root")).is_ok_and(|root| identity(&root) == id)
            && fs::read_link(format!("/proc/{other}/ns/mnt")).is_ok_and(|it| it == mounts)
    };
    if is_like("self") || is_like("1") {
        return Ok(None);
    }
    let path = fs::read_link(process.proc_path("root"))?.to_string_lossy().into();
    Ok(Some(Root { id: id.into(), path, pid: process.pid, start_time: process.start_time }))
}

/// That very folder and the way to it: through the process while it runs, or else by its path.
pub fn open_root(root: &Root) -> Option<(File, PathBuf)> {
    let process = Process::open(root.pid).ok().filter(|it| it.start_time == root.start_time);
    // A sandbox may have the host's root folder, with parts of it hidden by mounts.
    let by_path = (&*root.path != "/").then(|| PathBuf::from(&*root.path));
    process.map(|process| process.proc_path("root")).into_iter().chain(by_path).find_map(|path| {
        let folder = files::handle(&path).ok()?;
        (identity(&folder.metadata().ok()?) == *root.id).then_some((folder, path))
    })
}
