//! The modules of a capture: each file is examined once, and let go some time after its last use.

use std::{
    fs::File,
    io,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Examination, Module, ModuleId, Outcome, ProbeOptions, examiner::Examiner};
use crate::{
    elf::Binary,
    target::{DebugFiles, FileId, Mapping, Process, binary_with_libraries},
};

/// A module that no process maps is kept for a restart: this long, and while there are this few.
const KEPT_FOR: Duration = Duration::from_secs(600);
const MODULES_KEPT: usize = 256;

/// What is behind a mapping of code.
pub enum Code {
    /// See [`Outcome`]. Code that is in no file has no module either.
    Examined(Outcome),
    Pending(Arc<Examination>),
}

#[derive(Default)]
pub struct Modules {
    pub debug_files: DebugFiles,
    wanted: ProbeOptions,
    by_file: FxHashMap<FileId, Arc<Module>>,
    unused_since: FxHashMap<FileId, Instant>,
    vdso: Option<Arc<Module>>,
    examined: u32,
    /// Until there is one, files are examined at once, on the caller's thread.
    examiner: Option<Examiner>,
    pending: FxHashMap<FileId, Arc<Examination>>,
}

impl Modules {
    pub fn new(wanted: ProbeOptions) -> Self {
        Self { debug_files: DebugFiles::new(&wanted.debug_folders), wanted, ..Self::default() }
    }

    /// From now on new files are examined on other threads, and no download is waited for.
    pub fn stop_blocking(&mut self) -> io::Result<()> {
        self.debug_files.stop_waiting();
        self.examiner = Some(Examiner::start()?);
        Ok(())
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
            let module = examine(self.next_id(), binary, None, &self.debug_files, &self.wanted);
            Ok(self.by_file.entry(id).or_insert(module).clone())
        };
        binary_with_libraries(path)?.into_iter().map(keep).collect()
    }

    fn next_id(&mut self) -> ModuleId {
        self.examined += 1;
        ModuleId(self.examined)
    }

    /// After `stop_blocking`, a new file is `Pending` unless it is examined within `patience`.
    pub fn mapped(&mut self, process: &Process, mapping: &Mapping, patience: Duration) -> Code {
        if mapping.inode == 0 {
            let vdso = mapping.is_vdso().then(|| self.vdso(process, mapping).ok());
            return Code::Examined(Ok(vdso.flatten()));
        }
        let opened = process.open_mapped(mapping);
        let (id, file) = match opened.and_then(|file| Ok((FileId::of(&file.metadata()?), file))) {
            Ok(opened) => opened,
            Err(error) => return Code::Examined(Err(error.to_string())),
        };
        if let Some(module) = self.by_file.get(&id) {
            return Code::Examined(Ok(Some(module.clone())));
        }
        if self.by_file.len() >= MODULES_KEPT {
            self.forget_unused();
        }
        let examination = self.pending.get(&id).cloned();
        let (module_id, process, path) = (self.next_id(), process.clone(), mapping.path.clone());
        let (debug_files, wanted) = (self.debug_files.clone(), self.wanted.clone());
        let job = move || match Binary::read(file, &path) {
            Ok(binary) => {
                Ok(Some(examine(module_id, binary, Some(&process), &debug_files, &wanted)))
            }
            Err(error) if error.is::<io::Error>() => Err(error.to_string()),
            Err(_) => Ok(None),
        };
        let Some(examiner) = &self.examiner else {
            let outcome = job();
            self.by_file.extend(outcome.iter().flatten().map(|module| (id, module.clone())));
            return Code::Examined(outcome);
        };
        let examination = examination.unwrap_or_else(|| examiner.submit(module_id, job));
        self.pending.insert(id, examination.clone());
        examination.wait(patience).map_or(Code::Pending(examination), Code::Examined)
    }

    /// Takes in the files whose examination has ended, and says whether there were any.
    pub fn collect_examined(&mut self) -> bool {
        let waiting = self.pending.len();
        self.pending.retain(|&id, examination| {
            let outcome = examination.outcome();
            self.by_file.extend(outcome.iter().flatten().flatten().map(|it| (id, it.clone())));
            outcome.is_none()
        });
        self.pending.len() < waiting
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
        io::Write::write_all(&mut file, &image)?;
        let binary = Binary::read(file, Path::new("[vdso]"))?;
        let module = examine(self.next_id(), binary, None, &self.debug_files, &self.wanted);
        Ok(self.vdso.insert(module).clone())
    }
}

fn examine(
    id: ModuleId,
    mut binary: Binary,
    process: Option<&Process>,
    debug_files: &DebugFiles,
    wanted: &ProbeOptions,
) -> Arc<Module> {
    let debug = debug_files.find(&mut binary, process);
    let mut module = Module::examine(id, binary, debug, wanted);
    // A stripped program may hold a runtime that nothing else gives away.
    let needs_symbols =
        module.binary.is_program || module.runtimes.iter().any(|found| !found.missing.is_empty());
    if needs_symbols && debug_files.fetch(&mut module.binary, &mut module.debug) {
        module = Module::examine(id, module.binary, module.debug, wanted);
    }
    Arc::new(module)
}
