//! A server may keep a connection's address only in the kernel, as the data of an `epoll` event.

use std::fs;

use crate::target::Process;

/// The kernel locks a set while it lists it, for about a millisecond at this many.
const MAX_FILES: usize = 4096;

/// Nothing for a process with more open files than that.
pub fn event_data(process: &Process) -> Vec<u64> {
    let files = fs::read_dir(process.proc_path("fd")).into_iter().flatten().flatten();
    let files = Vec::from_iter(files.take(MAX_FILES + 1));
    if files.len() > MAX_FILES {
        return Vec::new();
    }
    let is_set = |file: &&fs::DirEntry| {
        fs::read_link(file.path()).is_ok_and(|to| to.as_os_str() == "anon_inode:[eventpoll]")
    };
    let data = |set: &fs::DirEntry| {
        let listing = process.proc_file(&format!("fdinfo/{}", set.file_name().display()));
        let listing = String::from_utf8_lossy(&listing.unwrap_or_default()).into_owned();
        let words = listing.split("data:").skip(1).filter_map(|it| it.split_whitespace().next());
        Vec::from_iter(words.filter_map(|word| u64::from_str_radix(word, 16).ok()))
    };
    files.iter().filter(is_set).flat_map(data).collect()
}
