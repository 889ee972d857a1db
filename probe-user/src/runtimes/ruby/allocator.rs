//! Finds Ruby's allocator and collector by what their code does. Few builds name these functions,
//! compilers inline them in different ways, and their structures change with every release.

use std::collections::BTreeSet;

use gcprobe_ebpf::Register;

use super::{Misfit, getter};
use crate::elf::{
    Binary, Body,
    arch::{
        Flow, Instruction,
        field::{Access, FieldUse},
        trace::{Origin, Path},
    },
};

const ENTRY_POINTS: [&str; 2] = ["rb_wb_protected_newobj_of", "rb_wb_unprotected_newobj_of"];
const MAX_CALL_DEPTH: usize = 4;
const MAX_SEARCHED_FUNCTIONS: usize = 500;
/// A page begins with three 16-bit numbers: the size of its slots, their number, and the free ones.
const PAGE_FREE_SLOTS: i64 = 4;

/// An instruction, with the register that points to the structure that it works on.
pub type Site = (Instruction, Register);

/// An instruction at which a page still has its count of free slots, and is about to lose it.
pub struct Taking {
    pub site: Site,
    /// The offset of its list of those, if it still has that too.
    pub free_list: Option<i64>,
}

/// The slow path of allocation, where a thread takes all the free slots of a page.
pub struct Refills {
    pub sites: Vec<Taking>,
    pub functions: BTreeSet<u64>,
    /// Those and their callers.
    code: Vec<Body>,
}

impl Refills {
    pub fn find(binary: &Binary) -> Result<Self, Misfit> {
        let entries = ENTRY_POINTS.iter().flat_map(|name| binary.symbols.matching(name));
        let entries = entries.map(|symbol| symbol.addresses.start).collect();
        let (mut code, found) = search(binary, entries, |body| !page_takings(body).is_empty())
            .ok_or("no function behind rb_wb_protected_newobj_of takes a page's free slots")?;
        let functions = BTreeSet::from_iter(found.iter().map(|body| body.addresses.start));
        let sites = found.iter().flat_map(page_takings).collect();
        code.retain(|body| binary.callees(body).any(|callee| functions.contains(&callee)));
        code.extend(found);
        Ok(Self { sites, functions, code })
    }
}

/// Where it stores a page's count of free slots, and takes the page's list of them.
fn page_takings(body: &Body) -> Vec<Taking> {
    let taking = |(index, instruction): (usize, &Instruction)| {
        let count = instruction.field_use().filter(|it| {
            matches!(it.access, Access::Store | Access::StoreZero)
                && (it.offset, it.bytes) == (PAGE_FREE_SLOTS, 2)
        })?;
        let near = around(body, index, 16).iter().filter_map(Instruction::field_use);
        let fields = Vec::from_iter(near.filter(|it| it.base == count.base && it.bytes == 8));
        let is_taken = |list: &FieldUse| {
            list.access == Access::StoreZero
                && fields.contains(&FieldUse { access: Access::Load, ..*list })
        };
        let (list, page) = (*fields.iter().find(|it| is_taken(it))?, count.base?);
        // The two stores come in either order.
        let before = &body.instructions[index.saturating_sub(16)..index];
        let cleared = before.iter().rposition(|it| it.field_use() == Some(list));
        let leads_here = |from: usize| {
            let is_joined = |it: &Instruction| body.branch_targets().any(|to| to == it.end());
            let goes_on = |it: &Instruction| it.flow() == Flow::Next && !it.overwrites(page);
            before[from..].iter().all(|it| goes_on(it) && !is_joined(it))
        };
        let earlier = cleared.filter(|&at| leads_here(at)).map(|at| before[at]);
        Some(Taking {
            site: (earlier.unwrap_or(*instruction), page),
            free_list: Some(list.offset).filter(|_| cleared.is_none() || earlier.is_some()),
        })
    };
    body.instructions.iter().enumerate().filter_map(taking).collect()
}

/// The collector's state, which Ruby calls the objspace. Numbers are offsets in it.
pub struct Objspace {
    /// It goes through the variable that points to the virtual machine.
    pub path: Path,
    /// What `GC.count` returns.
    pub count: i64,
    /// The function that starts a collection, and where it counts one.
    pub gc_start: Body,
    pub counting: Site,
    /// Of the latest collection, in 32 bits.
    pub reason: i64,
    /// The count of objects, or that of the first size of slot where each has its own.
    pub objects: Option<i64>,
    /// They add up to `GC.total_time`. Where there are two, the second is for sweeping.
    pub clocks: Vec<i64>,
    /// The callees of `gc_start` that run that second clock.
    pub sweepers: BTreeSet<u64>,
}

impl Objspace {
    pub fn find(binary: &Binary, refills: &Refills) -> Result<Self, Misfit> {
        let mut path = getter(binary, "rb_gc_count", 3)
            .filter(|path| path.origin == Origin::File)
            .ok_or("rb_gc_count does not read a field of the built-in collector")?;
        let count = path.hops.pop().unwrap_or_default();
        let counting = |body: &Body| {
            body.instructions.iter().enumerate().find_map(|(index, instruction)| {
                let field = instruction.field_use()?;
                ((field.access, field.offset, field.bytes) == (Access::Increment, count, 8))
                    .then_some((index, field.base?))
            })
        };
        let (gc_start, (index, base)) =
            search(binary, refills.functions.clone(), |body| counting(body).is_some())
                .and_then(|(_, found)| only(found))
                .and_then(|body| counting(&body).map(|site| (body, site)))
                .ok_or("no one function behind its allocator counts collections")?;

        // Beside the count it stores the reason, and the totals of objects and pages.
        let near = around(&gc_start, index, 32);
        let reasons = near.iter().filter_map(Instruction::field_use).filter(|it| {
            (it.access, it.base, it.bytes) == (Access::Store, Some(base), 4)
                && (count.wrapping_sub(256)..count).contains(&it.offset)
        });
        let reason = only(reasons).ok_or("it stores no reason for a collection")?.offset;
        let is_read = |&offset: &i64| near.iter().any(|it| it.uses_offset(offset as u64));
        let counted = (refills.code.iter().flat_map(|body| &body.instructions))
            .filter_map(Instruction::field_use)
            .filter(|it| matches!(it.access, Access::Increment | Access::Add) && it.bytes == 8);
        let objects = only(BTreeSet::from_iter(counted.map(|it| it.offset).filter(is_read)));

        let mut clocks = clocks_in(&gc_start, count);
        let mut sweepers = BTreeSet::new();
        let own = clocks.clone();
        let callees = BTreeSet::from_iter(binary.callees(&gc_start));
        for callee in callees.into_iter().filter_map(|start| binary.body(start)) {
            for clock in &clocks_in(&callee, count) - &own {
                clocks.insert(clock);
                sweepers.insert(callee.addresses.start);
            }
        }
        // Both are needed from 3.3 on, and a part of the time must not pass for all of it.
        let is_whole = clocks.len() == if super::version(binary) < [3, 3] { 1 } else { 2 };
        let clocks = clocks.into_iter().filter(|_| is_whole).collect();
        let counting = (gc_start.instructions[index], base);
        Ok(Self { path, count, gc_start, counting, reason, objects, clocks, sweepers })
    }

    pub fn field(&self, offset: i64) -> Path {
        self.path.clone().field(offset)
    }

    /// How many objects there had been when the latest collection began.
    pub fn objects_at_start(&self) -> i64 {
        self.count.wrapping_sub(16)
    }

    /// How many pages the heap had then.
    pub fn pages_at_start(&self) -> i64 {
        self.count.wrapping_sub(8)
    }
}

/// The fields just after the count to which it adds what a call returned, or nanoseconds.
fn clocks_in(body: &Body, count: i64) -> BTreeSet<i64> {
    let tells_time = |it: &Instruction| {
        matches!(it.flow(), Flow::Call(_)) || it.data_address() == Some(1_000_000_000)
    };
    let clock = |[before @ .., last]: &[Instruction; 5]| {
        let field = last.field_use().filter(|it| it.access == Access::Add && it.bytes == 8)?;
        let is_near = (1..=64).contains(&field.offset.wrapping_sub(count));
        (is_near && before.iter().any(tells_time)).then_some(field.offset)
    };
    body.instructions.array_windows().filter_map(clock).collect()
}

/// Goes down the calls from some functions, a level at a time. Gives the functions that it passed,
/// and those of the first level that has any which are wanted.
fn search(
    binary: &Binary,
    mut level: BTreeSet<u64>,
    is_wanted: impl Fn(&Body) -> bool,
) -> Option<(Vec<Body>, Vec<Body>)> {
    let (mut passed, mut seen) = (Vec::new(), BTreeSet::new());
    for _ in 0..=MAX_CALL_DEPTH {
        level.retain(|&start| seen.len() < MAX_SEARCHED_FUNCTIONS && seen.insert(start));
        let bodies = level.iter().filter_map(|&start| binary.body(start));
        let (found, others): (Vec<_>, Vec<_>) = bodies.partition(&is_wanted);
        if !found.is_empty() {
            passed.extend(others);
            return Some((passed, found));
        }
        level = others.iter().flat_map(|body| binary.callees(body)).collect();
        passed.extend(others);
    }
    None
}

fn around(body: &Body, index: usize, reach: usize) -> &[Instruction] {
    &body.instructions[index.saturating_sub(reach)..body.instructions.len().min(index + reach)]
}

pub fn only<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = items.into_iter();
    items.next().filter(|_| items.next().is_none())
}
