//! The variables that a program keeps its objects in.
//!
//! Nothing exported leads to V8's own roots, so memory is searched for contexts and global
//! objects. A scope that has a single context, as a module has, holds by its variables' names.

use std::{ops::Range, slice};

use rustc_hash::FxHashMap;

use super::objects::{Objects, WORD, strong};
use crate::{heap::memory::PAGE, runtimes::node::small_integer, show};

const MAX_SCOPES: usize = 1 << 18;
const MAX_ROOTS: usize = 1 << 18;
/// After a `PropertyCell`'s map come its name, a number and its value.
const CELL_NAME: u64 = WORD;
const CELL_VALUE: u64 = 3 * WORD;

pub struct Root {
    /// Where the reference is.
    pub slot: u64,
    name: u64,
    /// The context that has it, unless it is a global property.
    pub context: Option<u64>,
}

#[derive(Default)]
pub struct Roots {
    pub all: Vec<Root>,
    /// For each context with roots, the name of its script, where one of its closures tells.
    scripts: FxHashMap<u64, u64>,
}

impl Roots {
    pub fn find(objects: &mut Objects, anonymous: &[Range<u64>]) -> Self {
        let (layout, mut roots) = (objects.layout, Self::default());
        // `None` where a scope has several.
        let mut contexts = FxHashMap::<u64, Option<u64>>::default();
        let mut cells = Vec::new();
        each_object(objects, anonymous, |objects, address, instance_type| {
            if layout.contexts.contains(&instance_type) && contexts.len() < MAX_SCOPES {
                if let Some(scope) = scope_of(objects, address) {
                    contexts.entry(scope).and_modify(|it| *it = None).or_insert(Some(address));
                }
            } else if instance_type == layout.global_object && cells.len() < MAX_ROOTS {
                cells.extend(cells_of(objects, address).unwrap_or_default());
            } else if layout.frames.types.functions.contains(&instance_type)
                && roots.scripts.len() < MAX_SCOPES
                && let Some(context) = objects.field(address, layout.closure_context)
                && !roots.scripts.contains_key(&context)
                && let Some(scope) = scope_of(objects, context)
                && contexts.get(&scope) != Some(&None)
            {
                roots.scripts.extend(script_of(objects, address).map(|name| (context, name)));
            }
        });
        let mut single = Vec::from_iter(contexts.into_iter().filter_map(|(k, v)| Some((v?, k))));
        single.sort_unstable();
        for (context, scope) in single {
            if roots.all.len() < MAX_ROOTS {
                roots.add_variables(objects, context, scope);
            }
        }
        roots.all.extend(cells.into_iter().filter_map(|cell| {
            Some(Root {
                slot: cell + CELL_VALUE,
                name: objects.field(cell, CELL_NAME)?,
                context: None,
            })
        }));
        // What a variable of the program shares with one of Node's goes to the first.
        let scripts = &roots.scripts;
        roots.all.sort_by_cached_key(|root| {
            let script = root.context.and_then(|context| objects.text(*scripts.get(&context)?));
            script.is_none_or(|name| name.starts_with("node:") || name.contains("/node_modules/"))
        });
        roots
    }

    fn add_variables(&mut self, objects: &mut Objects, context: u64, scope: u64) -> Option<()> {
        let (layout, frames) = (objects.layout, &objects.layout.frames);
        let (count, length) = (objects.variable_count(scope)?, objects.length(context)?);
        let slot = |index: u64| context + frames.array_data + index * WORD;
        // They are the last, but for a function expression's own name.
        let last = objects.field(slot(length.checked_sub(1)?), 0);
        let last_scope = last
            .filter(|&it| {
                objects.type_of(it).is_some_and(|it| frames.types.functions.contains(&it))
            })
            .and_then(|closure| objects.field(closure, frames.shared))
            .and_then(|shared| objects.field(shared, frames.name_or_scope));
        let spare = length.checked_sub(count + layout.context_variables).filter(|&it| it <= 2)?;
        let first =
            layout.context_variables + spare.saturating_sub((last_scope == Some(scope)).into());
        let root = |(name, index)| Root { slot: slot(first + index), name, context: Some(context) };
        self.all.extend(objects.variable_names(scope, count).into_iter().map(root));
        Some(())
    }

    /// `sessions (server.js)`, `globalThis.cache`
    pub fn name(&self, objects: &mut Objects, index: usize) -> String {
        let root = &self.all[index];
        let Some(name) = objects.text(root.name) else { return "(unnamed variables)".into() };
        let Some(context) = root.context else { return format!("globalThis.{name}") };
        match self.scripts.get(&context).and_then(|&script| objects.text(script)) {
            Some(script) if script.starts_with("node:") => format!("{name} ({script})"),
            Some(script) => format!("{name} ({})", show::file_name(&script)),
            None => name,
        }
    }
}

fn cells_of(objects: &mut Objects, global: u64) -> Option<Vec<u64>> {
    let layout = objects.layout;
    let table = objects.field(global, layout.properties)?;
    let indices = 0..objects.length(table)?.min(MAX_ROOTS as u64);
    let cell = |index| {
        let cell = objects.field(table, layout.frames.array_data + index * WORD)?;
        (objects.type_of(cell)? == layout.property_cell).then_some(cell)
    };
    Some(indices.filter_map(cell).collect())
}

fn scope_of(objects: &mut Objects, context: u64) -> Option<u64> {
    let layout = objects.layout;
    let scope = objects.field(context, layout.frames.array_data + WORD * layout.context_scope)?;
    (objects.type_of(scope)? == layout.frames.types.scope).then_some(scope)
}

fn script_of(objects: &mut Objects, closure: u64) -> Option<u64> {
    let frames = &objects.layout.frames;
    let shared = objects.field(closure, frames.shared)?;
    let script = objects.field(shared, frames.script)?;
    (objects.type_of(script)? == frames.types.script).then_some(())?;
    objects.field(script, frames.script_name)
}

/// Visits what may be a context, a global object or a closure, with its instance type.
///
/// To follow every word in search of a map would take a read for each. So the few maps of these
/// types are found first, by the word that has the type.
fn each_object(
    objects: &mut Objects,
    anonymous: &[Range<u64>],
    mut visit: impl FnMut(&mut Objects, u64, u16),
) {
    const MAX_MAPS: usize = 1 << 16;
    let (layout, frames) = (objects.layout, &objects.layout.frames);
    let is_wanted = |it: u16| {
        layout.contexts.contains(&it)
            || it == layout.global_object
            || frames.types.functions.contains(&it)
    };
    let mut maps = FxHashMap::default();
    let (type_word, type_shift) = (frames.instance_type & !7, frames.instance_type % 8 * 8);
    objects.memory.announce("looking for maps");
    for_each_word(
        objects,
        anonymous,
        |word| small_integer(word).is_none() && is_wanted((word >> type_shift) as u16),
        |objects, address, word| {
            let map = address - type_word;
            if maps.len() < MAX_MAPS && objects.type_of(map) == Some(layout.map) {
                maps.insert(map + 1, (word >> type_shift) as u16);
            }
        },
    );
    objects.memory.announce("looking for variables");
    let is_map = |word| strong(word).is_some() && maps.contains_key(&word);
    for_each_word(objects, anonymous, is_map, |objects, address, word| {
        visit(objects, address, maps[&word])
    });
}

fn for_each_word(
    objects: &mut Objects,
    ranges: &[Range<u64>],
    test: impl Fn(u64) -> bool,
    mut visit: impl FnMut(&mut Objects, u64, u64),
) {
    for range in ranges {
        let mut at = range.start;
        while let Some(page) = objects.memory.next_resident(at..range.end) {
            at = page + PAGE;
            let page = page..at;
            let found = objects.memory.find(slice::from_ref(&page), usize::MAX, |_, it| test(it));
            for (address, word) in found {
                visit(objects, address, word);
            }
        }
    }
}
