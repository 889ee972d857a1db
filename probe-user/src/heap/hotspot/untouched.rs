//! Pages of mapped files that are not resident, read from the files so that none is faulted in.
//!
//! A JVM maps its shared classes and some objects from an archive, and touches few of their pages.
//! The same goes for the names in libjvm.so's tables.

use std::{cell::OnceCell, fs::File, io, os::unix::fs::FileExt};

use zerocopy::IntoBytes;

use crate::{
    heap::memory::{AddressSpace, PAGE, PRESENT, ProcFiles, SWAPPED},
    target::{Ceiling, Mapping, Process},
};

pub struct WithFiles {
    process: Process,
    resident: ProcFiles,
    /// In order. Each file is opened when it is first needed.
    mappings: Vec<(Mapping, OnceCell<Option<File>>)>,
}

impl WithFiles {
    pub fn of(process: &Process) -> io::Result<Self> {
        let mappings = Ceiling::new().during(|| process.file_mappings())?.into_iter();
        // To read a device may be to act on it, and to read a hole in shared memory may fill it.
        let is_plain = |it: &Mapping| {
            let path = it.path.to_string_lossy();
            !["/dev/", "/memfd:", "/SYSV", "/anon_hugepage"].iter().any(|it| path.starts_with(it))
        };
        let mappings = mappings.filter(is_plain).map(|it| (it, OnceCell::new())).collect();
        Ok(Self { process: process.clone(), resident: ProcFiles::of(process)?, mappings })
    }

    fn within(&self, start: u64, bytes: u64) -> &[(Mapping, OnceCell<Option<File>>)] {
        let rest =
            &self.mappings[self.mappings.partition_point(|it| it.0.addresses.end <= start)..];
        &rest[..rest.partition_point(|it| it.0.addresses.start < start + bytes)]
    }

    fn read_page(&self, address: u64, words: &mut [u64]) -> bool {
        let mut entry = [0];
        if !self.resident.page_map(address / PAGE, &mut entry) || entry[0] & SWAPPED != 0 {
            return false;
        }
        if entry[0] & PRESENT != 0 {
            return self.resident.read(address, words);
        }
        let Some((mapping, file)) = self.within(address, 1).first() else { return false };
        let file = file.get_or_init(|| self.process.open_mapped(mapping).ok());
        words.fill(0);
        let offset = mapping.file_offset_of(address);
        file.as_ref().is_some_and(|file| file.read_at(words.as_mut_bytes(), offset).is_ok())
    }
}

impl AddressSpace for WithFiles {
    fn page_map(&self, first: u64, entries: &mut [u64]) -> bool {
        let was_read = self.resident.page_map(first, entries);
        for (mapping, _) in self.within(first * PAGE, entries.len() as u64 * PAGE) {
            for (page, entry) in (first..).zip(&mut *entries) {
                if *entry & SWAPPED == 0 && mapping.addresses.contains(&(page * PAGE)) {
                    *entry |= PRESENT;
                }
            }
        }
        was_read
    }

    /// It is asked for whole pages, or for a part of one.
    fn read(&self, start: u64, words: &mut [u64]) -> bool {
        if self.within(start, 8 * words.len() as u64).is_empty() {
            return self.resident.read(start, words);
        }
        let mut pages = (start..).step_by(PAGE as usize).zip(words.chunks_mut(PAGE as usize / 8));
        pages.all(|(address, words)| self.read_page(address, words))
    }
}
