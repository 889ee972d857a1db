//! The table by which Go prints its own tracebacks ("pclntab"), as laid out since Go 1.18.

use std::ops::Range;

use gcprobe_ebpf::Register;

use crate::{
    elf::{
        Binary, Rule,
        arch::runtimes::{GO_ARGUMENTS, GO_QUANTUM, go_frame},
    },
    profile::{Frame, FrameKind},
    runtimes::CodeTable,
};

/// Deeper inlining than this is a damaged file.
const MAX_INLINED: usize = 64;
/// A function's inlining tree is read from at most this far into the functions' data.
const MAX_FUNCTION_DATA_BYTES: u64 = 64 << 20;
/// How much of `moduledata` is searched for its fields, which move between versions.
const MODULE_BYTES: u64 = 1024;
/// How many inlined calls must make sense before an address is taken for the functions' data.
const SAMPLED_CALLS: usize = 32;
/// Where cgo writes the functions through which a package calls C.
const CGO_GLUE: &[u8] = b"_cgo_gotypes.go";
/// `TOPFRAME`, and `SPWRITE` for a function that switches stacks: no caller can be found.
const ENDS_STACK: u8 = 0b11;
/// In a function's lists of tables and of data.
const INLINING_INDEX: usize = 2;
const INLINING_TREE: usize = 3;

/// Where the fields are that moved between versions.
struct Layout {
    /// The magic, then the sizes of the smallest instruction and of a pointer.
    header: [u8; 8],
    /// Of `_func`, which ends in its flags, a spare byte and the number of its data.
    function_bytes: usize,
    /// Of `inlinedCall`. The name is followed by the address of the call.
    call_bytes: usize,
    call_name: usize,
}

const LAYOUTS: [Layout; 2] = [
    // From 1.20 on.
    Layout {
        header: [0xf1, 0xff, 0xff, 0xff, 0, 0, GO_QUANTUM, 8],
        function_bytes: 44,
        call_bytes: 16,
        call_name: 4,
    },
    Layout {
        header: [0xf0, 0xff, 0xff, 0xff, 0, 0, GO_QUANTUM, 8],
        function_bytes: 40,
        call_bytes: 20,
        call_name: 12,
    },
];

pub struct Table {
    layout: &'static Layout,
    text: u64,
    names: Vec<u8>,
    units: Vec<u8>,
    files: Vec<u8>,
    steps: Vec<u8>,
    /// It begins with `count + 1` pairs: a function's start, and where its `_func` is.
    functions: Vec<u8>,
    count: usize,
    function_data: Vec<u8>,
}

struct Function<'a> {
    start: u64,
    /// Its `_func`, and all that follows.
    fields: &'a [u8],
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn text_at(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    bytes.get(offset..)?.chunks(2048).next()?.split(|&byte| byte == 0).next()
}

impl Table {
    /// An external linker merges its section into another, so it is found by its header.
    /// The error goes on from "The Go of this file".
    pub fn find(binary: &Binary) -> Result<Self, &'static str> {
        let headers = LAYOUTS.iter().flat_map(|layout| {
            binary.find_bytes(&layout.header).take(4).map(move |header| (layout, header))
        });
        let mut misfit = "has a function table of an unknown form";
        for (layout, header) in headers {
            let Some((mut table, module)) = Self::read(binary, layout, header) else { continue };
            // Starts become probes, so they must agree with the module's own bounds on its code.
            let Some(text) = table.find_text(binary, &module) else {
                misfit = "does not say where its code is in a known way";
                continue;
            };
            table.text = text;
            table.function_data = (table.find_function_data(binary, &module))
                .ok_or("describes its inlined calls in an unknown way")?;
            return Ok(table);
        }
        Err(misfit)
    }

    /// The tables that a header lists, and the words of the `moduledata` that points to them.
    fn read(binary: &Binary, layout: &'static Layout, header: u64) -> Option<(Self, Vec<u64>)> {
        let fields = binary.bytes_from(header, 72)?;
        let start = |index: usize| header.checked_add(u64_at(&fields, 32 + 8 * index)?);
        let part = |index| binary.bytes(start(index)?..start(index + 1)?);
        // `moduledata` begins with the addresses of the header and of the names.
        let beginning = [header, start(0)?].map(u64::to_le_bytes);
        let module = binary.find_bytes(beginning.as_flattened()).next()?;
        let module = binary.bytes_from(module, MODULE_BYTES)?;
        let module = Vec::from_iter(module.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
        // The last table's length is only there, after its address.
        let functions = start(4)?;
        let [_, length] = module.array_windows().find(|[address, _]| *address == functions)?;
        let table = Self {
            layout,
            text: 0,
            names: part(0)?,
            units: part(1)?,
            files: part(2)?,
            steps: part(3)?,
            functions: binary.bytes(functions..functions.checked_add(*length)?)?,
            count: u32_at(&fields, 8)?,
            function_data: Vec::new(),
        };
        Some((table, module))
    }

    /// The word that, as the start of the code, puts the functions at the module's own bounds.
    fn find_text(&self, binary: &Binary, module: &[u64]) -> Option<u64> {
        let offsets = [self.start(0)?, self.start(self.count)?];
        module.iter().copied().find(|&text| {
            let bounds = offsets.map(|offset| text.wrapping_add(offset));
            binary.code_offset(text).is_some()
                && module.array_windows::<2>().any(|it| *it == bounds)
        })
    }

    /// `gofunc`: the address from which inlined calls have names, and lie within their callers.
    fn find_function_data(&self, binary: &Binary, module: &[u64]) -> Option<Vec<u8>> {
        let trees = (0..self.count).filter_map(|index| {
            let function = self.function(index)?;
            Some((
                self.inlining_tree(&function)?,
                self.start(index + 1)?.checked_sub(function.start)?,
            ))
        });
        let trees = Vec::from_iter(trees.take(SAMPLED_CALLS));
        let makes_sense = |data: u64, (tree, code_bytes): (usize, u64)| {
            let call =
                binary.bytes_from(data.checked_add((tree + self.layout.call_name) as u64)?, 8)?;
            let before_name = self.names.get(u32_at(&call, 0)?.checked_sub(1)?..)?;
            let is_name = matches!(before_name, [0, 1..=u8::MAX, ..]);
            Some(is_name && (u32_at(&call, 4)? as u64) < code_bytes)
        };
        // The very first name can't be told from zeros, and may be an inlined function's.
        let fits = |&&data: &&u64| {
            let sensible = trees.iter().filter(|&&tree| makes_sense(data, tree) == Some(true));
            sensible.count() * 4 >= trees.len() * 3
        };
        match trees.is_empty() {
            true => Some(Vec::new()),
            false => binary.bytes_from(*module.iter().find(fits)?, MAX_FUNCTION_DATA_BYTES),
        }
    }

    fn start(&self, index: usize) -> Option<u64> {
        self.text.checked_add(u32_at(&self.functions, index * 8)? as u64)
    }

    fn function(&self, index: usize) -> Option<Function<'_>> {
        let fields = self.functions.get(u32_at(&self.functions, index * 8 + 4)?..)?;
        Some(Function { start: self.start(index)?, fields })
    }

    fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let offset = usize::try_from(address.checked_sub(self.text)?).ok()?;
        let (pairs, _) = self.functions.as_chunks::<8>();
        let after =
            pairs.get(..=self.count)?.partition_point(|pair| u32_at(pair, 0) <= Some(offset));
        self.function(after.checked_sub(1).filter(|&index| index < self.count)?)
    }

    /// The value at an address, in the table that `field` of the function points to: pairs of
    /// varints, a change of the value and how much code it holds for.
    fn value(&self, function: &Function, field: usize, address: u64) -> Option<usize> {
        let mut steps = self.steps.get(u32_at(function.fields, field).filter(|&at| at > 0)?..)?;
        let mut next = || prost::encoding::decode_varint(&mut steps).ok();
        let (mut value, mut end) = (-1i32, function.start);
        while end <= address {
            let change = next().filter(|&change| change != 0 || end == function.start)? as u32;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let quanta = next().filter(|&quanta| quanta > 0)?;
            end = end.checked_add(quanta.checked_mul(GO_QUANTUM.into())?)?;
        }
        value.try_into().ok()
    }

    fn frame(&self, function: &Function, name: usize, address: u64) -> Option<Frame> {
        let file = || {
            let index = u32_at(function.fields, 32)? + self.value(function, 20, address)?;
            text_at(&self.files, u32_at(&self.units, index * 4)?)
        };
        let file = file();
        let is_glue = file.is_some_and(|file| file.ends_with(CGO_GLUE));
        Some(Frame {
            kind: if is_glue { FrameKind::Wrapper } else { FrameKind::Program },
            function: String::from_utf8_lossy(text_at(&self.names, name)?).into(),
            file: file.map(|file| String::from_utf8_lossy(file).into()),
            line: self.value(function, 24, address).map(|line| line as u32),
            ..Frame::default()
        })
    }

    /// Where in the functions' data its inlined calls are listed, if it has any.
    fn inlining_tree(&self, function: &Function) -> Option<usize> {
        let function_bytes = self.layout.function_bytes;
        let tables = u32_at(function.fields, 28).filter(|&count| count > INLINING_INDEX)?;
        let data = usize::from(*function.fields.get(function_bytes - 1)?);
        u32_at(function.fields, function_bytes + (tables + INLINING_TREE) * 4)
            .filter(|&tree| data > INLINING_TREE && tree != u32::MAX as usize)
    }

    /// The function that is inlined at an address: its name, and an address of the call.
    fn inlined(&self, function: &Function, address: u64) -> Option<(usize, u64)> {
        let Layout { function_bytes, call_bytes, call_name, .. } = *self.layout;
        let tree = self.inlining_tree(function)?;
        let index = self.value(function, function_bytes + INLINING_INDEX * 4, address)?;
        let field = |offset| u32_at(&self.function_data, tree + index * call_bytes + offset);
        Some((field(call_name)?, function.start.checked_add(field(call_name + 4)? as u64)?))
    }
}

impl CodeTable for Table {
    fn functions(&self) -> Vec<(&[u8], Range<u64>)> {
        let named = |index| {
            let function = self.function(index)?;
            let name = text_at(&self.names, u32_at(function.fields, 4)?)?;
            Some((name, function.start..self.start(index + 1)?))
        };
        (0..self.count).filter_map(named).collect()
    }

    fn frames(&self, mut address: u64) -> Option<Vec<Frame>> {
        let (function, mut frames) = (self.function_at(address)?, Vec::new());
        while frames.len() < MAX_INLINED
            && let Some((name, call)) = self.inlined(&function, address)
        {
            frames.push(Frame { inlined: true, ..self.frame(&function, name, address)? });
            address = call;
        }
        frames.push(self.frame(&function, u32_at(function.fields, 4)?, address)?);
        Some(frames)
    }

    fn rule(&self, address: u64) -> Option<Rule> {
        let function = self.function_at(address)?;
        if function.fields.get(self.layout.function_bytes - 3)? & ENDS_STACK != 0 {
            return Some(Rule::Outermost);
        }
        go_frame(self.value(&function, 16, address)?.try_into().ok()?)
    }

    fn arguments(&self) -> [Register; 6] {
        GO_ARGUMENTS
    }
}
