//! The modules of a capture: each file is examined once, and let go some time after its last use.

use std::{
    fs::File,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Module, ModuleId, Wanted};
use crate::{
    elf::Binary,
    target::{DebugFiles, FileId, Mapping, Process, binary_with_libraries},
};

/// A module that no process maps is kept for a restart: this long, and while there are this few.
const KEPT_FOR: Duration = Duration::from_secs(600);
const MODULES_KEPT: usize = 256;

#[derive(Default)]
pub struct Modules {
    pub debug_files: DebugFiles,
    wanted: Wanted,
    by_file: FxHashMap<FileId, Arc<Module>>,
    unused_since: FxHashMap<FileId, Instant>,
    vdso: Option<Arc<Module>>,
    examined: u32,
}

impl Modules {
    pub fn new(wanted: Wanted) -> Self {
        Self { debug_files: DebugFiles::new(&wanted.debug_folders), wanted, ..Self::default() }
    }

    /// Fails for a `--probe` whose function is in none of these.
    pub fn check_custom(&self, modules: &[Arc<Module>]) -> Result<()> {
        self.wanted
            .custom
            .iter()
            .try_for_each(|custom| custom.check(modules.iter().map(Arc::as_ref)))
    }

    /// A program that is not running, with the libraries that it would load.
    pub fn of_program(&mut self, path: &Path) -> Result<Vec<Arc<Module>>> {
        let keep = |binary: Binary| {
            let id = FileId::of(&binary.file.metadata()?);
            let module = self.examine(binary, None);
            Ok(self.by_file.entry(id).or_insert(module).clone())
        };
        binary_with_libraries(path)?.into_iter().map(keep).collect()
    }

    fn examine(&mut self, mut binary: Binary, process: Option<&Process>) -> Arc<Module> {
        self.examined += 1;
        let debug = self.debug_files.find(&mut binary, process);
        let mut module = Module::examine(ModuleId(self.examined), binary, debug, &self.wanted);
        // A stripped program may hold a runtime that nothing else gives away.
        let needs_symbols = module.binary.is_program
            || module.runtimes.iter().any(|found| !found.missing.is_empty());
        if needs_symbols && self.debug_files.fetch(&mut module.binary, &mut module.debug) {
            module = Module::examine(module.id, module.binary, module.debug, &self.wanted);
        }
        Arc::new(module)
    }

    /// `None` for code that is in no file, such as a JIT's.
    pub fn mapped(&mut self, process: &Process, mapping: &Mapping) -> Result<Option<Arc<Module>>> {
        if mapping.is_vdso() {
            return self.vdso(process, mapping).map(Some);
        }
        if mapping.inode == 0 {
            return Ok(None);
        }
        let file = process.open_mapped(mapping)?;
        let id = FileId::of(&file.metadata()?);
        if let Some(module) = self.by_file.get(&id) {
            return Ok(Some(module.clone()));
        }
        if self.by_file.len() >= MODULES_KEPT {
            self.forget_unused();
        }
        let module = self.examine(Binary::read(file, &mapping.path)?, Some(process));
        Ok(Some(self.by_file.entry(id).or_insert(module).clone()))
    }

    /// A file that was deleted or rewritten goes at once, since holding it open keeps its disk space.
    pub fn forget_unused(&mut self) {
        let (earlier, has_room) =
            (std::mem::take(&mut self.unused_since), self.by_file.len() < MODULES_KEPT);
        self.by_file.retain(|&id, module| {
            let since = earlier.get(&id).copied().unwrap_or_else(Instant::now);
            Arc::strong_count(module) > 1 || {
                self.unused_since.insert(id, since);
                has_room && since.elapsed() < KEPT_FOR && module.is_current()
            }
        });
    }

    /// It is the same in every process, and an ELF file that exists only in memory.
    fn vdso(&mut self, process: &Process, mapping: &Mapping) -> Result<Arc<Module>> {
        if let Some(module) = &self.vdso {
            return Ok(module.clone());
        }
        let mut image =
            vec![0; (mapping.addresses.end - mapping.addresses.start).min(1 << 20) as usize];
        process.read(mapping.addresses.start, &mut image);
        let flags = nix::sys::memfd::MFdFlags::MFD_CLOEXEC;
        let mut file = File::from(nix::sys::memfd::memfd_create("vdso", flags)?);
        std::io::Write::write_all(&mut file, &image)?;
        let module = self.examine(Binary::read(file, Path::new("[vdso]"))?, None);
        Ok(self.vdso.insert(module).clone())
    }
}
