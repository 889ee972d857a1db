//! The table by which Go prints its own tracebacks ("pclntab"), as laid out since Go 1.18.

use std::ops::Range;

use gcprobe_ebpf::Register;

use crate::{
    elf::{Binary, Rule, Slot},
    profile::Frame,
    runtimes::CodeTable,
};

/// Deeper inlining than this is a damaged file.
const MAX_INLINED: usize = 64;
/// A function's inlining tree is read from at most this far into the functions' data.
const MAX_FUNCTION_DATA_BYTES: u64 = 64 << 20;
/// `TOPFRAME`, and `SPWRITE` for a function that switches stacks: no caller can be found.
const ENDS_STACK: u8 = 0b11;
/// In a function's lists of tables and of data.
const INLINING_INDEX: usize = 2;
const INLINING_TREE: usize = 3;

/// Where the fields are that moved between versions.
struct Layout {
    /// The magic, then the sizes of the smallest instruction and of a pointer.
    header: [u8; 8],
    /// In `moduledata`.
    function_data: usize,
    /// Of `_func`, which ends in its flags, a spare byte and the number of its data.
    function_bytes: usize,
    /// Of `inlinedCall`. The name is followed by the address of the call.
    call_bytes: usize,
    call_name: usize,
}

const LAYOUTS: [Layout; 2] = [
    // From 1.20 on.
    Layout {
        header: [0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8],
        function_data: 320,
        function_bytes: 44,
        call_bytes: 16,
        call_name: 4,
    },
    Layout {
        header: [0xf0, 0xff, 0xff, 0xff, 0, 0, 1, 8],
        function_data: 304,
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
    pub fn find(binary: &Binary) -> Option<Self> {
        LAYOUTS.iter().find_map(|layout| {
            let headers = binary.find_bytes(&layout.header);
            headers.take(4).find_map(|header| Self::read(binary, layout, header))
        })
    }

    fn read(binary: &Binary, layout: &'static Layout, header: u64) -> Option<Self> {
        let from = |start: u64, length| binary.bytes(start..start.checked_add(length)?);
        let fields = from(header, 40)?;
        // `moduledata` begins with the addresses of the header and of the names.
        let start = [header, header.checked_add(u64_at(&fields, 32)?)?].map(u64::to_le_bytes);
        let module = from(binary.find_bytes(start.as_flattened()).next()?, 328)?;
        let slice = |offset| from(u64_at(&module, offset)?, u64_at(&module, offset + 8)?);
        let data = u64_at(&module, layout.function_data)?;
        let table = Self {
            layout,
            text: u64_at(&module, 176).filter(|&text| binary.code_offset(text).is_some())?,
            names: slice(8)?,
            // Linkers differ on the unit of its length, but the files follow it.
            units: binary.bytes(u64_at(&module, 32)?..u64_at(&module, 56)?)?,
            files: slice(56)?,
            steps: slice(80)?,
            functions: slice(104)?,
            count: u32_at(&fields, 8)?,
            function_data: binary.bytes_from(data, MAX_FUNCTION_DATA_BYTES)?,
        };
        // Starts become probes, so they must agree with the module's own bounds on its code.
        let bounds = (table.start(0)?, table.start(table.count)?);
        (bounds == (u64_at(&module, 160)?, u64_at(&module, 168)?)).then_some(table)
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
    /// varints, a change of the value and how many bytes of code it holds for.
    fn value(&self, function: &Function, field: usize, address: u64) -> Option<usize> {
        let mut steps = self.steps.get(u32_at(function.fields, field).filter(|&at| at > 0)?..)?;
        let mut next = || prost::encoding::decode_varint(&mut steps).ok();
        let (mut value, mut end) = (-1i32, function.start);
        while end <= address {
            let change = next().filter(|&change| change != 0 || end == function.start)? as u32;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(next().filter(|&bytes| bytes > 0)?)?;
        }
        value.try_into().ok()
    }

    fn frame(&self, function: &Function, name: usize, address: u64) -> Option<Frame> {
        let file = || {
            let index = u32_at(function.fields, 32)? + self.value(function, 20, address)?;
            text_at(&self.files, u32_at(&self.units, index * 4)?)
        };
        Some(Frame {
            function: String::from_utf8_lossy(text_at(&self.names, name)?).into(),
            file: file().map(|file| String::from_utf8_lossy(file).into()),
            line: self.value(function, 24, address).map(|line| line as u32),
            ..Frame::default()
        })
    }

    /// The function that is inlined at an address: its name, and an address of the call.
    fn inlined(&self, function: &Function, address: u64) -> Option<(usize, u64)> {
        let Layout { function_bytes, call_bytes, call_name, .. } = *self.layout;
        let tables = u32_at(function.fields, 28).filter(|&count| count > INLINING_INDEX)?;
        function
            .fields
            .get(function_bytes - 1)
            .filter(|&&count| usize::from(count) > INLINING_TREE)?;
        let index = self.value(function, function_bytes + INLINING_INDEX * 4, address)?;
        let tree = u32_at(function.fields, function_bytes + (tables + INLINING_TREE) * 4)?;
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
        let frame_bytes = i32::try_from(self.value(&function, 16, address)? + 8).ok()?;
        Some(Rule::by_stack_pointer(frame_bytes, [Slot::Unchanged; 2]))
    }

    fn arguments(&self) -> [Register; 6] {
        [Register::RAX, Register::RBX, Register::RCX, Register::RDI, Register::RSI, Register::R8]
    }
}
