//! The probes that tell where sampled blocks are. They are apart from those that count calls,
//! since a function's `ret` costs several times its entry, and is needed only while memory grows.

use std::sync::Arc;

use gcprobe_ebpf::{Point, Register};
use rustc_hash::FxHashSet;

use super::{Allocation, Block, Edge, Located, Probe, Role, locate::Locator};

pub struct BlockProbe {
    pub located: Arc<Located>,
    pub call: BlockCall,
}

#[derive(Clone, Copy, Debug)]
pub enum BlockCall {
    Allocate(Allocation),
    /// The register holds the block's address.
    Free(Register),
    Mmap,
    Mremap,
    Munmap,
    /// `sbrk` calls it too.
    Brk,
    /// The runtime's `ObjectReader` tells what a hit has made.
    Object,
}

/// The C library's ways to the kernel, which a program may also take by itself.
const MAPPING_CALLS: [(&str, Role, BlockCall); 4] = [
    ("mmap", Role::Allocation(Allocation::of(1).block(Block::Returned)), BlockCall::Mmap),
    ("mremap", Role::Allocation(Allocation::of(2).block(Block::Returned)), BlockCall::Mremap),
    ("munmap", Role::Free(Register::ARGUMENTS[0]), BlockCall::Munmap),
    ("brk", Role::Allocation(Allocation::of(0)), BlockCall::Brk),
];

impl Locator<'_> {
    /// For its runtime's `probes`. It must have been asked for frees.
    pub fn locate_blocks(&self, probes: &[Arc<Located>]) -> Vec<BlockProbe> {
        let own = probes.iter().filter(|it| std::ptr::eq(it.runtime, self.runtime));
        let twins = own.filter(|it| it.probe.inside.is_none()).filter_map(|located| {
            let (role, call) = match located.probe.role {
                Role::Allocation(Allocation { block: Block::Unfollowed, .. }) => return None,
                Role::Allocation(it) => {
                    let block = if it.block == Block::Sampled { Block::Returned } else { it.block };
                    (Role::Allocation(it.block(block)), BlockCall::Allocate(it))
                }
                Role::Free(register) => (Role::Free(register), BlockCall::Free(register)),
                _ => return None,
            };
            let body = self.binary.body(located.address)?;
            Some((self.locate_in(Probe { role, ..located.probe }, body), call))
        });
        let mut found = Vec::from_iter(twins.chain(self.locate_mapping_calls()));
        if std::ptr::eq(self.runtime, &super::go::GO) {
            let large = self.locate(super::go::LARGE_SPANS);
            found.extend(large.into_iter().map(|located| (located, BlockCall::Object)));
        }
        // A function that jumps into a hot one would share its exits, and double their cost.
        found.sort_by_key(|(located, _)| located.extent.len());
        let mut taken = FxHashSet::default();
        let finish = |(mut located, call): (Located, BlockCall)| {
            located.traps.retain(|trap| trap.edge == Edge::Entry || taken.insert(trap.file_offset));
            let exits = located.traps.iter_mut().filter(|trap| trap.edge == Edge::Exit);
            for point in exits.map(|trap| &mut trap.point) {
                if matches!(call, BlockCall::Allocate(it) if it.block != Block::Stored) {
                    point.text = point.peeks[0].base;
                    point.flags |= Point::COPY_PREVIOUS_BLOCK;
                }
            }
            (!located.traps.is_empty()).then(|| BlockProbe { located: Arc::new(located), call })
        };
        found.into_iter().filter_map(finish).collect()
    }

    fn locate_mapping_calls(&self) -> impl Iterator<Item = (Located, BlockCall)> {
        let is_c_library = [&super::glibc::GLIBC, &super::musl::MUSL]
            .into_iter()
            .any(|runtime| std::ptr::eq(runtime, self.runtime));
        MAPPING_CALLS.into_iter().filter(move |_| is_c_library).filter_map(|(name, role, call)| {
            let body = self.binary.body(*self.recovered.starts(self.binary, name).first()?)?;
            Some((
                self.locate_keeping(Probe::new(name, role), body, &Register::ARGUMENTS[..4]),
                call,
            ))
        })
    }
}
