//! Allocations: each call is counted once, however many probed layers it crosses.

use gcprobe_ebpf::{Cookie, Lost, PAGE_BYTES};

use super::{Caller, Events, Record};
use crate::{
    capture::{
        points::{InstalledProbe, Points},
        tally::{LARGE_REQUEST_BYTES, Rows, Sample, What},
        traced::{LastAllocation, Traced},
        warden::Coverage,
    },
    profile::{Accuracy, Thread},
    runtimes::{Allocation, Block, Edge, Path, Role, Trap},
    stacks::Stacks,
};

/// A call reaches its inner layers well within this, unless a window closed in between.
const LAYER_CROSSING_NS: u64 = 500_000;

impl Events {
    /// Gives what it counted as, if that is exact and owed nothing to the call before.
    pub(super) fn allocation(
        &mut self,
        record: &Record,
        (installed, trap): (&InstalledProbe, &Trap),
        allocation: Allocation,
        caller: &Caller,
        traced: &mut Traced,
    ) -> Option<Sample> {
        let (event, in_window) = (record.event, record.in_window());
        // A product that overflows arrives as 0. The call fails, and frees nothing.
        let is_given = |register| event.registers.get(register).is_some_and(|value| value != 0);
        if event.size == 0 && is_given(allocation.size) && is_given(allocation.count) {
            return None;
        }
        let seen = self.own_calls.entry(installed.spec.key).or_default();
        seen.0 += 1;
        let this = LastAllocation {
            runtime: installed.runtime,
            stack: caller.stack,
            size: event.size,
            layer: allocation.layer,
            at_ns: event.at_ns,
            in_window,
            probe: installed.spec.key,
            has_old_block: old_block(allocation, record).is_some_and(|address| address != 0),
        };
        let is_refill = matches!(allocation.path, Path::Refill { .. });
        let through = caller.through.filter(|outer| outer.runtime == installed.runtime);
        let last = traced.thread(event.tid).last_allocation;
        let is_passed_on = |outer: &LastAllocation| {
            continues(outer, &this, installed, traced)
                && (outer.runtime != this.runtime
                    || through.is_some()
                    // No program calls a slow path, so some function has led here.
                    || (is_slow(allocation) && outer.size <= this.size)
                    || could_have_jumped(outer, &this, installed, traced))
        };
        let outer = last.filter(is_passed_on);
        if let Some(outer) = outer.filter(|outer| outer.runtime != this.runtime) {
            self.jumps_from.insert((this.stack, this.probe), outer.probe);
        }
        // Between its windows, a wrapper that jumps here leaves no trace but the place of its call.
        let is_from_wrapper = self
            .jumps_from
            .get(&(this.stack, this.probe))
            .is_some_and(|&wrapper| outer.is_some() || !traced.estimator.sees_every_call(wrapper));
        let is_backing = caller.is_backing(installed) || is_from_wrapper;
        if let Some(outer) = outer.filter(|outer| outer.runtime == this.runtime) {
            let deeper = LastAllocation { layer: this.layer, probe: this.probe, ..outer };
            traced.thread(event.tid).last_allocation = Some(deeper);
            if outer.in_window && !in_window && !is_refill {
                let at_ns = outer.at_ns;
                traced.estimator.confirm(event.tid, at_ns, &mut self.rows);
            }
            return None;
        }
        // The outer function's own probe answers for this call.
        let is_seen_outside = |outer: &InstalledProbe| {
            // Functions that jump to one slow path look alike from there, so all must be armed.
            let is_armed = match is_slow(allocation) {
                true => traced.sees_all_entries(installed.runtime),
                false => traced.estimator.sees_every_call(outer.spec.key),
            };
            is_refill || in_window || is_armed
        };
        if through.is_some_and(is_seen_outside) {
            return None;
        }
        seen.1 += u64::from(!is_backing);
        traced.thread(event.tid).last_allocation = Some(this);

        let entry = through.unwrap_or(installed);
        let (site, other) = (self.site(entry, caller.stack), self.site(entry, Stacks::OTHER));
        self.called_sites.insert(site);
        let is_wanted = event.size >= self.min_size;
        if trap_follows_block(installed) {
            let replaces = old_block(allocation, record);
            let request = (site, event.size, event.at_ns);
            traced.blocks.request(
                event.tid,
                record.call_edge(trap).frame,
                request,
                replaces,
                is_wanted,
            );
        }
        // `realloc(block, 0)` is a free.
        if !is_wanted || (event.size == 0 && matches!(allocation.block, Block::Replacing(_))) {
            return None;
        }
        // Under --min-size the runtime's counter has bytes that we leave out.
        let inspector = traced.reader.inspector(installed.runtime).filter(|_| self.min_size == 0);
        let is_rounded = matches!(allocation.path, Path::Rounded { .. });
        let heap_bytes = inspector.and_then(|it| it.heap_bytes_of).map(|heap_bytes_of| {
            if is_rounded || is_refill { event.size } else { heap_bytes_of(event.size) }
        });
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
        let is_whole = allocation.path == Path::Entry || traced.sees_all_entries(installed.runtime);
        let accuracy = if is_whole { Accuracy::Exact } else { Accuracy::Estimate };
        let sample = record.sample(installed, what);
        traced.estimator.observe(sample.clone(), in_window, accuracy, &mut self.rows);
        (accuracy == Accuracy::Exact && outer.is_none() && through.is_none()).then_some(sample)
    }

    /// Whether the allocation functions' own probes account for a batch that overlaps them.
    pub(super) fn is_answered_by_calls(
        &mut self,
        record: &Record,
        installed: &InstalledProbe,
        caller: &Caller,
        is_one_call: bool,
        traced: &mut Traced,
    ) -> bool {
        let (tid, at_ns) = (record.event.tid, record.event.at_ns);
        let is_this_call = |call: &LastAllocation| {
            call.stack == caller.stack
                && !(call.in_window && at_ns > call.at_ns + LAYER_CROSSING_NS)
        };
        let has_functions = installed.module.is_complete(installed.located.runtime);
        if has_functions && (record.in_window() || traced.sees_all_entries(installed.runtime)) {
            return true;
        }
        let is_at_slow_path = |call: &LastAllocation| {
            let role = traced.probes.get(&call.probe).map(|it| it.located.probe.role);
            call.stack == caller.stack
                && matches!(role, Some(Role::Allocation(allocation)) if is_slow(allocation))
        };
        let last = traced.threads.get(&tid).and_then(|thread| thread.last_allocation);
        // Clearing a large block can take any time.
        if is_one_call && last.is_some_and(|call| is_at_slow_path(&call)) {
            traced.thread(tid).last_allocation = None;
            return true;
        }
        match last.filter(is_this_call) {
            Some(call) if is_one_call && call.in_window => {
                traced.estimator.confirm(tid, call.at_ns, &mut self.rows);
                true
            }
            Some(call) if at_ns < call.at_ns + LAYER_CROSSING_NS => true,
            _ if is_one_call => {
                caller.through.is_some_and(|it| traced.estimator.sees_every_call(it.spec.key))
            }
            _ => {
                let site = self.site(installed, caller.stack);
                self.called_sites.contains(&site)
            }
        }
    }

    /// Keeps totals right when a ring was full. Only the stacks are gone.
    pub fn lost(&mut self, cookie: Cookie, lost: Lost, traced: &mut Traced, points: &Points) {
        let Some((installed, trap)) = points.get(cookie.point()) else { return };
        if installed.block_call.is_some() {
            return traced.memory.lost_events(crate::kernel::now_ns());
        }
        traced.estimator.lost_events(installed.spec.key);
        if trap.marker.is_some() {
            traced.pauses = Default::default();
        }
        let (Role::Allocation(allocation), Edge::Entry) = (installed.located.probe.role, trap.edge)
        else {
            return;
        };
        let (events, own) = self.own_calls.get(&installed.spec.key).copied().unwrap_or_default();
        // To a probe that is sampled anyway, a lost event is one sample fewer.
        if matches!(allocation.path, Path::Refill { .. })
            || traced.estimator.coverage(installed.spec.key) == Some(Coverage::Sampled)
            || (own == 0 && allocation.path != Path::Entry)
        {
            return;
        }
        // Some of them were the inner layers of calls that another probe counts.
        let share = if events == 0 { 1.0 } else { own as f64 / events as f64 };
        let part = |total: u64| (total as f64 * share).round() as u64;
        let is_exact =
            own == events && own > 0 && traced.estimator.sees_every_call(installed.spec.key);
        let accuracy = if is_exact { Accuracy::Exact } else { Accuracy::Estimate };
        let (site, thread) =
            (self.site(installed, Stacks::LOST), Thread { pid: cookie.pid(), tid: 0 });
        self.rows.add_allocations(site, thread, (part(lost.events), part(lost.bytes)), accuracy);
    }
}

fn is_slow(allocation: Allocation) -> bool {
    matches!(allocation.path, Path::Slow | Path::Rounded { .. })
}

fn trap_follows_block(installed: &InstalledProbe) -> bool {
    installed.located.traps.len() > 1
}

fn old_block(allocation: Allocation, record: &Record) -> Option<u64> {
    match allocation.block {
        Block::Replacing(register) => record.event.registers.get(register),
        _ => None,
    }
}

/// Whether the code of `outer`'s function jumps on to `to`, if both are in one module.
fn has_jump(outer: &LastAllocation, to: &InstalledProbe, traced: &Traced) -> Option<bool> {
    let from = traced.probes.get(&outer.probe).filter(|from| from.module.id == to.module.id)?;
    Some(from.located.extent.iter().any(|code| code.contains(&to.located.address)))
}

/// A function that jumps to the next leaves no frame to show it. But its code has that jump, a
/// runtime's passes the size on unchanged, and a `realloc` becomes a `malloc` only when it has no
/// old block. The user's own wrappers, which are all in one layer, may add to the size.
fn could_have_jumped(
    outer: &LastAllocation,
    inner: &LastAllocation,
    to: &InstalledProbe,
    traced: &Traced,
) -> bool {
    has_jump(outer, to, traced) != Some(false)
        && (outer.size == inner.size || outer.layer == inner.layer)
        && (inner.has_old_block || !outer.has_old_block)
}

/// Whether `inner` can be the call `outer` again, further down.
fn continues(
    outer: &LastAllocation,
    inner: &LastAllocation,
    to: &InstalledProbe,
    traced: &Traced,
) -> bool {
    let is_peer = outer.layer == 0 && inner.layer == 0 && outer.probe != inner.probe;
    // An earlier call like it would have reached the armed slow path too, so any delay will do.
    let is_same_large_request = !inner.in_window
        && outer.size >= LARGE_REQUEST_BYTES
        && inner.size.wrapping_sub(outer.size) <= PAGE_BYTES;
    outer.stack == inner.stack
        && (outer.layer < inner.layer || (is_peer && has_jump(outer, to, traced) != Some(false)))
        && (!(outer.in_window || inner.in_window)
            || is_same_large_request
            || inner.at_ns.saturating_sub(outer.at_ns) < LAYER_CROSSING_NS)
}
