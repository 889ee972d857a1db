//! Source files, read with no more rights than the target's owners have.
//!
//! A path comes from the target's debug information, so it could name anything: a secret,
//! a device, a pipe that never ends. A container's path is never read on the host.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    path::{Component, Path, PathBuf},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, openat},
    sys::stat::Mode,
    unistd::{Uid, User, geteuid, getgrouplist},
};

use crate::{
    profile::{Root, Summary},
    show,
    target::{open_regular_in, open_root, reopen_regular},
};

const MAX_SOURCE_BYTES: u64 = 8 << 20;
const NOBODY: u32 = 65534;
const TAB: &str = "    ";

#[derive(Clone, Debug)]
pub struct Sources {
    root: Option<PathBuf>,
    /// Never empty.
    owners: BTreeSet<u32>,
    /// If there are any, the host is left out: no path says which process it came from.
    pub containers: BTreeSet<Arc<Root>>,
}

/// Where a path is followed from.
#[derive(Clone, Copy)]
enum Start<'a> {
    Host,
    Below(&'a Path),
    /// No link leads out of it.
    Inside(&'a File, &'a Path),
}

impl Sources {
    /// `root` is a folder to look in first. A file must be readable by the owner of every process.
    pub fn new(root: Option<&Path>, totals: &Summary) -> Self {
        let mut owners: BTreeSet<_> =
            totals.processes.values().map(|process| process.uid).collect();
        if owners.is_empty() {
            owners.insert(NOBODY);
        }
        let containers = totals.processes.values().filter_map(|it| it.root.clone()).collect();
        Self { root: root.map(Into::into), owners, containers }
    }

    /// A file's lines, with tabs as spaces and already passed through `show::text`.
    pub fn read(&self, path: &str) -> Result<Vec<String>> {
        let bytes =
            self.read_bytes(Path::new(path)).with_context(|| format!("cannot read {path}"))?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines();
        Ok(lines.map(|line| show::text(&line.replace('\t', TAB)).into_owned()).collect())
    }

    fn read_bytes(&self, path: &Path) -> Result<Vec<u8>> {
        let moved = self.root.as_deref().and_then(|root| Some((root, tail_under(root, path)?)));
        match (moved, self.containers.is_empty()) {
            (Some((root, tail)), true) => self.read_from(Start::Below(root), &tail),
            // It may be a copy of the container's files, links and all.
            (Some((root, tail)), false) => {
                self.read_from(Start::Inside(&File::open(root)?, root), &tail)
            }
            (None, true) => self.read_from(Start::Host, path),
            (None, false) => self.read_in_containers(path),
        }
    }

    fn read_in_containers(&self, path: &Path) -> Result<Vec<u8>> {
        let mut tried = BTreeSet::new();
        let mut found = Err(anyhow!(
            "it is a path in a container or sandbox that has ended, or is out of reach; say where \
             the sources are with --source-root"
        ));
        for root in &self.containers {
            let Some((folder, way)) =
                (!tried.contains(&root.id)).then(|| open_root(root)).flatten()
            else {
                continue;
            };
            tried.insert(&root.id);
            match (&found, self.read_from(Start::Inside(&folder, &way), path)) {
                (Ok(first), Ok(second)) => ensure!(
                    *first == second,
                    "it differs from one container to the next; choose a process with --pid"
                ),
                (Ok(_), Err(_)) => {}
                (Err(_), read) => found = read,
            }
        }
        found
    }

    fn read_from(&self, start: Start, path: &Path) -> Result<Vec<u8>> {
        let mut handle = None;
        for &owner in &self.owners {
            let found = find_as(owner, start, path).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound if !self.containers.is_empty() => {
                    anyhow!("it is not in the target's own root; say where with --source-root")
                }
                io::ErrorKind::NotFound => anyhow!("it is not there; say where with --source-root"),
                io::ErrorKind::PermissionDenied => {
                    anyhow!("the target's owner (uid {owner}) may not read it")
                }
                _ => error.into(),
            })?;
            handle = Some(found);
        }
        let file = handle.context("the target has no owner")?;
        let size = file.metadata()?.len();
        ensure!(size <= MAX_SOURCE_BYTES, "it is larger than the limit of 8 MiB");
        // Files in /proc have a size of 0, and so yield nothing.
        let mut bytes = Vec::new();
        file.take(size).read_to_end(&mut bytes)?;
        ensure!(!bytes.contains(&0), "it is not UTF-8 text");
        Ok(bytes)
    }
}

/// The longest end of `path` that names a file under `root`.
fn tail_under(root: &Path, path: &Path) -> Option<PathBuf> {
    let mut parts = Vec::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => parts.push(name),
            Component::ParentDir => _ = parts.pop(),
            _ => {}
        }
    }
    let mut tails = (0..parts.len()).map(|start| parts[start..].iter().collect::<PathBuf>());
    tails.find(|tail| root.join(tail).is_file())
}

/// The folders above `start` need not be open to `owner`.
fn find_as(owner: u32, start: Start, path: &Path) -> io::Result<File> {
    let (root, folder) = match start {
        Start::Host => (None, None),
        Start::Below(root) => (Some(root), Some(File::open(root)?)),
        Start::Inside(_, root) => (Some(root), None),
    };
    let open = || match start {
        Start::Inside(folder, _) => open_regular_in(folder, path),
        _ => open_regular(folder.as_ref().map_or(AT_FDCWD, |folder| folder.as_fd()), path),
    };
    if owner == 0 || owner == geteuid().as_raw() {
        open()
    } else if geteuid().is_root() {
        let as_owner = || become_in_this_thread(owner).and_then(|()| open());
        thread::scope(|scope| scope.spawn(as_owner).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    } else {
        let file = open()?;
        check_modes(owner, root, &file).map(|()| file)
    }
}

/// Looks before it opens, since opening a device or a pipe can act on it.
fn open_regular(folder: BorrowedFd, path: &Path) -> io::Result<File> {
    let place = File::from(openat(folder, path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?);
    reopen_regular(&place)
}

fn descriptor_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Takes on a user's rights until the thread ends. The real uid stays root's, so that the user
/// can't signal us.
fn become_in_this_thread(uid: u32) -> io::Result<()> {
    const UNCHANGED: u32 = u32::MAX;
    if uid == UNCHANGED {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (mut gid, mut groups) = (NOBODY, Vec::new());
    if let Ok(Some(user)) = User::from_uid(Uid::from_raw(uid)) {
        gid = user.gid.as_raw();
        let listed = getgrouplist(&std::ffi::CString::new(user.name)?, user.gid)?;
        groups.extend(listed.iter().map(|group| group.as_raw()));
    }
    // SAFETY: the only pointer is to `groups`, with its length. These are raw system calls
    // because libc's wrappers would change every thread.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()))?;
        Errno::result(libc::syscall(libc::SYS_setresgid, UNCHANGED, gid, UNCHANGED))?;
        Errno::result(libc::syscall(libc::SYS_setresuid, UNCHANGED, uid, UNCHANGED))?;
    }
    Ok(())
}

/// Without root we can't become the owner, so the modes must show that they could read the file.
fn check_modes(owner: u32, root: Option<&Path>, file: &File) -> io::Result<()> {
    let allows = |found: fs::Metadata, right: u32| {
        found.mode() & (if found.uid() == owner { right << 6 } else { right }) != 0
    };
    let path = fs::read_link(descriptor_path(file))?;
    let root = root.map(fs::canonicalize).transpose()?;
    let mut folders =
        path.ancestors().skip(1).take_while(|&folder| Some(folder) != root.as_deref());
    let is_allowed = allows(file.metadata()?, libc::S_IROTH)
        && folders.all(|folder| folder.metadata().is_ok_and(|found| allows(found, libc::S_IXOTH)));
    if is_allowed { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const STRANGER: u32 = 54321;

    fn read(root: &Path, path: &str) -> Result<Vec<String>, String> {
        let (owners, containers) = ([0, STRANGER].into(), BTreeSet::new());
        let sources = Sources { root: Some(root.into()), owners, containers };
        sources.read(path).map_err(|error| format!("{error:#}"))
    }

    fn folder_with(name: &str, text: &[u8], mode: u32) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        folder
    }

    #[test]
    fn a_moved_file_is_found_and_made_plain() {
        let folder = folder_with("a.c", b"\xef\xbb\xbfint\ta;\r\n// \x1b[2J caf\xe9\r\n", 0o644);
        let lines = read(folder.path(), "/build/obj/../src/a.c").unwrap();
        assert_eq!(lines, ["int    a;", "// \\u{1b}[2J caf\u{fffd}"]);
    }

    #[test]
    fn what_the_owner_may_not_read_stays_unread() {
        let folder = folder_with("secret.c", b"secret", 0o640);
        assert!(read(folder.path(), "secret.c").unwrap_err().contains("uid 54321"));
        assert_eq!(fs::read(folder.path().join("secret.c")).unwrap(), b"secret");
    }

    #[test]
    fn only_small_regular_files_are_read() {
        let folder = folder_with("huge.c", b"", 0o644);
        let huge = File::options().write(true).open(folder.path().join("huge.c")).unwrap();
        huge.set_len(MAX_SOURCE_BYTES + 1).unwrap();
        assert!(read(folder.path(), "huge.c").unwrap_err().contains("limit"));
        let pipe = folder.path().join("pipe.c");
        nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
        assert!(read(folder.path(), pipe.to_str().unwrap()).unwrap_err().contains("regular"));
    }
}
