//! The code that a process has mapped.

use std::{
    ffi::OsStr,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// An executable range of memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    /// 0 where no file is behind it.
    pub inode: u64,
    pub path: PathBuf,
    /// It is an anonymous copy of that part of the file, where no uprobe fires.
    pub is_moved: bool,
}

impl Mapping {
    /// The kernel marks the path of a file that has been removed or replaced.
    pub(super) fn path_from(bytes: &[u8]) -> PathBuf {
        OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into()
    }

    pub fn file_offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.addresses.start).wrapping_add(self.file_offset)
    }

    /// Tools for huge pages copy a file's code to anonymous memory, which then fills a hole in it.
    fn restore_between(&mut self, below: &Self, above: &Self) {
        let Range { start, end } = self.addresses;
        if (self.inode == 0 || self.path == Path::new("/anon_hugepage"))
            && below.inode != 0
            && (below.inode, below.addresses.end, end)
                == (above.inode, start, above.addresses.start)
            && above.file_offset == below.file_offset_of(end)
        {
            let file_offset = below.file_offset_of(start);
            *self = Self { addresses: start..end, file_offset, is_moved: true, ..below.clone() };
        }
    }

    pub fn is_vdso(&self) -> bool {
        self.inode == 0 && self.path == Path::new("[vdso]")
    }
}

/// The executable ones.
pub(super) fn parse(lines: &[u8], root: &Path) -> Vec<Mapping> {
    parse_all(lines, root).into_iter().filter_map(|(is_code, it)| is_code.then_some(it)).collect()
}

/// Each with whether it is executable.
///
/// The lines of /proc/PID/maps are read here, because a path need not be UTF-8. After a chroot the
/// paths still start with the folder that became `root`.
pub(super) fn parse_all(lines: &[u8], root: &Path) -> Vec<(bool, Mapping)> {
    let as_it_sees = |path: PathBuf| match path.strip_prefix(root) {
        Ok(inside) => Path::new("/").join(inside),
        Err(_) => path,
    };
    let mapping = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), rights) = (field()?.split_once('-')?, field()?);
        let (offset, _device, inode) = (field()?, field()?, field()?);
        Some((
            rights.contains('x'),
            Mapping {
                is_moved: false,
                addresses: hex(start)?..hex(end)?,
                file_offset: hex(offset)?,
                inode: inode.parse().ok()?,
                path: as_it_sees(Mapping::path_from(
                    fields.next().unwrap_or_default().trim_ascii_start(),
                )),
            },
        ))
    };
    let mut all = Vec::from_iter(lines.split(|&byte| byte == b'\n').filter_map(mapping));
    for index in 1..all.len().saturating_sub(1) {
        if let [(_, below), (true, code), (_, above)] = &mut all[index - 1..=index + 1] {
            code.restore_between(below, above);
        }
    }
    all
}
