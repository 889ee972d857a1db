//! The names that a JIT compiler gives its code in `/tmp/perf-PID.map`: one `START SIZE NAME` a
//! line, in hexadecimal. The file grows as the process runs, and later lines replace earlier ones.

use std::{
    collections::BTreeMap,
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use crate::{kernel::now_ns, runtimes::FrameToken, target::Process};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 512;
/// No longer line is read.
const CHUNK_BYTES: usize = 64 << 10;
/// Read at one time, so that a large file does not hold up the rings.
const MAX_CHUNKS: usize = 64;

#[derive(Default)]
pub struct PerfMap {
    file: Option<File>,
    /// Up to the end of the last whole line.
    read_bytes: u64,
    read_at_ns: u64,
    /// By start, and disjoint.
    entries: BTreeMap<u64, Entry>,
    pub is_full: bool,
}

#[derive(Clone)]
pub struct Entry {
    end: u64,
    pub name: Box<str>,
    /// Its frame, once one has been made.
    pub token: Option<FrameToken>,
}

impl PerfMap {
    /// The code at an address, in an event of that time.
    pub fn entry(&mut self, process: &Process, address: u64, at_ns: u64) -> Option<&mut Entry> {
        if at_ns > self.read_at_ns {
            self.read_at_ns = now_ns();
            self.catch_up(process);
        }
        self.covering(address)
    }

    fn covering(&mut self, address: u64) -> Option<&mut Entry> {
        let (_, entry) = self.entries.range_mut(..=address).next_back()?;
        (address < entry.end).then_some(entry)
    }

    fn catch_up(&mut self, process: &Process) -> Option<()> {
        let is_current = |file: &File| {
            file.metadata().is_ok_and(|now| now.nlink() > 0 && now.len() >= self.read_bytes)
        };
        if !self.file.as_ref().is_some_and(is_current) {
            (self.file, self.read_bytes) = (Some(open(process)?), 0);
        }
        let mut chunk = vec![0; CHUNK_BYTES];
        for _ in 0..MAX_CHUNKS {
            let length = self.file.as_ref()?.read_at(&mut chunk, self.read_bytes).ok()?;
            let whole = match memchr::memrchr(b'\n', &chunk[..length]) {
                Some(last) => last + 1,
                None if length == CHUNK_BYTES => length,
                None => return None,
            };
            self.add_lines(&String::from_utf8_lossy(&chunk[..whole]));
            self.read_bytes += whole as u64;
        }
        None
    }

    fn add_lines(&mut self, text: &str) {
        for (start, entry) in text.lines().filter_map(parse) {
            if self.entries.len() >= MAX_ENTRIES {
                self.is_full = true;
                self.entries.clear();
            }
            // Code that is partly overwritten is gone altogether.
            while let Some((&old, _)) =
                self.entries.range(..entry.end).next_back().filter(|(_, old)| old.end > start)
            {
                self.entries.remove(&old);
            }
            self.entries.insert(start, entry);
        }
    }
}

/// Anyone can write to /tmp, so the file must be the process's own or root's.
fn open(process: &Process) -> Option<File> {
    let path = format!("/tmp/perf-{}.map", process.own_pid());
    let file = process.open_in_root(Path::new(&path)).ok()?;
    [0, process.uid].contains(&file.metadata().ok()?.uid()).then_some(file)
}

fn parse(line: &str) -> Option<(u64, Entry)> {
    let mut rest = line;
    let mut number = || {
        let (digits, after) = rest.trim_start().split_once([' ', '\t'])?;
        rest = after;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    let (end, name) = (start.checked_add(size)?, rest.trim());
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    (size > 0 && !name.is_empty()).then(|| (start, Entry { end, name: name.into(), token: None }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_lines_are_skipped_and_the_newest_entry_holds() {
        let mut map = PerfMap::default();
        map.add_lines(
            "1000 100 old\nnonsense\n2000 zz bad\n0x3000  0x10 with spaces\r\n4000 10\n\
             ffffffffffffffff 10 wraps\n1080 100 new\n1000 0 empty\n",
        );
        let names = [0x1000, 0x1080, 0x117f, 0x1180, 0x2000, 0x300f, 0x4000]
            .map(|address| map.covering(address).map_or("-".into(), |entry| entry.name.clone()));
        assert_eq!(names.join(","), "-,new,new,-,-,with spaces,-");
    }
}
