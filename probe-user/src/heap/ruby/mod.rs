//! CRuby. Objects are slots in its own pages, and what does not fit there comes from malloc.

mod classes;
mod objects;
mod pages;
mod shapes;
mod symbols;
mod threads;

use std::{cell::RefCell, ops::Range, rc::Rc};

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use self::{
    classes::Classes,
    objects::{CLASS, Forms, ICLASS, IMEMO, MODULE, TYPE_MASK, type_at},
    pages::{Landmarks, Pages},
    shapes::Shapes,
    symbols::{Symbols, id_table},
};
use super::{
    allocator::Block,
    images::{Image, Images},
    language::{BlockAt, ClassId, Language, MAX_VARIABLES, Object, Roots, Variable, is_identifier},
    memory::Memory,
    regions::Ranges,
    support::LanguageHeap,
};
use crate::runtimes::ruby::{collections::objspace, heap::page_bytes, version};

/// Up to 3.2, young objects have their small buffers in one block, the transient heap.
const TRANSIENT_BYTES: Range<u64> = 32 << 20..41 << 20;
const TRANSIENT_ALIGNMENT: u64 = 32 << 10;

const MAX_POINTERS: usize = 1 << 18;
const MAX_CLASSES: usize = 1 << 16;
/// How much of the virtual machine's structure is searched for the list of shapes.
const VM_BYTES: u64 = 4096;
/// How far before `GC.count` the other counts of collections are looked for.
const PROFILE_WORDS: usize = 16;

/// The class of the interpreter's own objects, which Ruby code can't see.
const INTERNAL: ClassId = 0;

struct Ruby<'a> {
    image: &'a Image,
    classes: Classes<'a>,
    landmarks: Rc<RefCell<Landmarks>>,
    vm: u64,
    /// The table of global variables.
    globals: u64,
    /// The address of `GC.count`, and the compactions before the reading.
    count: u64,
    compactions: Option<u64>,
    /// `ObjectSpace` hides these too.
    metaclasses: FxHashSet<u64>,
    by_address: FxHashMap<u64, ClassId>,
    names: IndexSet<String>,
}

pub fn find<'a>(
    images: &'a Images,
    image: &'a Image,
    memory: &mut Memory,
    writable: &Ranges,
) -> Result<LanguageHeap<'a>> {
    let [major, minor] = version(&image.module.binary);
    read(images, image, memory, writable)
        .map_err(|misfit| anyhow!("this Ruby {major}.{minor} {misfit}"))
}

/// The error goes on from "this Ruby".
fn read<'a>(
    images: &'a Images,
    image: &'a Image,
    memory: &mut Memory,
    writable: &Ranges,
) -> Result<LanguageHeap<'a>> {
    let version = version(&image.module.binary);
    ensure!(([3, 1]..=[4, 0]).contains(&version), "is not one of 3.1 to 4.0");
    let layout =
        objspace(&image.module.binary).map_err(|why| anyhow!("has an unknown collector: {why}"))?;
    let vm = memory.word(image.bias.wrapping_add_signed(layout.path.hops[0]));
    let hop = |at: u64, &offset: &i64| memory.word(at.wrapping_add_signed(offset));
    let objspace = layout.path.hops.iter().fold(image.bias, hop);
    ensure!(objspace != 0, "is not running");
    let count = objspace.wrapping_add_signed(layout.count);

    let is_pointer = |_, word: u64| word.is_multiple_of(8) && writable.holds(word, 8);
    let variables = memory.find(&image.variables, MAX_POINTERS, is_pointer);
    let symbols = Symbols::find(images, Forms(version), memory, &variables)
        .context("does not show the names of its symbols")?;
    let is_globals = |&table: &u64| {
        let items = id_table(memory, table);
        items.iter().any(|&(number, _)| symbols.name(memory, number).as_deref() == Some("$stdout"))
    };
    let values = || variables.iter().map(|&(_, value)| value);
    let globals = values().find(is_globals).context("does not show its global variables")?;
    let shapes = match version {
        [3, 1] => None,
        _ => {
            // The virtual machine has the list, or a variable does, or what a variable points to.
            let vm = vm..vm.saturating_add(VM_BYTES);
            let in_vm = memory.find(std::slice::from_ref(&vm), MAX_POINTERS, is_pointer);
            let mut lists = Vec::from_iter(in_vm.into_iter().map(|(_, it)| it).chain(values()));
            lists.extend(values().map(|value| memory.word(value)));
            Some(Shapes::find(memory, &symbols, &lists).context("does not show its shapes")?)
        }
    };
    let classes = Classes::find(memory, image, symbols, shapes)?;

    let thread_class = image.symbol("rb_cThread").map_or(0, |it| memory.word(it.start));
    let pages = Pages { thread_class, page_bytes: page_bytes(version), landmarks: Rc::default() };
    let body = classes.object - classes.object % pages.page_bytes;
    pages.page(memory, writable, body).context("has pages of an unknown layout")?;
    let ruby = Ruby {
        image,
        classes,
        landmarks: pages.landmarks.clone(),
        vm,
        globals,
        count,
        compactions: compactions(memory, count),
        metaclasses: FxHashSet::default(),
        by_address: FxHashMap::default(),
        names: ["(internal)".into()].into(),
    };
    Ok((Box::new(pages), Box::new(ruby)))
}

/// Their count follows those of minor and major collections, which add up to `GC.count`.
fn compactions(memory: &mut Memory, count: u64) -> Option<u64> {
    let [before @ .., all] =
        memory.words::<{ PROFILE_WORDS + 1 }>(count.wrapping_sub(8 * PROFILE_WORDS as u64));
    let adds_up = |[minor, major, _]: &&[u64; 3]| minor.checked_add(*major) == Some(all);
    before
        .array_windows()
        .find(adds_up)
        .map(|&[.., compactions]| compactions)
        .filter(|&it| it <= all)
}

impl Ruby<'_> {
    fn class_of(&mut self, memory: &mut Memory, object: u64) -> ClassId {
        let [flags, class] = memory.words(object);
        match flags & TYPE_MASK {
            0 | IMEMO | ICLASS => return INTERNAL,
            CLASS if self.metaclasses.contains(&object) => return INTERNAL,
            CLASS => return self.id("Class"),
            MODULE => return self.id("Module"),
            _ => {}
        }
        if let Some(&id) = self.by_address.get(&class) {
            return id;
        }
        let id = self.classes.real(memory, class).map_or(INTERNAL, |real| {
            let name = self.classes.name(memory, real);
            self.id(name.as_deref().unwrap_or("(unnamed class)"))
        });
        if self.by_address.len() == MAX_POINTERS {
            self.by_address.clear();
        }
        self.by_address.insert(class, id);
        id
    }

    fn id(&mut self, name: &str) -> ClassId {
        let known = self.names.get_index_of(name);
        let name = if self.names.len() < MAX_CLASSES { name } else { "(other classes)" };
        known.unwrap_or_else(|| self.names.insert_full(name.into()).0) as ClassId
    }

    /// Constants come first, as the more lasting names.
    fn variables(&self, memory: &mut Memory) -> Vec<Variable> {
        let (mut constants, mut others) = (Vec::new(), Vec::new());
        for &class in &self.landmarks.borrow().classes {
            let has_room = constants.len() + others.len() < MAX_VARIABLES;
            let Some(owner) = self.classes.name(memory, class).filter(|_| has_room) else {
                continue;
            };
            let scope =
                if class == self.classes.object { String::new() } else { format!("{owner}::") };
            for (name, value) in self.classes.constants(memory, class) {
                constants.push((format!("{scope}{name}"), value));
            }
            for (name, value) in self.classes.variables(memory, class) {
                if name.starts_with('@') && is_identifier(name.trim_start_matches('@')) {
                    others.push((format!("{owner}.{name}"), value));
                }
            }
        }
        for (number, entry) in id_table(memory, self.globals) {
            // An entry points to a variable, which has its value after two counts.
            let variable = memory.word(entry);
            let value = memory.word(variable.wrapping_add(8));
            constants.extend(self.classes.symbols.name(memory, number).map(|name| (name, value)));
        }
        let is_object =
            |&(_, value): &(String, u64)| ![0, CLASS, MODULE].contains(&type_at(memory, value));
        let all = constants.into_iter().chain(others).filter(is_object);
        all.map(|(name, value)| Variable::new(name, value)).collect()
    }
}

impl Language for Ruby<'_> {
    fn is_traced(&self) -> bool {
        true
    }

    fn roots(&mut self, memory: &mut Memory, block_at: &BlockAt) -> Result<Roots> {
        let mut roots = Roots { globals: self.variables(memory), ..Roots::default() };
        let Landmarks { classes, threads, .. } = &*self.landmarks.borrow();
        roots.hubs.push(self.vm);
        let are_classes = classes.iter().map(|&it| memory.words(it));
        let metaclass = |[flags, class]: [u64; 2]| (flags & TYPE_MASK == CLASS).then_some(class);
        self.metaclasses = are_classes.filter_map(metaclass).collect();
        threads::add(memory, threads, block_at, &mut roots);
        if self.classes.symbols.forms.0 < [3, 3] {
            let is_transient = |_, word: u64| {
                word.is_multiple_of(TRANSIENT_ALIGNMENT)
                    && block_at(word).is_some_and(|it| TRANSIENT_BYTES.contains(&it.bytes))
            };
            roots.scratch =
                memory.find(&self.image.variables, 1, is_transient).pop().map(|(_, it)| it);
        }
        roots.runtime.ranges = self.image.variables.to_vec();
        Ok(roots)
    }

    fn object(&mut self, memory: &mut Memory, block: &Block) -> Option<Object> {
        let forms = self.classes.symbols.forms;
        if block.kind.is_slot() {
            let class = self.class_of(memory, block.start);
            Some(Object { class, ..forms.describe(memory, block, self.classes.shapes) })
        } else if self.landmarks.borrow().descriptions.contains(&block.contents().start) {
            // It points to its page's first slot, which may be dead.
            Some(Object { class: self.id("(page descriptions)"), ..Object::default() })
        } else {
            None
        }
    }

    fn class_name(&self, class: ClassId) -> &str {
        &self.names[class as usize]
    }

    fn doubts(&self, memory: &mut Memory) -> Vec<String> {
        let counts = self.compactions.zip(compactions(memory, self.count));
        let has_moved =
            self.landmarks.borrow().has_met_moved || counts.is_some_and(|(a, b)| a != b);
        Vec::from_iter(has_moved.then(|| {
            "Ruby compacted its heap during the reading. Objects that it moved may be missing, count \
             twice, or have the wrong holder; run it again."
                .into()
        }))
    }
}
