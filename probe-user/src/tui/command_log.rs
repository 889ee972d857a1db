//! The output of a launched command.
//!
//! It goes to a nameless file rather than a pipe, so that the command never waits for us, even
//! while we are suspended.

use std::{fs::File, os::unix::fs::FileExt};

use anyhow::{Context, Result};
use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};

const KEPT_BYTES: u64 = 256 << 10;

pub struct CommandLog(File);

impl CommandLog {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().context(
            "cannot make a file for the command's output; set TMPDIR to a writable folder",
        )?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Self(file))
    }

    /// For the command to write to.
    pub fn writer(&self) -> Result<File> {
        Ok(self.0.try_clone()?)
    }

    fn kept(&self) -> std::ops::Range<u64> {
        let end = self.0.metadata().map_or(0, |metadata| metadata.len());
        end.saturating_sub(KEPT_BYTES)..end
    }

    /// Gives back the disk space of all but the tail, on file systems that can.
    pub fn trim(&self) {
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        if let start @ 1.. = self.kept().start {
            _ = fallocate(&self.0, hole, 0, start as i64);
        }
    }

    /// The last lines, not yet passed through `show::text`.
    pub fn tail(&self) -> Vec<String> {
        let kept = self.kept();
        let mut bytes = vec![0; (kept.end - kept.start) as usize];
        if let Err(error) = self.0.read_exact_at(&mut bytes, kept.start) {
            return vec![format!("(cannot read the output: {error})")];
        }
        let text = String::from_utf8_lossy(&bytes);
        let mut lines: Vec<String> = text.lines().map(|line| line.replace('\t', "    ")).collect();
        if kept.start > 0 {
            lines.insert(0, "(earlier output is no longer kept)".into());
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_long_log_keeps_its_end_and_says_so() {
        let log = CommandLog::new().unwrap();
        let text: String = (0..100_000).map(|line| format!("line {line}\n")).collect();
        log.writer().unwrap().write_all(text.as_bytes()).unwrap();
        log.trim();
        let tail = log.tail();
        assert!(tail[0].contains("no longer kept") && tail.len() < 30_000);
        assert_eq!(tail.last().unwrap(), "line 99999");
    }
}
