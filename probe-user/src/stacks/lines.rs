//! The function, file and line at an address, with the functions that were inlined there.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::dwarf::Dwarf;
use crate::{
    elf::{Rule, demangle},
    profile::{Frame, FrameKind, Name},
    runtimes::{
        Module, Work, is_go_library, is_installed_library, is_own_allocator, is_standard_library,
        is_wrapper,
    },
};

/// Deeper inlining than this is a damaged file.
const MAX_INLINED: usize = 64;

pub struct Lines {
    path: Name,
    dwarf: Option<Dwarf>,
    /// By their starts, since finding a function's callers reads all of the code.
    allocators: RefCell<FxHashMap<u64, bool>>,
}

impl Lines {
    /// This can take seconds, and may wait for a download.
    pub fn read(module: &Module, notes: &mut Vec<String>) -> Self {
        // Its frames are never blamed, and its lines would take 30 MB.
        if is_standard_library(&module.binary.file_name()) {
            return Self::of_symbols(module);
        }
        let files = module.debug.line_files(&module.binary, notes);
        let dwarf = files.map(|(file, shared)| Dwarf::read(&file, shared.as_deref()));
        if matches!(dwarf, Some(None)) {
            let name = module.binary.file_name();
            notes.push(format!("The DWARF of {name} is damaged or too large, so it has no lines."));
        }
        Self { dwarf: dwarf.flatten(), ..Self::of_symbols(module) }
    }

    pub fn of_symbols(module: &Module) -> Self {
        Self {
            path: module.binary.path.to_string_lossy().into(),
            dwarf: None,
            allocators: RefCell::default(),
        }
    }

    /// Innermost first, and never empty.
    pub fn frames(&self, module: &Module, address: u64, is_return: bool) -> Vec<Frame> {
        let work = module.class(address).work;
        if let Some(frames) = module.table.as_ref().and_then(|table| table.frames(address)) {
            let placed = |frame: Frame| {
                let work = if frame.inlined { module.work_of(&frame.function) } else { work };
                let is_library = frame.kind == FrameKind::Program && is_go_library(&frame.function);
                let kind = if is_library { FrameKind::Library } else { frame.kind };
                let kind = work.map_or(kind, Work::frame_kind);
                Frame { module: Some(self.path.clone()), kind, ..frame }
            };
            return frames.into_iter().map(placed).collect();
        }
        let mut frames = self.dwarf_frames(address).unwrap_or_default();
        let mut outer = frames.pop().unwrap_or_default();
        // The symbol is the name that the program's other tools show.
        if let Some(symbol) = module.function_name(address) {
            outer.function = demangle(symbol).into();
        }
        let rule = module.binary.frames.rule(address).or_else(|| module.binary.stub_rule(address));
        if let Some(Rule::Caller { interrupted: true, .. }) = rule {
            outer.function = "(signal)".into();
        }
        frames.push(Frame { inlined: false, ..outer });
        let is_allocator = work.is_none() && self.is_in_allocator(module, address);
        for frame in &mut frames {
            if frame.function.is_empty() {
                // A call keeps its own address, for addr2line. Elsewhere one name a function
                // keeps the samples in it together.
                let function =
                    module.binary.function(address).filter(|_| !is_return || work.is_some());
                let offset = function.map_or(address, |function| function.start);
                frame.function = format!("{}+{offset:#x}", module.binary.file_name()).into();
            }
            frame.module = Some(self.path.clone());
            frame.kind = match work.map(Work::frame_kind).filter(|&kind| kind != FrameKind::Program)
            {
                Some(kind) => kind,
                None if is_standard_library(&module.binary.file_name()) => FrameKind::Wrapper,
                None if is_wrapper(&frame.function, frame.file.as_deref()) => FrameKind::Wrapper,
                None if is_allocator => FrameKind::Allocator,
                None if is_installed_library(&module.binary) => FrameKind::Library,
                None => FrameKind::Program,
            };
        }
        frames
    }

    fn is_in_allocator(&self, module: &Module, address: u64) -> bool {
        let binary = &module.binary;
        let symbol = binary.symbols.covering(address);
        symbol.filter(|_| !is_standard_library(&binary.file_name())).is_some_and(|symbol| {
            let start = symbol.addresses.start;
            let examine = || is_own_allocator(binary, &demangle(symbol.name), start);
            *self.allocators.borrow_mut().entry(start).or_insert_with(examine)
        })
    }

    fn dwarf_frames(&self, address: u64) -> Option<Vec<Frame>> {
        let mut found = self.dwarf.as_ref()?.frames_at(address)?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()?.filter(|_| frames.len() < MAX_INLINED) {
            let symbol = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let location = frame.location.as_ref();
            frames.push(Frame {
                function: symbol.map(|symbol| demangle(&symbol)).unwrap_or_default().into(),
                file: location.and_then(|location| location.file).map(Name::from),
                line: location.and_then(|location| location.line),
                inlined: true,
                ..Frame::default()
            });
        }
        Some(frames)
    }
}
