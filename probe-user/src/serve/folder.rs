//! The folder of incident recordings, kept within its quota.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;

use crate::{diagnose::Kind, owner, show};

/// Only files that are named so count against the quota, and only those are ever deleted.
const PREFIX: &str = "incident-";
const FINISHED: &str = ".gcprobe";
const UNFINISHED: &str = ".gcprobe.partial";

#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    quota_bytes: u64,
}

/// Before each write, the oldest recordings make room for it.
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

    pub(super) fn create(&self, time: SystemTime) -> Result<IncidentFile> {
        let stem = format!("{PREFIX}{}", show::time_in_file_name(time));
        let file = owner::Draft::new(&self.path.join(format!("{stem}{UNFINISHED}")), false)?;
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
        let own_bytes = self.file.metadata()?.len() + bytes.len() as u64;
        let room = self.folder.quota_bytes.checked_sub(own_bytes).ok_or_else(|| {
            let quota = show::bytes(self.folder.quota_bytes as f64);
            io::Error::other(format!("it alone fills the quota of {quota}; raise --quota"))
        })?;
        let mut others = self.folder.recordings()?;
        others.retain(|(path, _)| *path != self.path());
        let mut taken: u64 = others.iter().map(|(_, size)| size).sum();
        for (oldest, size) in others {
            if taken <= room {
                break;
            }
            fs::remove_file(oldest)?;
            taken -= size;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
