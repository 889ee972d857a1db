//! Allocations: each call is counted once, however many probed layers it crosses.

use gcprobe_ebpf::{Cookie, Lost};

use super::{Caller, Events, Record};
use crate::{
    capture::{
        points::{Known, Points},
        tally::{Rows, What},
        traced::{LastAllocation, Traced},
    },
    profile::{Accuracy, Thread},
    runtimes::{Allocation, Block, Edge, Path, Role, Trap},
    stacks::Stacks,
};

/// A call reaches its inner layers well within this, unless a window closed in between.
const LAYER_CROSSING_NS: u64 = 500_000;

impl Events {
    pub(super) fn allocation(
        &mut self,
        record: &Record,
        (known, trap): (&Known, &Trap),
        allocation: Allocation,
        caller: &Caller,
        traced: &mut Traced,
    ) {
        let (event, in_window) = (record.event, record.in_window());
        // A product that overflows arrives as 0. The call fails, and frees nothing.
        let is_given = |register| event.registers.get(register).is_some_and(|value| value != 0);
        if event.size == 0 && is_given(allocation.size) && is_given(allocation.count) {
            return;
        }
        let seen = self.own_calls.entry(known.spec.key).or_default();
        seen.0 += 1;
        let this = LastAllocation {
            runtime: known.runtime,
            stack: caller.stack,
            size: event.size,
            layer: allocation.layer,
            at_ns: event.at_ns,
            in_window,
            probe: known.spec.key,
            has_old_block: old_block(allocation, record).is_some_and(|address| address != 0),
        };
        let is_refill = matches!(allocation.path, Path::Refill { .. });
        let through = caller.through.filter(|outer| outer.runtime == known.runtime);
        let last = traced.thread(event.tid).last_allocation;
        let is_backing = caller.is_backing(known)
            || last.is_some_and(|outer| {
                outer.runtime != this.runtime && continues(&outer, &this, || true)
            });
        if let Some(outer) = last
            && outer.runtime == this.runtime
            && continues(&outer, &this, || {
                through.is_some() || could_have_jumped(&outer, &this, known, traced)
            })
        {
            let deeper = LastAllocation { layer: this.layer, probe: this.probe, ..outer };
            traced.thread(event.tid).last_allocation = Some(deeper);
            if outer.in_window && !in_window && !is_refill {
                let at_ns = outer.at_ns;
                traced.estimator.confirm(event.tid, at_ns, &mut self.rows);
            }
            return;
        }
        // The outer function's own probe answers for this call.
        let is_seen_outside = |outer: &Known| {
            is_refill || in_window || traced.estimator.sees_every_call(outer.spec.key)
        };
        if through.is_some_and(is_seen_outside) {
            return;
        }
        seen.1 += 1;
        traced.thread(event.tid).last_allocation = Some(this);

        let entry = through.unwrap_or(known);
        let (site, other) = (self.site(entry, caller.stack), self.site(entry, Stacks::OTHER));
        self.called_sites.insert(site);
        let is_wanted = event.size >= self.min_size;
        if trap_follows_block(known) {
            let replaces = old_block(allocation, record);
            let request = (site, event.size, event.at_ns);
            traced.blocks.request(
                event.tid,
                record.opening(trap).frame,
                request,
                replaces,
                is_wanted,
            );
        }
        // `realloc(block, 0)` is a free.
        if !is_wanted || (event.size == 0 && matches!(allocation.block, Block::Replacing(_))) {
            return;
        }
        // Under --min-size the runtime's counter has bytes that we leave out.
        let variables = traced.subject.variables.get(&known.runtime).filter(|_| self.min_size == 0);
        let is_rounded = matches!(allocation.path, Path::Rounded { .. });
        let heap_bytes = variables.map(|(v, _)| {
            if is_rounded || is_refill { event.size } else { (v.heap_bytes_of)(event.size) }
        });
        let inspected = || traced.subject.inspect(known.runtime, |it| it.heap_bytes_of(event.size));
        let heap_bytes = heap_bytes.or_else(|| inspected().filter(|_| self.min_size == 0)?);
        let (site, other) = if is_backing { (Rows::BACKING, Rows::BACKING) } else { (site, other) };
        let batch = match allocation.path {
            Path::Refill { guessed_bytes } => {
                Some((guessed_bytes as f64 / event.size.max(1) as f64).max(1.0))
            }
            _ => None,
        };
        let what = What::Allocation {
            site,
            other,
            size: event.size,
            rounded: is_rounded || is_refill,
            heap_bytes,
            batch,
        };
        let is_whole = allocation.path == Path::Entry || traced.sees_all_entries(known.runtime);
        let accuracy = if is_whole { Accuracy::Exact } else { Accuracy::Estimate };
        traced.estimator.observe(record.sample(known, what), in_window, accuracy, &mut self.rows);
    }

    /// Whether the allocation functions' own probes account for a `Weight::Shared`.
    pub(super) fn is_answered_by_calls(
        &mut self,
        record: &Record,
        known: &Known,
        caller: &Caller,
        is_one_call: bool,
        traced: &mut Traced,
    ) -> bool {
        let (tid, at_ns) = (record.event.tid, record.event.at_ns);
        let is_this_call = |call: &LastAllocation| {
            call.stack == caller.stack
                && !(call.in_window && at_ns > call.at_ns + LAYER_CROSSING_NS)
        };
        let has_functions = (known.module.runtimes.iter())
            .any(|it| it.runtime.name == known.located.runtime.name && it.missing.is_empty());
        if has_functions && (record.in_window() || traced.sees_all_entries(known.runtime)) {
            return true;
        }
        match traced.thread(tid).last_allocation.filter(is_this_call) {
            Some(call) if is_one_call && call.in_window => {
                traced.estimator.confirm(tid, call.at_ns, &mut self.rows);
                true
            }
            Some(call) if at_ns < call.at_ns + LAYER_CROSSING_NS => true,
            _ if is_one_call => {
                caller.through.is_some_and(|it| traced.estimator.sees_every_call(it.spec.key))
            }
            _ => {
                let site = self.site(known, caller.stack);
                self.called_sites.contains(&site)
            }
        }
    }

    /// Keeps totals right when a ring was full. Only the stacks are gone.
    pub fn lost(&mut self, cookie: Cookie, lost: Lost, traced: &mut Traced, points: &Points) {
        let Some((known, trap)) = points.get(cookie.point()) else { return };
        // To a probe that is sampled anyway, a lost event is one sample fewer.
        let is_sampled = traced.estimator.is_sampled(known.spec.key)
            || matches!(known.located.probe.role, Role::Refill(_));
        let accuracy = if is_sampled { Accuracy::Estimate } else { Accuracy::AtLeast };
        traced.estimator.lost_sight(known.spec.key, accuracy);
        if trap.marker.is_some() {
            traced.pauses = Default::default();
        }
        let (Role::Allocation(allocation), Edge::Entry) = (known.located.probe.role, trap.edge)
        else {
            return;
        };
        let (events, own) = self.own_calls.get(&known.spec.key).copied().unwrap_or_default();
        if matches!(allocation.path, Path::Refill { .. })
            || (own == 0 && allocation.path != Path::Entry)
        {
            return;
        }
        // Some of them were the inner layers of calls that another probe counts.
        let share = if events == 0 { 1.0 } else { own as f64 / events as f64 };
        let part = |total: u64| (total as f64 * share).round() as u64;
        let is_exact = own == events && traced.estimator.sees_every_call(known.spec.key);
        let accuracy = if is_exact { Accuracy::Exact } else { Accuracy::Estimate };
        let (site, thread) = (self.site(known, Stacks::LOST), Thread { pid: cookie.pid(), tid: 0 });
        self.rows.add_allocations(site, thread, (part(lost.events), part(lost.bytes)), accuracy);
    }
}

fn trap_follows_block(known: &Known) -> bool {
    known.located.traps.len() > 1
}

fn old_block(allocation: Allocation, record: &Record) -> Option<u64> {
    match allocation.block {
        Block::Replacing(register) => record.event.registers.get(register),
        _ => None,
    }
}

/// A function that jumps to the next leaves no frame to show it. But its code has that jump, it
/// passes the size on unchanged, and a `realloc` becomes a `malloc` only when it has no old block.
fn could_have_jumped(
    outer: &LastAllocation,
    inner: &LastAllocation,
    to: &Known,
    traced: &Traced,
) -> bool {
    let has_jump = traced.probes.get(&outer.probe).is_some_and(|from| {
        from.module.id != to.module.id
            || from.located.extent.iter().any(|code| code.contains(&to.located.address))
    });
    has_jump && outer.size == inner.size && (inner.has_old_block || !outer.has_old_block)
}

/// Whether `inner` is the call `outer` again, one layer down.
fn continues(
    outer: &LastAllocation,
    inner: &LastAllocation,
    is_passed_on: impl Fn() -> bool,
) -> bool {
    outer.stack == inner.stack
        && outer.layer < inner.layer
        && is_passed_on()
        && (!(outer.in_window || inner.in_window)
            || inner.at_ns.saturating_sub(outer.at_ns) < LAYER_CROSSING_NS)
}
