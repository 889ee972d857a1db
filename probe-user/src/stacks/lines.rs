//! The function, file and line at an address, with the functions that were inlined there.

use std::sync::Arc;

use gimli::{EndianArcSlice, LittleEndian};

use super::demangle;
use crate::{
    profile::{Frame, FrameKind, Name},
    runtimes::{Module, Work, is_standard_library, is_wrapper},
};

/// Deeper inlining than this is a damaged file.
const MAX_INLINED: usize = 64;

pub struct Lines {
    path: Name,
    dwarf: Option<addr2line::Context<EndianArcSlice<LittleEndian>>>,
}

impl Lines {
    pub fn read(module: &Module) -> Self {
        use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
        let dwarf = gimli::Dwarf::load(|section| {
            // Large, and about variables rather than lines.
            let is_unused =
                [DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes].contains(&section);
            let bytes = if is_unused { Vec::new() } else { module.binary.section(section.name()) };
            Ok::<_, gimli::Error>(EndianArcSlice::new(Arc::from(bytes), LittleEndian))
        });
        let dwarf = dwarf.and_then(addr2line::Context::from_dwarf).ok();
        Self { path: module.binary.path.to_string_lossy().into(), dwarf }
    }

    /// Innermost first, and never empty.
    pub fn frames(&self, module: &Module, address: u64, is_return: bool) -> Vec<Frame> {
        let work = module.class(address).work;
        let mut frames = self.dwarf_frames(address).unwrap_or_default();
        let mut outer = frames.pop().unwrap_or_default();
        // The symbol is the name that the program's other tools show.
        if let Some(symbol) = module.function_name(address) {
            outer.function = demangle(symbol).into();
        }
        frames.push(Frame { inlined: false, ..outer });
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
            frame.kind = match work.map(Work::frame_kind) {
                Some(kind) => kind,
                None if is_standard_library(&module.binary.file_name()) => FrameKind::Wrapper,
                None if is_wrapper(&frame.function, frame.file.as_deref()) => FrameKind::Wrapper,
                None => FrameKind::Program,
            };
        }
        frames
    }

    fn dwarf_frames(&self, address: u64) -> Option<Vec<Frame>> {
        let mut found = self.dwarf.as_ref()?.find_frames(address).skip_all_loads().ok()?;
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
