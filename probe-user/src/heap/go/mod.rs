//! Go. Its structures are found by their shape, so it needs no symbols. Objects have no classes.

mod goroutines;
mod spans;
mod variables;

use anyhow::{Context, Result};

use self::{spans::Spans, variables::Section};
use super::{
    images::{Image, Images},
    language::{BlockAt, Language, Roots},
    memory::Memory,
    regions::Ranges,
    support::LanguageHeap,
};

const MAX_SLICES: usize = 1 << 18;

struct Go<'a> {
    image: &'a Image,
    sections: [Section; 2],
    slices: Vec<Slice>,
    /// The address of `allgs`.
    goroutines: u64,
}

/// Three words at an address that may be a slice, and not an empty one.
#[derive(Clone, Copy)]
struct Slice {
    address: u64,
    start: u64,
    length: u64,
    capacity: u64,
}

impl Slice {
    fn item(&self, memory: &mut Memory, index: u64) -> u64 {
        memory.word(self.start.wrapping_add(8 * index))
    }
}

fn slices(memory: &mut Memory, variables: &Ranges) -> Vec<Slice> {
    let (mut slices, mut last) = (Vec::new(), [0; 3]);
    for range in variables.iter() {
        memory.scan(range.clone(), |first, words| {
            for (address, &word) in (first.wrapping_sub(16)..).step_by(8).zip(words) {
                last = [last[1], last[2], word];
                let [start, length, capacity] = last;
                let is_slice =
                    start >> 32 != 0 && (1..=capacity).contains(&length) && capacity >> 32 == 0;
                if is_slice && slices.len() < MAX_SLICES {
                    slices.push(Slice { address, start, length, capacity });
                }
            }
        });
    }
    slices
}

pub fn find<'a>(
    _: &'a Images,
    image: &'a Image,
    memory: &mut Memory,
    writable: &Ranges,
) -> Result<LanguageHeap<'a>> {
    let slices = slices(memory, &image.variables);
    let spans = Spans::find(memory, &slices, writable)?;
    let sections = variables::find_sections(memory, image)
        .context("it does not say in a known way which of its variables are pointers")?;
    let goroutines = goroutines::find_list(memory, &slices)
        .context("its list of goroutines has an unknown layout")?;
    Ok((Box::new(spans), Box::new(Go { image, sections, slices, goroutines })))
}

impl Language for Go<'_> {
    fn is_traced(&self) -> bool {
        true
    }

    fn roots(&mut self, memory: &mut Memory, block_at: &BlockAt) -> Result<Roots> {
        let hubs = goroutines::processors(memory, &self.slices, block_at);
        let mut roots = Roots { hubs, are_all: true, ..Roots::default() };
        goroutines::add(memory, self.image, self.goroutines, &mut roots);
        memory.refresh();
        variables::add(memory, self.image, &self.sections, block_at, &mut roots);
        Ok(roots)
    }
}
