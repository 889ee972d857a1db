//! The folder of incident recordings, kept within its quota.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};

use crate::{diagnose::Kind, owner, show};

/// Only files that are named so count against the quota, and only those are ever deleted.
const PREFIX: &str = "incident-";
const FINISHED: &str = ".gcprobe";
const UNFINISHED: &str = ".gcprobe.partial";
/// One recording may take one part in this many of the quota, so that it never ousts all others.
const PARTS: u64 = 4;

#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    quota_bytes: u64,
}

/// A recording whose writes fail once it has filled its part of the quota.
pub struct IncidentFile {
    folder: Folder,
    /// Its name without an ending.
    stem: String,
    file: File,
}

impl Folder {
    /// Fails now if no recording could be written later.
    pub fn open(path: &Path, quota_bytes: u64) -> Result<Self> {
        owner::create_folder(path)?;
        owner::check(&path.join(format!(".gcprobe-{}", std::process::id())), false)?;
        Ok(Self { path: path.into(), quota_bytes })
    }

    pub(super) fn part_bytes(&self) -> u64 {
        self.quota_bytes / PARTS
    }

    /// Deletes the oldest recordings until there is room for a new one, and adds them to `deleted`.
    pub(super) fn make_room(&self, deleted: &mut Vec<PathBuf>) -> Result<()> {
        // Someone may have cleaned up.
        owner::create_folder(&self.path)?;
        let recordings = self.recordings()?;
        let mut taken: u64 = recordings.iter().map(|(_, size)| size).sum();
        for (oldest, size) in recordings {
            if taken <= self.quota_bytes - self.part_bytes() {
                break;
            }
            fs::remove_file(&oldest)
                .with_context(|| format!("cannot delete {}", oldest.display()))?;
            deleted.push(oldest);
            taken -= size;
        }
        Ok(())
    }

    pub(super) fn create(&self, time: SystemTime) -> Result<IncidentFile> {
        let stem = format!("{PREFIX}{}", show::time_in_file_name(time));
        let file = owner::Draft::private(&self.path.join(format!("{stem}{UNFINISHED}")))?;
        Ok(IncidentFile { folder: self.clone(), stem, file: file.keep()? })
    }

    /// With their sizes, oldest first.
    fn recordings(&self) -> io::Result<Vec<(PathBuf, u64)>> {
        let recording = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let rest = name.strip_prefix(PREFIX)?;
            let is_ours = rest.starts_with(|first: char| first.is_ascii_digit())
                && (rest.ends_with(FINISHED) || rest.ends_with(UNFINISHED));
            let file = entry.metadata().ok().filter(|file| is_ours && file.is_file())?;
            Some((entry.path(), file.len()))
        };
        let mut found = Vec::from_iter(fs::read_dir(&self.path)?.flatten().filter_map(recording));
        found.sort();
        Ok(found)
    }
}

impl IncidentFile {
    pub fn path(&self) -> PathBuf {
        self.folder.path.join(format!("{}{UNFINISHED}", self.stem))
    }

    /// Gives it its final name.
    pub fn keep(self, kind: Kind) -> io::Result<PathBuf> {
        let path = self.folder.path.join(format!("{}-{}{FINISHED}", self.stem, kind.label()));
        fs::rename(self.path(), &path).map(|()| path)
    }
}

impl Write for IncidentFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.metadata()?.len() + bytes.len() as u64 > self.folder.part_bytes() {
            let part = show::bytes(self.folder.part_bytes() as f64);
            return Err(io::Error::other(format!("it has filled its {part}; raise --quota")));
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
