//! A Ruby class or module: its name, its constants and its variables. Their places change with each
//! version, so they are looked for in classes whose contents are known.

use anyhow::{Context, Result};

use super::{
    objects::{CLASS, ICLASS, IMEMO, table, type_at, user_bits},
    shapes::Shapes,
    symbols::{Symbols, id_table},
};
use crate::heap::{images::Image, memory::Memory};

const MAX_CLASS_BYTES: u64 = 256;
const MAX_VARIABLES: usize = 4096;
const MAX_ANCESTORS: usize = 256;
/// Before 3.3 the name is one of the variables.
const NAME: &str = "__classpath__";
/// In 3.1 most of a class is in a block that it points to.
const EXTENSION: u64 = 24;
/// From 3.2 to 3.4.
const VALUES: u64 = 32;

pub struct Classes<'a> {
    pub symbols: Symbols<'a>,
    pub shapes: Option<Shapes>,
    pub object: u64,
    /// Offsets.
    constants: u64,
    parent: u64,
    name: Option<u64>,
}

impl<'a> Classes<'a> {
    pub fn find(
        memory: &mut Memory,
        image: &Image,
        symbols: Symbols<'a>,
        shapes: Option<Shapes>,
    ) -> Result<Self> {
        let [object, string, integer, numeric] =
            ["rb_cObject", "rb_cString", "rb_cInteger", "rb_cNumeric"]
                .map(|name| image.symbol(name).map_or(0, |variable| memory.word(variable.start)));
        let offsets = || (16..MAX_CLASS_BYTES).step_by(8);
        let parent = offsets()
            .find(|&offset| {
                type_at(memory, integer) == CLASS && memory.word(integer + offset) == numeric
            })
            .context("does not show Integer's superclass")?;
        let mut classes = Self { symbols, shapes, object, constants: 0, parent, name: None };

        let has_string = |&offset: &u64| {
            classes.constants = offset;
            classes.constants(memory, object).contains(&("String".into(), string))
        };
        offsets().find(has_string).context("does not show the constants of Object")?;

        let has_names = |&offset: &Option<u64>| {
            classes.name = offset;
            [(object, "Object"), (string, "String")]
                .iter()
                .all(|&(class, name)| classes.name(memory, class).as_deref() == Some(name))
        };
        [None]
            .into_iter()
            .chain(offsets().map(Some))
            .find(has_names)
            .context("does not show the names of classes")?;
        Ok(classes)
    }

    pub fn name(&self, memory: &mut Memory, class: u64) -> Option<String> {
        let string = match self.name {
            Some(offset) => memory.word(class.wrapping_add(offset)),
            None => self.variables(memory, class).into_iter().find(|(name, _)| name == NAME)?.1,
        };
        // A class inside one without a name has that one's address in its own.
        let name = self.symbols.forms.string(self.symbols.images, memory, string)?;
        (!name.starts_with('#')).then_some(name)
    }

    /// What `Object#class` gives: it passes over singleton classes, and what `extend` has added.
    pub fn real(&self, memory: &mut Memory, mut class: u64) -> Option<u64> {
        let singleton_bit = u32::from(self.symbols.forms.0 >= [3, 4]);
        for _ in 0..MAX_ANCESTORS {
            match type_at(memory, class) {
                CLASS if user_bits(memory.word(class), singleton_bit, 1) == 0 => {
                    return Some(class);
                }
                CLASS | ICLASS => class = memory.word(class + self.parent),
                _ => break,
            }
        }
        None
    }

    fn field(&self, memory: &mut Memory, class: u64, offset: u64) -> u64 {
        let is_apart = self.symbols.forms.0 < [3, 2];
        let start = if is_apart { memory.word(class.wrapping_add(EXTENSION)) } else { class };
        memory.word(start.wrapping_add(offset))
    }

    pub fn constants(&self, memory: &mut Memory, class: u64) -> Vec<(String, u64)> {
        let table = self.field(memory, class, self.constants);
        let constant = |(number, entry): (u64, u64), memory: &mut Memory| {
            Some((self.symbols.name(memory, number)?, memory.word(entry.wrapping_add(8))))
        };
        id_table(memory, table).into_iter().filter_map(|it| constant(it, memory)).collect()
    }

    /// Its class variables, and its own instance variables.
    pub fn variables(&self, memory: &mut Memory, class: u64) -> Vec<(String, u64)> {
        let forms = self.symbols.forms;
        let (flags, values) = match forms.0 {
            [3, 1] => (0, self.field(memory, class, 8)),
            [3, _] => (memory.word(class), self.field(memory, class, VALUES)),
            // They are an object of their own, which comes before the tables of methods and constants.
            _ => match self.field(memory, class, self.constants - 16) {
                fields if type_at(memory, fields) == IMEMO => {
                    let [flags, _, outside] = memory.words(fields);
                    (flags, if forms.has_fields_outside(flags) { outside } else { fields + 16 })
                }
                _ => return Vec::new(),
            },
        };
        let mut variables = self.shapes.map_or(Vec::new(), |it| it.variables(memory, flags));
        variables.iter_mut().for_each(|(_, it)| *it = memory.word(values.wrapping_add(8 * *it)));
        // They are in a table before there were shapes, and in a class that has had too many of those.
        if variables.is_empty()
            && let Some((.., entries)) = table(memory, values)
        {
            let entries = entries.step_by(24).take(MAX_VARIABLES).map(|it| memory.words::<3>(it));
            variables
                .extend(entries.filter(|&[hash, ..]| hash != u64::MAX).map(|[_, id, it]| (id, it)));
        }
        let named = |(id, value)| Some((self.symbols.name_of_id(memory, id)?, value));
        variables.into_iter().filter_map(named).collect()
    }
}
