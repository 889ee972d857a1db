//! One look at the heap, and a second if the process ran meanwhile.
//!
//! A running process hides pointers from one look: it puts a new block, which the walk has not seen, at
//! the head of a list, or moves a pointer from memory that is still to be read to memory that has been.
//! So a block is unreachable only if a second walk finds it in use, its contents are unchanged, and
//! nothing points to it then: no root, no held block, and no block that is new or has changed.

use std::{mem::take as take_all, ops::Range};

use anyhow::{Context, Result};

use super::{
    blocks::{Blocks, Builder},
    garbage::{self, Garbage},
    mark::Mark,
    marker::{FIRST, Marker, NEWER, Source},
    roots::{Rank, Root, roots},
    suspects::{Suspects, fingerprint},
    threads::Thread,
    types::Types,
};
use crate::heap::{
    allocator::{Allocator, Found, Survey},
    census::{HolderTotal, TypeTotal},
    images::Images,
    language::{Language, Roots, Variable},
    memory::Memory,
    regions::Ranges,
};

/// What is known of a process besides its memory, as of each call.
pub trait Subject {
    /// The private and writable ones, in order.
    fn mappings(&self) -> Result<Vec<Range<u64>>>;
    fn threads(&self) -> Vec<Thread>;
    fn epoll_data(&self) -> Vec<u64>;
    /// Since the reading began.
    fn has_run(&self) -> bool;
}

pub struct Reader<'a> {
    pub subject: &'a dyn Subject,
    pub images: &'a Images,
    pub allocators: &'a [Box<dyn Allocator>],
}

/// The heap as the first walk found it.
pub struct Reading {
    /// For each allocator.
    pub surveys: Vec<Survey>,
    pub types: Vec<TypeTotal>,
    pub holders: Vec<HolderTotal>,
    pub has_run: bool,
    pub garbage: Garbage,
    pub doubts: Vec<String>,
}

struct Walk {
    mappings: Vec<Range<u64>>,
    surveys: Vec<Survey>,
}

impl<'a> Reader<'a> {
    pub fn read(
        &self,
        memory: &mut Memory,
        mut language: Option<Box<dyn Language + 'a>>,
    ) -> Result<Reading> {
        memory.announce("finding blocks");
        let early = language.as_mut().map(|it| it.early_globals(memory)).unwrap_or_default();
        let mut builder = Builder::default();
        let mut walk = self.walk(memory, &mut |_, block| builder.add(block))?;
        let mut blocks = builder.finish();
        self.take_cached(memory, &mut walk, |address| take(&mut blocks, address));

        memory.announce("finding holders");
        memory.refresh();
        let block_at = |address| Some(blocks.around(address)?.1);
        let named = language.as_mut().map(|it| it.roots(memory, &block_at));
        let mut named = named.transpose()?.unwrap_or_default();
        named.add_earlier(&early);
        if let Some(address) = named.scratch
            && let Some(bytes) = take(&mut blocks, address)
            && let Some(survey) =
                walk.surveys.iter_mut().find(|it| it.own.iter().any(|own| own.contains(&address)))
        {
            survey.used_bytes = survey.used_bytes.saturating_sub(bytes);
            survey.free_bytes += bytes;
        }
        let mut marker = Marker::new(blocks, Types::new(self.images, language));
        let roots = self.roots(&walk, &named, &mut marker);
        memory.refresh();
        marker.set_hubs(&take_all(&mut named.hubs));
        marker.allow_links(memory, walk.surveys.iter().map(|it| it.used_bytes).sum());
        marker.mark_from_names(memory, take_all(&mut named.globals), take_all(&mut named.locals));
        marker.mark_from(memory, &roots);
        marker.forget_links();

        let (has_run, garbage);
        if marker.types.is_traced {
            has_run = self.subject.has_run();
            if has_run {
                self.follow_newer(memory, &mut marker, &named, None)?;
            }
            garbage = garbage::of_traced_heap(memory, &mut marker, has_run);
        } else {
            let suspects = Suspects::among(memory, &mut marker.blocks[FIRST], &mut marker.types);
            has_run = self.subject.has_run();
            if has_run {
                self.look_again(memory, &mut marker, &named, &suspects)?;
            }
            garbage = garbage::in_cycles(memory, &mut marker);
        }
        let Marker { blocks, paths, mut types, .. } = marker;
        for (mark, block) in blocks[FIRST].iter() {
            let is_in_cycle = matches!(mark, Mark::Held(it) if !types.is_traced && paths.rank(it) == Rank::Garbage);
            if is_in_cycle || matches!(mark, Mark::Suspect { .. }) {
                let type_id = types.of(memory, &block);
                types.count_unreachable(type_id, &block, is_in_cycle);
            }
        }
        let counted = if types.is_traced { &blocks[..] } else { &blocks[..=FIRST] };
        let mut holders = paths.totals(counted, &types);
        holders.retain(|holder| holder.name != Rank::Garbage.name());
        memory.refresh();
        let doubts = types.language.iter().flat_map(|it| it.doubts(memory)).collect();
        Ok(Reading {
            surveys: walk.surveys,
            types: types.totals(),
            holders,
            has_run,
            garbage,
            doubts,
        })
    }

    fn walk(&self, memory: &mut Memory, found: &mut Found) -> Result<Walk> {
        // What is mapped from now on may be a heap's, even if its allocator has been walked.
        let (mappings, mut surveys) = (self.subject.mappings()?, Vec::new());
        for allocator in self.allocators {
            let writable = Ranges::from_iter(self.subject.mappings()?);
            memory.refresh();
            let survey = allocator.walk(memory, &writable, found);
            surveys
                .push(survey.with_context(|| format!("can't read {}'s heap", allocator.name()))?);
        }
        Ok(Walk { mappings, surveys })
    }

    fn take_cached(
        &self,
        memory: &mut Memory,
        walk: &mut Walk,
        mut take: impl FnMut(u64) -> Option<u64>,
    ) {
        for (allocator, survey) in self.allocators.iter().zip(&mut walk.surveys) {
            memory.refresh();
            allocator.take_cached(memory, survey, &mut take);
        }
    }

    fn roots(&self, walk: &Walk, named: &Roots, marker: &mut Marker) -> Vec<Root<'a>> {
        let own = Ranges::from_iter(walk.surveys.iter().flat_map(|it| &it.own).cloned());
        let images = self.images.0.iter().map(|image| image.addresses.clone());
        // A language's allocator maps memory long before it has blocks there.
        let mappings = walk.mappings.iter().filter(|_| marker.types.language.is_none());
        let known = Ranges::from_iter(images.chain(mappings.cloned()));
        marker.set_bounds(&own, known.without(&own));
        let taken = Ranges::from_iter(own.iter().chain(&named.runtime.ranges).cloned());
        let mut roots = roots(self.images, &self.subject.threads(), &walk.mappings, &taken);
        roots.push(Root::of_epoll(self.subject.epoll_data()));
        for root in &mut roots {
            root.is_opaque = named.are_all || marker.types.is_traced && root.rank == Rank::Stale;
        }
        roots.retain(|root| !root.is_opaque || marker.has_manual);
        let runtime = Variable { name: Rank::Runtime.name(), ..named.runtime.clone() };
        roots.push(Root::of(Rank::Runtime, runtime));
        roots
    }

    /// Walks again, and follows the pointers that led to no block. Gives the roots as of now.
    fn follow_newer(
        &self,
        memory: &mut Memory,
        marker: &mut Marker,
        named: &Roots,
        suspects: Option<&Suspects>,
    ) -> Result<Vec<Root<'a>>> {
        memory.announce("looking again");
        let mut builder = Builder::default();
        let mut walk = self.walk(memory, &mut |memory, block| {
            let first = &mut marker.blocks[FIRST];
            match first.around(block.start).filter(|&(_, known)| known == block) {
                Some((index, _)) => match (first.mark(index), suspects) {
                    (Mark::Held(node), Some(suspects)) if suspects.has_any => {
                        marker.scan_block(memory, &block, node, |word| suspects.may_be_at(word));
                    }
                    _ => set_in_use(first, index, true),
                },
                None => builder.add(block),
            }
        })?;
        let [first, newer] = &mut marker.blocks;
        *newer = builder.finish();
        named.scratch.and_then(|address| take(newer, address));
        self.take_cached(memory, &mut walk, |address| {
            take(newer, address).or_else(|| {
                let (index, block) = first.around(address)?;
                set_in_use(first, index, false);
                Some(block.bytes)
            })
        });
        let roots = self.roots(&walk, named, marker);
        memory.refresh();

        // The strays were read before this walk, so it has their blocks. It may lack the heads of now.
        let mut strays = take_all(&mut marker.strays);
        strays.sort_by_key(|&(_, node)| marker.paths.rank(node));
        for (pointer, node) in strays {
            marker.offer(pointer, Source::bare(node));
        }
        if marker.types.language.is_some() {
            marker.hold_successors();
        }
        marker.drain(memory);
        Ok(roots)
    }

    fn look_again(
        &self,
        memory: &mut Memory,
        marker: &mut Marker,
        named: &Roots,
        suspects: &Suspects,
    ) -> Result<()> {
        let roots = self.follow_newer(memory, marker, named, Some(suspects))?;
        marker.hold_all(NEWER, Rank::Moving, |_, _| true);
        marker.drain(memory);

        marker.mark_from(memory, &roots);
        memory.refresh();
        marker.hold_all(FIRST, Rank::Moving, |mark, block| match mark {
            Mark::Suspect { fingerprint: before, is_in_use } => {
                !is_in_use || before != fingerprint(memory, block)
            }
            _ => false,
        });
        marker.drain(memory);
        Ok(())
    }
}

fn take(blocks: &mut Blocks, address: u64) -> Option<u64> {
    let (index, block) = blocks.around(address)?;
    blocks.set(index, Mark::Free);
    Some(block.bytes)
}

fn set_in_use(blocks: &mut Blocks, index: usize, is_in_use: bool) {
    if let Mark::Suspect { fingerprint, .. } = blocks.mark(index) {
        blocks.set(index, Mark::Suspect { fingerprint, is_in_use });
    }
}
