//! The names in a `ScopeInfo`: of the variables that closures capture, and of its function.

use super::objects::{Objects, WORD};

/// With this many variables, a scope has a hash table of their names rather than a list.
const LISTED_NAMES: u64 = 75;
const MAX_VARIABLES: u64 = 1 << 16;

impl Objects<'_> {
    pub fn variable_count(&mut self, scope: u64) -> Option<u64> {
        let count = self.number(scope, WORD + WORD * self.layout.frames.scope_local_count);
        count.filter(|&count| count <= MAX_VARIABLES)
    }

    /// From V8 13 on, a module's scope has a number before them.
    fn first_name(&mut self, scope: u64) -> u64 {
        let offset = WORD + WORD * self.layout.frames.scope_variables;
        offset + if self.field(scope, offset).is_none() { WORD } else { 0 }
    }

    /// Each string, with its variable's place among the scope's.
    pub fn variable_names(&mut self, scope: u64, count: u64) -> Vec<(u64, u64)> {
        let first = self.first_name(scope);
        if count < LISTED_NAMES {
            let name = |index| Some((self.field(scope, first + index * WORD)?, index));
            return (0..count).filter_map(name).collect();
        }
        let Some(table) = self.field(scope, first) else { return Vec::new() };
        let words = self.length(table).unwrap_or(0).min(16 * count);
        let entry = |word| {
            let offset = self.layout.frames.array_data + word * WORD;
            let index = self.number(table, offset + WORD).filter(|&index| index < count)?;
            Some((self.field(table, offset)?, index))
        };
        (0..words).filter_map(entry).collect()
    }

    /// It follows the names of the variables and a number for each.
    pub fn function_name(&mut self, scope: u64) -> Option<u64> {
        let count = self.variable_count(scope)?;
        let index = self.layout.frames.scope_variables
            + count
            + if count < LISTED_NAMES { count } else { 1 };
        self.field(scope, WORD + WORD * index)
    }
}
