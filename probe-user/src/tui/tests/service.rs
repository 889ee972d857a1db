//! An imaginary service: calm for ten seconds, then a lookup storm, calm again, then GC thrash.

use crate::profile::{scenario::*, *};

pub const TICK_NS: u64 = SECOND_NS / 2;
pub const TICKS: u64 = 80;
const WORKER: Thread = Thread { pid: MAIN_THREAD.pid, tid: 4107 };

pub const SOURCE: &str = "#include <gc.h>

void *new_buffer(void) {
\treturn GC_malloc_atomic(65536);
}

void read_channel(struct channel *channel) {
\tchannel->buffer = new_buffer();
\tchannel->header = parse_header(channel);
}
";

pub fn ticks() -> Vec<Tick> {
    let mut scenario = Scenario::default();
    let boehm = scenario.runtime("boehm");
    let polling = "read_channel:8 < poll_selector:31 < main:52";
    let buffer = scenario.site("boehm", "GC_malloc_atomic", &format!("new_buffer:4 < {polling}"));
    let header = scenario.site(
        "boehm",
        "GC_malloc",
        "parse_header:17 < read_channel:9 < poll_selector:31 < main:52",
    );
    let log = scenario.site("glibc", "malloc", "format_line:70 < log_request:75 < worker:90");
    let hostile = scenario.site("glibc", "calloc", "evil\x1b[2J\n名前:99 < worker:91");
    let caller = scenario.site("loader", "dladdr", "find_caller:80 < call_native:84 < worker:92");
    let keys =
        ["sqlite3_step", "png_read_row"].map(|name| scenario.key(name, "/usr/lib/libext.so"));
    let buffer_stack = scenario.catalog[buffer].stack;
    let marking = in_collector(
        &mut scenario,
        buffer_stack,
        &["GC_mark_from", "GC_collect_or_expand", "GC_alloc_large"],
    );
    let working = scenario.catalog[log].stack;
    let tick = |index: u64| {
        let mut tick = scenario.tick(TICK_NS);
        let (at_ns, wobble) = (tick.start_ns, 90 + index * 37 % 20);
        let calls = |site, thread, calls, size| Allocations {
            thread,
            example: Some(Call { at_ns: at_ns + wobble * 1_000_000, bytes: size }),
            ..allocations(site, calls * wobble / 100, size)
        };
        let cpu = |stack, activity, ms: u64| CpuTime {
            stack,
            thread: MAIN_THREAD,
            activity,
            time_ns: ms * 1_000_000,
        };
        tick.overhead_ns = TICK_NS / 80;
        tick.processes[0].heap_bytes = Some((12 + index / 20) << 20);
        tick.allocations = vec![
            calls(header, MAIN_THREAD, 9000, 200 << (index % 4)),
            Allocations { accuracy: Accuracy::Estimate, ..calls(log, WORKER, 4000, 480) },
            calls(hostile, WORKER, 10, 32),
        ];
        tick.cpu = vec![cpu(working, Activity::Program, 40), cpu(working, Activity::Allocator, 10)];
        if index == 0 {
            tick.processes[0].new_threads = vec![(4100, "service".into()), (4107, "worker".into())];
            tick.notes =
                vec!["libext.so has no symbols, so its frames are shown as offsets".into()];
        }
        if (20..36).contains(&index) {
            tick.lookups = vec![Lookups {
                site: caller,
                thread: WORKER,
                calls: 9000,
                total_ns: 9000 * 400 * wobble,
                latencies_ns: [(38_000, 8000), (52_000, 900), (210_000, 100)].into_iter().collect(),
                keys: vec![(keys[0], 6000), (keys[1], 3000)],
                ..Lookups::default()
            }];
        }
        if index >= 56 {
            tick.allocations.push(calls(buffer, MAIN_THREAD, 19_000, 65_536));
            tick.cpu.push(cpu(marking, Activity::Collector(Some("mark".into())), 450));
            let collection = |nth: u64| {
                let pause_ns = 4_200_000 + (nth * 7919 + index * 131) % 1500 * 1000;
                Collection {
                    runtime: boehm,
                    thread: MAIN_THREAD,
                    start_ns: at_ns + nth * 5_500_000,
                    pause_ns,
                    count: 1,
                    phases: vec![Phase { name: "mark".into(), duration_ns: pause_ns / 10 * 9 }],
                    trigger: Some(buffer_stack),
                    allocated_since_last: Some(13 << 20),
                    heap_bytes: tick.processes[0].heap_bytes,
                    ..Collection::default()
                }
            };
            tick.collections = (0..90).map(collection).collect();
        }
        tick
    };
    (0..TICKS).map(tick).collect()
}

fn in_collector(scenario: &mut Scenario, caller: StackId, functions: &[&str]) -> StackId {
    let frame = |&function: &&str| {
        let module = Some("/usr/lib/libgc.so.1".into());
        scenario.frame(Frame {
            function: function.into(),
            module,
            kind: FrameKind::Collector,
            ..Frame::default()
        })
    };
    let mut frames: Vec<_> = functions.iter().map(frame).collect();
    frames.extend(&scenario.catalog[caller].frames);
    scenario.stack_of(frames)
}
