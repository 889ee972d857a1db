//! Opens files that a target controls.

use std::{
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::Path,
};

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};

/// One version of one file: an upgrade in place gets a new id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
    /// Not the time of modification, which `cp -p` keeps: offsets from the old contents would put
    /// breakpoints inside the new one's instructions.
    changed: (i64, i64),
    bytes: u64,
}

impl FileId {
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self { device: metadata.dev(), inode: metadata.ino(), changed, bytes: metadata.len() }
    }

    pub fn is_same_inode(self, other: Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }
}

/// A handle that names a file without opening it, which for a FIFO or a device could hang or act.
pub fn handle(path: impl AsRef<Path>) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// Opens a regular file, and nothing else.
pub fn open_regular(path: impl AsRef<Path>) -> io::Result<File> {
    reopen_regular(&handle(path)?)
}

/// The same, with `..` and symbolic links kept inside `root`.
pub fn open_regular_in(root: &File, path: &Path) -> io::Result<File> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
    reopen_regular(&openat2(root, path, how)?.into())
}

pub fn reopen_regular(handle: &File) -> io::Result<File> {
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Without O_NONBLOCK, someone who holds a lease on the file could keep us waiting.
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Links a file that was made without a name.
pub fn give_name(file: &File, path: &Path) -> io::Result<()> {
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(nix::unistd::linkat(AT_FDCWD, own.as_str(), AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_rewritten_with_its_old_time_is_another_version() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let version = |contents: &str| {
            std::fs::write(&file, contents).unwrap();
            file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
            FileId::of(&file.as_file().metadata().unwrap())
        };
        assert_ne!(version("old"), version("newer"));
    }
}
