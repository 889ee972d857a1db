//! Where one build of CPython keeps things. Plain numbers are offsets. Up to 3.12 they come from the
//! tables here, and later versions list them themselves.

use std::fmt;

use gcprobe_ebpf::{FrameLayout, Hops, Register};

use super::{collector::Statistics, debug_offsets};
use crate::{elf::Binary, runtimes::Module};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8, pub u8);

#[derive(Clone, Copy)]
pub struct Layout {
    pub version: Version,
    pub is_free_threaded: bool,
    /// In `_PyRuntime`: the newest interpreter. The main one is in the next word.
    pub interpreters: u16,
    /// Its root is `_PyRuntime`.
    pub frames: FrameLayout,
    pub code: CodeLayout,
    pub objects: ObjectLayout,
    pub statistics: Statistics,
}

#[derive(Clone, Copy)]
pub struct CodeLayout {
    pub first_line: u16,
    pub file: u16,
    pub name: u16,
    pub lines: u16,
    /// 0 before 3.11, where they are an object of their own.
    pub instructions: u16,
    /// The array of the threads' copies of those, or 0.
    pub copies: u16,
}

#[derive(Clone, Copy)]
pub struct ObjectLayout {
    pub class: u16,
    /// Of bytes, a string or code.
    pub length: u16,
    pub bytes_contents: u16,
    pub string_state: u16,
    /// How many bits of that state come before those for the characters' width.
    pub width_shift: u8,
    pub ascii_contents: u16,
    pub string_contents: u16,
    pub type_name: u16,
    pub type_flags: u16,
}

impl Version {
    /// Before 3.11 only its functions tell. `None` before 3.9.
    pub fn of(binary: &Binary) -> Option<Self> {
        let Some(symbol) = binary.symbols.matching("Py_Version").next() else {
            let firsts = [("PyGC_IsEnabled", Self(3, 10)), ("PyFrame_GetBack", Self(3, 9))];
            return Some(firsts.into_iter().find(|(name, _)| binary.symbols.has(name))?.1);
        };
        let bytes = binary.bytes_from(symbol.addresses.start, 4)?;
        Some(Self(*bytes.get(3)?, *bytes.get(2)?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Python {}.{}", self.0, self.1)
    }
}

impl Layout {
    /// What the binary claims. An error is the start of a sentence.
    pub fn of(binary: &Binary) -> Result<Self, String> {
        match Version::of(binary) {
            Some(Version(3, 9)) => Ok(PYTHON_3_9),
            Some(Version(3, 10)) => Ok(PYTHON_3_10),
            Some(Version(3, 11)) => Ok(PYTHON_3_11),
            Some(Version(3, 12)) => Ok(PYTHON_3_12),
            Some(version) => debug_offsets::read(binary, version).ok_or_else(|| {
                format!("The _Py_DebugOffsets of this {version} have an unknown form")
            }),
            None => Err("This Python is older than 3.9".into()),
        }
    }

    /// The same, if the binary's code uses these offsets too.
    pub fn confirmed(module: &Module) -> Result<Self, String> {
        let layout @ Self { version, frames, code, statistics, .. } = Self::of(&module.binary)?;
        let (threads, frame) = (frames.first_thread.offsets[1], frames.frame.offsets[0]);
        let mut evidence = vec![
            ("PyInterpreterState_ThreadHead", vec![threads]),
            ("PyThreadState_GetFrame", vec![frame]),
        ];
        if version <= Version(3, 12) {
            evidence.push(("PyGC_Collect", vec![statistics.end()]));
            evidence.push(match code.instructions {
                0 => ("PyFrame_GetCode", vec![frames.code]),
                instructions => ("PyThreadState_GetFrame", vec![instructions]),
            });
        }
        match evidence.iter().find(|(function, offsets)| !module.confirms(&[(function, offsets)])) {
            Some((function, _)) => Err(format!(
                "The code of {function} in this {version} does not fit that version's structures"
            )),
            None => Ok(layout),
        }
    }

    pub const fn main_interpreter(&self) -> u16 {
        self.interpreters + 8
    }
}

pub const NO_FRAMES: FrameLayout = FrameLayout {
    running_thread: Hops::new([]),
    first_thread: Hops::new([]),
    next_thread: 8,
    state: Hops::new([]),
    anchor: 0,
    frame: Hops::new([]),
    caller: 0,
    frame_bytes: 0,
    block: 0,
    block_words: 0,
    code: 0,
    position: 0,
    stamp: 0,
    flags: 0,
    root_register: Register::NONE,
    padding: [0; 3],
};

const PYTHON_3_9: Layout = Layout {
    version: Version(3, 9),
    is_free_threaded: false,
    interpreters: 32,
    frames: FrameLayout {
        running_thread: Hops::new([568]),
        first_thread: Hops::new([40, 8]),
        anchor: 176,
        frame: Hops::new([24]),
        caller: 24,
        code: 32,
        position: 104,
        stamp: 120,
        flags: FrameLayout::ANCHOR_IS_STACK_TOP | FrameLayout::POSITION_IS_INDEX,
        ..NO_FRAMES
    },
    code: CodeLayout {
        first_line: 40,
        file: 104,
        name: 112,
        lines: 120,
        instructions: 0,
        copies: 0,
    },
    objects: ObjectLayout {
        class: 8,
        length: 16,
        bytes_contents: 32,
        string_state: 32,
        width_shift: 2,
        ascii_contents: 48,
        string_contents: 72,
        type_name: 24,
        type_flags: 168,
    },
    statistics: Statistics::InPlace(744),
};

/// From here to 3.12 the anchor is the `_PyCFrame` of the innermost loop.
const PYTHON_3_10: Layout = Layout {
    version: Version(3, 10),
    frames: FrameLayout {
        anchor: 48,
        position: 96,
        flags: FrameLayout::POSITION_IS_INDEX,
        ..PYTHON_3_9.frames
    },
    ..PYTHON_3_9
};

const PYTHON_3_11: Layout = Layout {
    version: Version(3, 11),
    interpreters: 40,
    frames: FrameLayout {
        running_thread: Hops::new([576]),
        first_thread: Hops::new([48, 16]),
        anchor: 56,
        frame: Hops::new([56, 8]),
        caller: 48,
        code: 32,
        position: 56,
        stamp: 136,
        ..NO_FRAMES
    },
    code: CodeLayout {
        first_line: 72,
        file: 112,
        name: 128,
        lines: 136,
        instructions: 184,
        copies: 0,
    },
    statistics: Statistics::InPlace(776),
    ..PYTHON_3_9
};

const PYTHON_3_12: Layout = Layout {
    version: Version(3, 12),
    frames: FrameLayout {
        running_thread: Hops::new([48, 1048]),
        first_thread: Hops::new([48, 72]),
        frame: Hops::new([56, 0]),
        caller: 8,
        code: 0,
        ..PYTHON_3_11.frames
    },
    code: CodeLayout { first_line: 68, instructions: 192, ..PYTHON_3_11.code },
    objects: ObjectLayout { ascii_contents: 40, string_contents: 56, ..PYTHON_3_11.objects },
    statistics: Statistics::InPlace(240),
    ..PYTHON_3_11
};
