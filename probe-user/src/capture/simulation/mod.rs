//! The governor and the estimator together, against simulated programs with seeded randomness.

mod program;
mod tests;

use std::collections::BTreeMap;

use self::program::{Phase, Program};
use super::{
    tally::{
        AllocatorPath, AllocatorSample, DenseCalls, Estimator, Hit, PeerRates, Rows, Sample,
        TickEnd, What,
    },
    warden::{Action, Coverage, Governor, IDLE_SHARE, ProbeKey, ProbeKind},
};
use crate::{
    profile::{Accuracy, Collection, RuntimeId, SiteId, Thread, Tick},
    runtimes::Counters,
};

const BUDGET: f64 = 0.02;
const STEP_NS: u64 = 250_000;
const TICK_NS: u64 = 500_000_000;
const CPU_PERIOD_NS: u64 = 10_100_000;
const RUN_NS: u32 = 700;
const FAST_PATH_NS: f64 = 7.0;
const ARMING_NS: u64 = 30_000;
const OTHER: SiteId = SiteId(0);
const PROBE: ProbeKey = ProbeKey(0);
const RUNTIME: RuntimeId = RuntimeId(0);

#[derive(Clone, Copy)]
struct Machine {
    budget: Option<f64>,
    /// As calibrated. The real one is up to a fifth off, and so is the fast path.
    trap_ns: u32,
    has_counters: bool,
    /// With `Collections`, each call is a pause that takes half the time to the next.
    kind: ProbeKind,
}

const USUAL: Machine =
    Machine { budget: Some(BUDGET), trap_ns: 1500, has_counters: false, kind: ProbeKind::Calls };

struct Process {
    pid: u32,
    program: Program,
    /// Its start, and all that probes have taken since.
    delay_ns: u64,
    /// Its calls before this own time are over.
    done_ns: u64,
    /// With whether that is for a window.
    probed: Option<bool>,
    estimator: Estimator,
}

struct World {
    machine: Machine,
    governor: Governor,
    processes: Vec<Process>,
    dense: DenseCalls,
    rows: Rows,
    ticks: Vec<Tick>,
    random: fastrand::Rng,
    real_hit_ns: u64,
    real_fast_path_ns: f64,
    now_ns: u64,
    /// Costs that the kernel has not woken the governor for yet.
    unheard: BTreeMap<(u32, bool), u64>,
    lost_ns: u64,
    stall_ns: u64,
    longest_stall_ns: u64,
}

impl World {
    /// Runs the programs, which start up to 50 ms apart, to their ends.
    fn run(machine: Machine, programs: Vec<Program>, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut doubt = || 0.8 + 0.4 * random.f64();
        let (trap_ns, real_fast_path_ns) =
            (f64::from(machine.trap_ns) * doubt(), FAST_PATH_NS * doubt());
        let mut governor = Governor::new(machine.budget, 0, seed);
        governor.population.count = programs.len();
        let count = programs.len() as u64;
        let processes = (1..).zip(programs).map(|(pid, program)| {
            let mut estimator = Estimator::default();
            estimator.expect(PROBE, RUNTIME, machine.kind, false);
            governor.add((pid, PROBE), machine.kind);
            let delay_ns = u64::from(pid - 1) * 50_000_000 / count;
            Process { pid, program, delay_ns, done_ns: 0, probed: None, estimator }
        });
        let mut world = Self {
            machine,
            processes: processes.collect(),
            governor,
            dense: DenseCalls::default(),
            rows: Rows::default(),
            ticks: Vec::new(),
            random,
            real_hit_ns: trap_ns as u64 + u64::from(RUN_NS),
            real_fast_path_ns,
            now_ns: 0,
            unheard: BTreeMap::new(),
            lost_ns: 0,
            stall_ns: 0,
            longest_stall_ns: 0,
        };
        world.read_counters();
        while world.processes.iter().any(|it| it.own_ns(world.now_ns) < it.program.length_ns()) {
            world.step();
        }
        world.cut();
        world
    }

    fn step(&mut self) {
        self.obey();
        let is_probed = self.processes.iter().any(|process| process.probed.is_some());
        let steps = if is_probed { 1 } else { 4 };
        let (before_ns, lost_before_ns) = (self.now_ns, self.lost_ns);
        self.now_ns += steps * STEP_NS;
        (0..self.processes.len()).for_each(|index| self.make_calls(index, before_ns));
        let lost_ns = self.lost_ns - lost_before_ns;
        self.stall_ns = if lost_ns > STEP_NS / 2 { self.stall_ns + lost_ns } else { 0 };
        self.longest_stall_ns = self.longest_stall_ns.max(self.stall_ns);
        self.governor.advance(self.now_ns);
        if self.unheard.values().sum::<u64>() >= u64::from(gcprobe_ebpf::WAKE_NS)
            || self.governor.idle_ns() <= STEP_NS
        {
            for ((pid, in_window), cost_ns) in std::mem::take(&mut self.unheard) {
                self.governor.charge((pid, PROBE), in_window, cost_ns);
            }
        }
        let has_passed = |period_ns| before_ns / period_ns != self.now_ns / period_ns;
        let [is_sample_due, is_round_due, is_tick_due] =
            [CPU_PERIOD_NS, 100_000_000, TICK_NS].map(has_passed);
        if is_sample_due {
            self.sample_cpu();
        }
        if is_round_due {
            let busy_shares = self.processes.iter().filter_map(|process| {
                let (phase, _) = process.program.phase_at(process.own_ns(self.now_ns))?;
                Some((process.pid, phase.busy_share()))
            });
            self.governor.population.set_busy_shares(busy_shares.collect());
        }
        if is_tick_due {
            self.cut();
        }
    }

    fn obey(&mut self) {
        while let Some(action) = self.governor.next_action() {
            let (pid, probed) = match action {
                Action::Arm((pid, _)) => (pid, Some(false)),
                Action::Open { pid, .. } => (pid, Some(true)),
                Action::Disarm((pid, _)) => (pid, None),
                Action::Close(ref window) => (window.pid, None),
            };
            let Process { estimator, probed: state, .. } = &mut self.processes[pid as usize - 1];
            *state = probed;
            let mut cover = |it| estimator.set_coverage(PROBE, it, self.now_ns, &mut self.rows);
            match action {
                Action::Arm(_) => cover(Coverage::Armed),
                Action::Disarm(_) => cover(Coverage::Sampled),
                Action::Close(window) => estimator.close_window(&window, &mut self.rows),
                Action::Open { .. } => {
                    self.lost_ns += ARMING_NS;
                    self.governor.overhead(ARMING_NS);
                }
            }
        }
    }

    fn make_calls(&mut self, index: usize, since_ns: u64) {
        let process = &mut self.processes[index];
        let Some(in_window) = process.probed else { return };
        let thread = Thread { pid: process.pid, tid: process.pid };
        process.done_ns = process.done_ns.max(process.own_ns(since_ns));
        while let Some((own_ns, phase)) = process.program.next_call(process.done_ns)
            && let at_ns = own_ns + process.delay_ns
            && at_ns < self.now_ns
        {
            let hit = Hit { tid: thread.tid, at_ns, run_ns: RUN_NS, trap_ns: self.machine.trap_ns };
            let what = self.machine.sighting(phase, thread, at_ns);
            let sample = Sample { probe: PROBE, runtime: RUNTIME, thread, at_ns, what };
            process.estimator.hit(hit, in_window);
            process.estimator.observe(sample, in_window, Accuracy::Exact, &mut self.rows);
            *self.unheard.entry((thread.pid, in_window)).or_default() +=
                u64::from(hit.run_ns + hit.trap_ns);
            (process.done_ns, process.delay_ns) = (own_ns + 1, process.delay_ns + self.real_hit_ns);
            self.lost_ns += self.real_hit_ns;
        }
    }

    fn sample_cpu(&mut self) {
        for process in self.processes.iter_mut().filter(|process| process.probed.is_none()) {
            let at_ns = self.now_ns - self.random.u64(..CPU_PERIOD_NS.min(self.now_ns));
            if at_ns > process.delay_ns + process.done_ns
                && let Some((phase, true)) = process.program.phase_at(process.own_ns(at_ns))
                && let cold = if phase.busy_share() < IDLE_SHARE { 2.0 } else { 1.0 }
                && self.random.f64() < cold * self.real_fast_path_ns / phase.gap_ns as f64
            {
                let (at_ns, fast_paths) = (self.now_ns, CPU_PERIOD_NS as f64 / FAST_PATH_NS);
                let sample =
                    AllocatorSample { at_ns, path: AllocatorPath::Fast(phase.site), fast_paths };
                process.estimator.sampled_allocating(sample);
            }
        }
    }

    fn read_counters(&mut self) {
        for process in self.processes.iter_mut().filter(|_| self.machine.has_counters) {
            let calls = || process.program.calls_before(process.own_ns(self.now_ns));
            let counters = Counters {
                allocated_bytes: Some(calls().map(|(phase, calls)| calls * phase.bytes).sum()),
                collections: Some(calls().map(|(_, calls)| calls).sum()),
                ..Counters::default()
            };
            process.estimator.read_counters(RUNTIME, self.now_ns, counters);
        }
    }

    fn cut(&mut self) {
        self.read_counters();
        let start_ns = self.ticks.last().map_or(0, Tick::end_ns);
        let mut tick = Tick { start_ns, length_ns: self.now_ns - start_ns, ..Tick::default() };
        let mut peers = PeerRates::default();
        self.processes.iter_mut().for_each(|process| process.estimator.share_rates(&mut peers));
        for Process { pid, estimator, program, .. } in &mut self.processes {
            let busy_share = program.0.iter().map(Phase::busy_share).fold(0.0, f64::max);
            let span = start_ns..self.now_ns;
            let end = TickEnd { pid: *pid, span, busy_share, peers: &peers };
            let collections = self.machine.kind == ProbeKind::Collections;
            tick.gaps.extend(estimator.cut(&end, &mut self.dense, &mut self.rows).into_iter().map(
                |(_, accuracy)| crate::profile::Gap {
                    pid: *pid,
                    probe: Default::default(),
                    collections,
                    accuracy,
                },
            ));
        }
        self.dense.cut(&mut self.rows);
        self.rows.cut(&mut tick);
        self.ticks.push(tick);
    }
}

impl Process {
    fn own_ns(&self, at_ns: u64) -> u64 {
        at_ns.saturating_sub(self.delay_ns).max(self.done_ns)
    }
}

impl Machine {
    fn sighting(&self, phase: &Phase, thread: Thread, start_ns: u64) -> What {
        match self.kind {
            ProbeKind::Calls | ProbeKind::Copies | ProbeKind::Blocks => What::Allocation {
                site: phase.site,
                other: OTHER,
                size: phase.bytes,
                rounded: false,
                heap_bytes: self.has_counters.then_some(phase.bytes),
                batch: None,
            },
            ProbeKind::Collections => {
                let pause_ns = phase.gap_ns / 2 + u64::from(self.trap_ns + RUN_NS);
                let pause = Collection { thread, start_ns, pause_ns, count: 1, ..<_>::default() };
                What::Collection(pause.into())
            }
        }
    }
}
