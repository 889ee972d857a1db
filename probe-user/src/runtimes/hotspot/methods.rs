//! Methods and classes, by the addresses of their metadata.

use std::ops::Range;

use super::{
    layout::{Layout, SourceName},
    memory::{self, Copied},
    names::{self, Shown},
    stream::Stream,
};
use crate::{
    profile::{Frame, Name},
    target::Process,
};

const HAS_LINE_NUMBERS: u64 = 1;
const MAX_NAME_BYTES: u64 = 1024;

pub struct Method {
    /// `None` for plumbing that is left out of stacks.
    pub shown: Option<Shown>,
    pub bytecode: Range<u64>,
    lines: Vec<(u32, u32)>,
}

impl Method {
    pub fn read(process: &Process, layout: &Layout, address: u64) -> Option<Self> {
        let constant = memory::word(process, address, layout.method_constant)?;
        let head = Copied::read(process, constant, layout.constant_bytes)?;
        let pool_address = head.word(layout.constant_pool)?;
        let pool = Copied::read(process, pool_address, layout.pool_bytes)?;
        let text = |index: u64| {
            let entry = memory::word(process, pool_address, layout.pool_bytes + 8 * index)?;
            symbol(process, layout, entry)
        };
        let holder = pool.word(layout.pool_class)?;
        let class = class_name(process, layout, holder)?;
        let name = text(head.short(layout.constant_name)?)?;
        let source = match layout.source_name {
            SourceName::InPool(offset) => pool.short(offset),
            SourceName::InClass(offset) => memory::short(process, holder, offset),
        };
        let source = source.filter(|&index| index != 0).and_then(text);

        let start = constant + layout.constant_bytes;
        let bytecode = start..start + head.short(layout.constant_code_bytes)?;
        let rest_bytes =
            (constant + 8 * head.size(layout.constant_words)?).checked_sub(bytecode.end)?;
        let lines = match head.short(layout.constant_flags)? & HAS_LINE_NUMBERS {
            0 => Vec::new(),
            _ => Stream::new(&Copied::read(process, bytecode.end, rest_bytes)?.0, layout.version)
                .lines(),
        };
        Some(Self { shown: names::of_method(&class, &name, source.as_deref()), bytecode, lines })
    }

    /// `index` is into its bytecode.
    pub fn line(&self, index: u32) -> Option<u32> {
        let before = self.lines.iter().filter(|&&(start, _)| start <= index);
        before.max_by_key(|(start, _)| start).map(|&(_, line)| line)
    }

    pub fn frame(&self, line: Option<u32>, inlined: bool) -> Option<Frame> {
        let frame = self.shown.as_ref()?.frame.clone();
        Some(Frame { line: line.filter(|_| frame.file.is_some()), inlined, ..frame })
    }
}

pub fn type_name(process: &Process, layout: &Layout, class: u64) -> Option<Name> {
    Some(names::of_type(&class_name(process, layout, class)?).into())
}

fn class_name(process: &Process, layout: &Layout, class: u64) -> Option<String> {
    symbol(process, layout, memory::word(process, class, layout.class_name)?)
}

/// No name has a zero byte, which tells most freed memory from a name.
fn symbol(process: &Process, layout: &Layout, address: u64) -> Option<String> {
    let length = memory::short(process, address, layout.symbol_length)?.min(MAX_NAME_BYTES);
    let Copied(text) = Copied::read(process, address + layout.symbol_text, length)?;
    (length > 0 && !text.contains(&0)).then(|| String::from_utf8_lossy(&text).into_owned())
}
