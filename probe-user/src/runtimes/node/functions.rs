//! A JavaScript function's name, file and lines.

use std::{ops::RangeInclusive, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    layout::WORD,
    objects::{Object, small_integer},
    positions::line_ends,
};
use crate::{
    profile::{Frame, FrameKind, Name},
    runtimes::interpreter::MAX_CODE_BYTES,
};

/// With this many variables, a scope has a table of their names rather than a list.
const LISTED_NAMES: u64 = 75;
/// The words of a `ScopeInfo` that every version has before the variable part.
const COMMON_SCOPE_WORDS: u64 = 3;
/// Past this many lines, the scripts of a process are read anew.
const MAX_LINES: usize = 4_000_000;

pub struct Function {
    name: String,
    /// `None` for one of V8's own, such as `Array.prototype.map`.
    script: Option<Rc<Script>>,
    /// Its text in the script.
    extent: Option<RangeInclusive<u32>>,
}

struct Script {
    file: Option<Name>,
    first_line: i32,
    /// `None` where the source can't be read.
    line_ends: Option<Vec<u32>>,
}

/// The scripts that have been read, by the addresses of each one, its name and its source.
#[derive(Default)]
pub struct Scripts {
    known: FxHashMap<[u64; 3], Rc<Script>>,
    lines: usize,
}

/// How a function of JavaScript is shown. The lines are where it begins, and where it is now.
pub fn javascript_frame(
    name: &str,
    file: Option<Name>,
    [first_line, line]: [Option<u32>; 2],
) -> Frame {
    let kind = match file.as_deref() {
        // Node's own modules allocate for the program.
        Some(file) if file.starts_with("node:") => FrameKind::Wrapper,
        Some(file) if file.contains("/node_modules/") => FrameKind::Library,
        _ => FrameKind::Program,
    };
    let function = if name.is_empty() { "(anonymous)" } else { name }.into();
    let first_line = first_line.filter(|_| name.is_empty());
    Frame { function, file, line, kind, first_line, ..Frame::default() }
}

impl Function {
    pub fn read(shared: Object, scripts: &mut Scripts) -> Option<Self> {
        let layout = shared.memory.layout;
        let shared = shared.of_type(layout.types.shared)?;
        // Under a debugger, V8 11 has a `DebugInfo` in between.
        let script = shared.field(layout.script)?.unwrapped(layout.types.script, 3);
        let script = match script {
            Some(script) => Some(scripts.get(script)?),
            None => None,
        };
        let name_or_scope = shared.field(layout.name_or_scope);
        let (name, extent) = match name_or_scope.and_then(|it| it.of_type(layout.types.scope)) {
            Some(scope) => name_and_extent(scope)?,
            None => (name_or_scope.and_then(Object::text).unwrap_or_default(), None),
        };
        Some(Self { name, script, extent })
    }

    pub fn is_built_in(&self) -> bool {
        self.script.is_none()
    }

    /// Without a position of its own, the line is where the function begins.
    pub fn frame_at(&self, offset: Option<u32>) -> Frame {
        let Some(script) = &self.script else {
            return Frame {
                kind: FrameKind::Wrapper,
                ..javascript_frame(&self.name, None, [None; 2])
            };
        };
        let offset = match &self.extent {
            Some(extent) => offset.filter(|it| extent.contains(it)).or(Some(*extent.start())),
            None => offset,
        };
        let line = |offset: Option<u32>| {
            let (offset, ends) = offset.zip(script.line_ends.as_ref())?;
            (ends.partition_point(|&end| end < offset) as u32).checked_add_signed(script.first_line)
        };
        let start = self.extent.as_ref().map(|extent| *extent.start());
        javascript_frame(&self.name, script.file.clone(), [start, offset].map(line))
    }
}

/// After a scope's variables come the function's name, a number, and the name that V8 inferred
/// from an assignment. Its start and end follow those, or in V8 13 come before the variables.
fn name_and_extent(scope: Object) -> Option<(String, Option<RangeInclusive<u32>>)> {
    let layout = scope.memory.layout;
    let offset_of = |index| WORD + index * WORD;
    let locals = u64::from(scope.number(offset_of(layout.scope_local_count))?);
    let name = layout.scope_variables + locals + if locals < LISTED_NAMES { locals } else { 1 };
    let text = |index| scope.field(offset_of(index))?.text().filter(|text| !text.is_empty());
    let start = match layout.scope_variables {
        COMMON_SCOPE_WORDS => name + 3,
        _ => COMMON_SCOPE_WORDS,
    };
    let extent = scope.number(offset_of(start)).zip(scope.number(offset_of(start + 1)));
    Some((
        text(name).or_else(|| text(name + 2)).unwrap_or_default(),
        extent.map(|(start, end)| start..=end).filter(|extent| !extent.is_empty()),
    ))
}

impl Scripts {
    fn get(&mut self, script: Object) -> Option<Rc<Script>> {
        let (memory, layout) = (script.memory, script.memory.layout);
        let (name, source) = (script.word(layout.script_name)?, script.word(layout.script_source)?);
        let key = [script.address, name, source];
        if let Some(known) = self.known.get(&key) {
            return Some(known.clone());
        }
        if self.lines > MAX_LINES {
            *self = Self::default();
        }
        let file = memory.object(name).and_then(Object::text).filter(|file| !file.is_empty());
        let source = memory.object(source).and_then(|source| source.characters(MAX_CODE_BYTES));
        let line_offset = small_integer(script.word(layout.script_name + WORD)?)?;
        let read = Rc::new(Script {
            file: file.map(|file| file.trim_start_matches("file://").into()),
            first_line: line_offset.saturating_add(1),
            line_ends: source.as_deref().map(line_ends),
        });
        // Even a script of one line takes room.
        self.lines += 100 + read.line_ends.as_ref().map_or(0, Vec::len);
        self.known.insert(key, read.clone());
        Some(read)
    }
}
