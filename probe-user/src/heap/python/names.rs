//! Python's variables: the globals of its modules, the attributes of their classes, and the locals
//! of the functions that are running.

use gcprobe_ebpf::Hops;
use rustc_hash::FxHashSet;

use super::{
    Python,
    classes::{DICT, Form, IS_ON_HEAP},
    objects::BODY,
};
use crate::{
    heap::{
        language::{MAX_VARIABLES, Roots, Variable, is_identifier},
        memory::Memory,
    },
    runtimes::python::layout::Version,
};

/// `sys.modules` is looked for this far into an interpreter's state.
const INTERPRETER_BYTES: u64 = 16 << 10;
const MAX_ENTRIES: usize = 1 << 16;
const MAX_NAME_LENGTH: u64 = 256;
const MAX_FRAMES: usize = 1 << 16;
const MAX_LOCALS: u64 = 256;

// The bits of a string's state, from its width on.
const WIDTH: u64 = 7;
const IS_COMPACT: u64 = 1 << 3;
const IS_ASCII: u64 = 1 << 4;

impl Python<'_> {
    /// The main interpreter's `sys.modules`. To find it shows that types, strings and dicts are read rightly.
    pub(super) fn find_modules(&mut self, memory: &mut Memory) -> Option<u64> {
        let interpreter = memory.word(self.runtime + u64::from(self.layout.main_interpreter()));
        (0..INTERPRETER_BYTES).step_by(8).find_map(|offset| {
            let dict = memory.word(interpreter.wrapping_add(offset));
            let items = self.items(memory, dict);
            let mut has = |wanted: &str| {
                let found = items.iter().find(|(name, _)| name == wanted);
                found.is_some_and(|&(_, it)| self.classes.is(memory, it, Form::Module))
            };
            (has("sys") && has("builtins")).then_some(dict)
        })
    }

    pub(super) fn globals(&mut self, memory: &mut Memory, roots: &mut Roots) {
        // A module goes to the end when its import is done, so one that defines an object comes
        // before those that import it. `__main__` is done last, but stays in its place.
        let mut modules = self.items(memory, self.modules);
        modules.sort_by_key(|(name, _)| name.ends_with("main__"));
        let mut scopes = Vec::new();
        for (name, module) in modules {
            if self.classes.is(memory, module, Form::Module) {
                scopes.push((name, module, memory.word(module + BODY)));
            }
        }
        let mut seen = FxHashSet::default();
        scopes.retain(|&(_, module, _)| seen.insert(module));
        roots.hubs.push(self.modules);
        let mut next = 0;
        while let Some((scope, owner, dict)) = scopes.get(next).cloned()
            && roots.globals.len() + scopes.len() < MAX_VARIABLES
        {
            next += 1;
            roots.hubs.extend([owner, dict]);
            for (name, value) in self.items(memory, dict) {
                let is_special = name.starts_with("__") && name.ends_with("__");
                if is_special || !is_identifier(&name) || self.images.around(value).is_some() {
                    continue;
                }
                let name = format!("{scope}.{name}");
                let is_class = self.classes.is(memory, value, Form::Type)
                    && self.classes.at(memory, value).is_some_and(|it| it.flags & IS_ON_HEAP != 0);
                if is_class && seen.insert(value) {
                    scopes.push((name, value, memory.word(value + DICT)));
                } else if !seen.contains(&value) {
                    roots.globals.push(Variable::new(name, value));
                }
            }
        }
    }

    pub(super) fn locals(&mut self, memory: &mut Memory) -> Vec<Variable> {
        let (frames, mut locals) = (self.layout.frames, Vec::new());
        let mut steps = 0..MAX_FRAMES;
        let mut thread = follow(memory, self.runtime, frames.first_thread);
        while thread != 0 && steps.next().is_some() {
            let mut frame = follow(memory, thread, frames.frame);
            while frame != 0 && locals.len() < MAX_VARIABLES && steps.next().is_some() {
                self.add_locals(memory, frame, &mut locals);
                frame = field(memory, frame, frames.caller);
            }
            thread = field(memory, thread, frames.next_thread);
        }
        locals
    }

    fn add_locals(
        &mut self,
        memory: &mut Memory,
        frame: u64,
        out: &mut Vec<Variable>,
    ) -> Option<()> {
        // Where a frame has its locals, and its code their names. From 3.14 on a reference may have a tag.
        let (values, names) = match self.layout.version {
            Version(3, 9) => (360, 72),
            Version(3, 10) => (352, 72),
            Version(3, 11..=13) => (72, self.layout.code.file.checked_sub(16)?),
            Version(3, 14..=15) => (80, self.layout.code.file.checked_sub(16)?),
            _ => return None,
        };
        let code = field(memory, frame, self.layout.frames.code) & !7;
        self.classes.is(memory, code, Form::Code).then_some(())?;
        let (function, names) =
            (field(memory, code, self.layout.code.name), field(memory, code, names));
        let function = self.string(memory, function)?;
        let tuple = self.classes.of(memory, names).filter(|it| it.form == Form::Tuple)?;
        for index in 0..memory.word(names + BODY).min(MAX_LOCALS) {
            let name = memory.word(names + tuple.basic_bytes + 8 * index);
            let value = memory.word(frame.wrapping_add(values + 8 * index));
            if let Some(name) = self.string(memory, name).filter(|_| value != 0) {
                out.push(Variable::new(format!("{name} (local of {function})"), value));
            }
        }
        Some(())
    }

    /// Those of a dict whose keys are strings.
    fn items(&mut self, memory: &mut Memory, dict: u64) -> Vec<(String, u64)> {
        let is_dict = self.classes.is(memory, dict, Form::Dict);
        let Some(entries) = self.entries(memory, dict).filter(|_| is_dict) else {
            return Vec::new();
        };
        let item = |entry: u64| {
            let [key, value] = memory.words(entry + entries.entry_bytes - 16);
            Some((self.string(memory, key).filter(|_| value != 0)?, value))
        };
        entries
            .range
            .clone()
            .step_by(entries.entry_bytes as usize)
            .take(MAX_ENTRIES)
            .filter_map(item)
            .collect()
    }

    fn state(&self, memory: &mut Memory, string: u64) -> u64 {
        field(memory, string, self.layout.objects.string_state) >> self.layout.objects.width_shift
    }

    pub(super) fn is_ascii(&self, memory: &mut Memory, string: u64) -> bool {
        self.state(memory, string) & IS_ASCII != 0
    }

    fn string(&mut self, memory: &mut Memory, string: u64) -> Option<String> {
        self.classes.is(memory, string, Form::Text).then_some(())?;
        let (layout, state) = (self.layout.objects, self.state(memory, string));
        let (width, length) = (state & WIDTH, memory.word(string + BODY));
        (width.is_power_of_two() && state & IS_COMPACT != 0 && length <= MAX_NAME_LENGTH)
            .then_some(())?;
        let contents =
            if state & IS_ASCII != 0 { layout.ascii_contents } else { layout.string_contents };
        let bytes = self.images.bytes(memory, string + u64::from(contents), length * width)?;
        let number = |bytes: &[u8]| bytes.iter().rfold(0, |high, &low| high << 8 | u32::from(low));
        bytes.chunks(width as usize).map(|it| char::from_u32(number(it))).collect()
    }
}

fn field(memory: &mut Memory, structure: u64, offset: u16) -> u64 {
    memory.word(structure.wrapping_add(offset.into()))
}

fn follow(memory: &mut Memory, start: u64, hops: Hops) -> u64 {
    hops.offsets.iter().take(hops.count.into()).fold(start, |at, &offset| field(memory, at, offset))
}
