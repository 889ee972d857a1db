//! Output files: they belong to the person who ran sudo, and replace nothing unasked.
//!
//! We run as root, often in a folder that others can write to. So a regular file is only ever
//! made anew, never opened, and a symbolic link in its place is never followed.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::{FileTypeExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

/// Fails as a `Draft` would, and leaves nothing behind.
pub fn check(path: &Path, force: bool) -> Result<()> {
    // Opening and closing a pipe would tell its reader that we are done.
    if path.metadata().is_ok_and(|found| found.file_type().is_fifo()) {
        return Ok(());
    }
    Draft::new(path, force).map(drop)
}

/// Leaves a folder that exists as it is.
pub fn create_folder(path: &Path) -> Result<()> {
    if !path.is_dir() {
        let failed = || format!("cannot make the folder {}", path.display());
        fs::create_dir_all(path).with_context(failed)?;
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        let folder = File::options().read(true).custom_flags(flags).open(path);
        folder.and_then(|folder| give_to_sudo_caller(&folder)).with_context(failed)?;
    }
    Ok(())
}

/// An output file on trial. Dropping it leaves everything as it was, even a file to be replaced.
pub struct Draft {
    file: File,
    path: PathBuf,
    /// What was created: `path` itself, a sibling that will replace it, or nothing for a stream.
    created: Option<PathBuf>,
}

impl Draft {
    pub fn new(path: &Path, force: bool) -> Result<Self> {
        Self::open(path, force, 0o666).with_context(|| format!("cannot write {}", path.display()))
    }

    /// One that only its owner may read.
    pub fn private(path: &Path) -> Result<Self> {
        Self::open(path, false, 0o600).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path, force: bool, mode: u32) -> Result<Self> {
        if let Some(file) = open_stream(path)? {
            return Ok(Self { file, path: path.into(), created: None });
        }
        let created = match fs::symlink_metadata(path) {
            Err(_) => path.into(),
            Ok(found) if found.is_dir() => bail!("it is a folder; name a file"),
            Ok(_) if !force => {
                bail!("it exists; choose another name, or add --force to replace it")
            }
            Ok(found) => {
                ensure!(found.is_file() || found.is_symlink(), "it is not a regular file");
                path.with_file_name(format!(".gcprobe-{:016x}", fastrand::u64(..)))
            }
        };
        let file = File::options().write(true).create_new(true).mode(mode).open(&created)?;
        let draft = Self { file, path: path.into(), created: Some(created) };
        give_to_sudo_caller(&draft.file)?;
        Ok(draft)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Puts the file in its place. It can still be written to.
    pub fn keep(mut self) -> Result<File> {
        let file = self.file.try_clone()?;
        if let Some(created) = &self.created {
            fs::rename(created, &self.path)
                .with_context(|| format!("cannot replace {}", self.path.display()))?;
        }
        self.created = None;
        Ok(file)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(created) = &self.created {
            _ = fs::remove_file(created);
        }
    }
}

/// Opens a pipe, a device such as /dev/null, or a descriptor that the shell handed over.
fn open_stream(path: &Path) -> io::Result<Option<File>> {
    let is_stream = |kind: fs::FileType| kind.is_fifo() || kind.is_char_device();
    if path.parent() == Some(Path::new("/dev/fd"))
        || ["/dev/stdout", "/dev/stderr"].map(Path::new).contains(&path)
    {
        return File::options().append(true).open(path).map(Some);
    }
    if !fs::symlink_metadata(path).is_ok_and(|found| is_stream(found.file_type())) {
        return Ok(None);
    }
    let flags = libc::O_NOFOLLOW | libc::O_NOCTTY;
    let file = File::options().write(true).custom_flags(flags).open(path)?;
    Ok(is_stream(file.metadata()?.file_type()).then_some(file))
}

fn give_to_sudo_caller(file: &File) -> io::Result<()> {
    match sudo_caller().map_or(Ok(()), |(uid, gid)| fchown(file, Some(uid), gid)) {
        // FAT and root-squashed NFS have no owners to give.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    }
}

fn sudo_caller() -> Option<(u32, Option<u32>)> {
    let id = |variable| std::env::var(variable).ok()?.parse().ok();
    let uid = id("SUDO_UID").filter(|_| nix::unistd::geteuid().is_root())?;
    Some((uid, id("SUDO_GID")))
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_file_is_replaced_only_by_force_and_only_when_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        drop(Draft::new(&path, false).unwrap());
        assert!(!path.exists());
        fs::write(&path, "old").unwrap();
        assert!(format!("{:#}", Draft::new(&path, false).err().unwrap()).contains("--force"));
        drop(Draft::new(&path, true).unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        Draft::new(&path, true).unwrap().keep().unwrap().write_all(b"new").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_link_is_never_written_through() {
        let folder = tempfile::tempdir().unwrap();
        let (link, behind) = (folder.path().join("out"), folder.path().join("behind"));
        symlink(&behind, &link).unwrap();
        assert!(Draft::new(&link, false).is_err());
        Draft::new(&link, true).unwrap().keep().unwrap();
        assert!(!behind.exists() && !link.is_symlink());
    }
}
