//! Finds a runtime's functions in one binary: by symbol, or else by what their code says and calls.

use std::collections::{BTreeMap, BTreeSet};

use super::{Clue, Hidden};
use crate::elf::{Binary, arch};

/// Functions without a symbol, by their start.
#[derive(Default)]
pub struct Recovered(pub BTreeMap<u64, &'static Hidden>);

impl Recovered {
    pub fn add(&mut self, binary: &Binary, hidden: &'static [Hidden]) {
        for hidden in hidden.iter().filter(|hidden| !binary.symbols.has(hidden.function)) {
            if self.0.values().any(|known| known.function == hidden.function) {
                continue;
            }
            let fits = hidden.clues.iter().map(|clue| self.fitting(binary, clue));
            let fits = fits.reduce(|all, next| &all & &next).unwrap_or_default();
            // A function that has a name of its own is another one, with this one inlined.
            if let (1, Some(&start)) = (fits.len(), fits.first())
                && (binary.symbols.covering(start).is_none()
                    || matches!(hidden.clues, [Clue::Found(..)]))
            {
                self.0.entry(start).or_insert(hidden);
            }
        }
    }

    /// Every definition of a function. An IFUNC gives each implementation that it chooses from.
    pub fn starts(&self, binary: &Binary, function: &str) -> BTreeSet<u64> {
        let mut starts = BTreeSet::new();
        for symbol in binary.symbols.matching(function).filter(|symbol| symbol.is_code) {
            if symbol.is_resolver {
                let code =
                    binary.body(symbol.addresses.start).into_iter().flat_map(|b| b.instructions);
                let choices = code.filter_map(|instruction| instruction.data_address());
                starts.extend(choices.filter(|&choice| binary.body(choice).is_some()));
            } else if !symbol.name.contains(".cold") {
                starts.insert(symbol.addresses.start);
            }
        }
        let recovered =
            self.0.iter().filter(|(_, hidden)| crate::elf::matches(function, hidden.function));
        starts.extend(recovered.map(|(&start, _)| start));
        starts
    }

    fn fitting(&self, binary: &Binary, clue: &Clue) -> BTreeSet<u64> {
        match *clue {
            Clue::Says(texts) => (texts.iter().flat_map(|text| binary.find_text(text)).take(8))
                .flat_map(|string| binary.users_of(&string))
                .collect(),
            Clue::Calls(callee, times) => (self.starts(binary, callee).into_iter())
                .flat_map(|callee| binary.callers_of(callee, times))
                .collect(),
            Clue::Holds(note) => (binary.usdt.iter().filter(|usdt| usdt.name == note))
                .filter_map(|usdt| binary.function_of_note(usdt))
                .collect(),
            Clue::Shaped { constant, pointer, fields } => {
                let fits = |start: &u64| {
                    let code =
                        binary.body(*start).map(|body| body.instructions).unwrap_or_default();
                    let reads =
                        |&field| code.iter().take(24).any(|it| it.uses_field((pointer, field)));
                    fields.iter().all(reads) && binary.callers_of(*start, 1).len() >= 4
                };
                binary.users_of(&(constant..constant + 1)).into_iter().filter(fits).collect()
            }
            Clue::Found(search, _) => search(binary),
            Clue::GivenDefault { argument, constant } => {
                let uses = |&start: &u64| {
                    let mut code = binary.body(start).into_iter().flat_map(|it| it.instructions);
                    code.any(|instruction| instruction.data_address() == Some(constant))
                };
                let jump = arch::jump_with_fourth_argument(argument);
                let callers = binary.find_bytes(&jump).filter_map(|at| binary.function(at));
                callers.filter_map(|caller| binary.forwards_to(caller.start)).filter(uses).collect()
            }
            Clue::CalledBy(caller, times) => {
                let mut calls = BTreeMap::<u64, usize>::new();
                for body in self.starts(binary, caller).into_iter().filter_map(|at| binary.body(at))
                {
                    binary.callees(&body).for_each(|callee| *calls.entry(callee).or_default() += 1);
                }
                calls.retain(|&callee, _| binary.symbols.covering(callee).is_none());
                calls.into_iter().filter(|&(_, count)| count >= times).map(|(at, _)| at).collect()
            }
        }
    }

    /// In words, for `gcprobe probes`.
    pub fn method(&self, start: u64) -> String {
        let Some(hidden) = self.0.get(&start) else { return "symbol".into() };
        let clues = hidden.clues.iter().map(|clue| match clue {
            Clue::Says(texts) => format!("uses \"{}\"", texts[0]),
            Clue::Calls(callee, _) => format!("calls {callee}"),
            Clue::Found(_, words) => (*words).into(),
            Clue::Holds(note) => format!("has the note {note}"),
            Clue::Shaped { constant, .. } => format!("has its shape and uses {constant:#x}"),
            Clue::GivenDefault { argument, .. } => format!("another jumps to with {argument}"),
            Clue::CalledBy(caller, _) => format!("is called by {caller}"),
        });
        format!("no symbol; the only function that {}", clues.collect::<Vec<_>>().join(" and "))
    }
}
