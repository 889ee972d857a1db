use std::time::{Duration, UNIX_EPOCH};

use proptest::{prelude::*, sample::Index};

use super::*;
use crate::profile::{scenario::*, *};

/// A capture in which every field of the model has a value of its own.
pub(super) fn sample() -> (Header, Vec<Tick>) {
    let header = Header {
        target: "--pid 4100".into(),
        host: "web-1".into(),
        started: UNIX_EPOCH + Duration::new(1_790_000_000, 123),
        budget: Some(0.02),
        leaks: true,
        min_size: 16,
    };
    let mut scenario = Scenario::default();
    let ticks = (1..=4).map(|round| tick_of_everything(&mut scenario, round)).collect();
    (header, ticks)
}

fn tick_of_everything(scenario: &mut Scenario, round: u64) -> Tick {
    let frame = Frame {
        inlined: true,
        kind: FrameKind::Wrapper,
        line: Some(0),
        first_line: Some(3),
        ..Frame::default()
    };
    scenario.frame(frame);
    let site = scenario.site("boehm", "GC_malloc", &format!("grow_{round}:7 < main:20"));
    let lookup = scenario.site("loader", "dladdr", "find_caller:31 < main:22");
    let (key, Site { stack, probe, .. }) =
        (scenario.key("f", "libf.so"), scenario.catalog[site].clone());
    let mut tick = scenario.tick(SECOND_NS);
    tick.new_names.stacks[0].truncated = true;
    tick.new_names.sites[0].type_name = Some("Buffer".into());
    let (thread, accuracy) = (Thread { pid: 4100, tid: 4101 }, Accuracy::Estimate);
    let process = &mut tick.processes[0];
    (process.uid, process.heap_bytes) = (33, Some(0));
    process.new_threads = vec![(4101, "worker".into())];
    let (name, enforced_by) = ("-XX:Direct".into(), Some("reserve".into()));
    process.vitals = Vitals {
        page_faults: Some(round),
        system_ns: 13,
        stalled_ns: 14,
        used_bytes: Some(15),
        memory: Some(crate::profile::Memory {
            anonymous_bytes: 21,
            file_bytes: 22,
            shared_bytes: 23,
            swapped_bytes: 24,
            stack_bytes: Some(25),
            managed_bytes: None,
            allocated_bytes: Some(0),
            held_bytes: Some(26),
            absent_bytes: 27,
        }),
        first_memory: None,
        grows_by_garbage: true,
        limits: vec![Limit {
            name,
            kind: LimitKind::OffHeap,
            value: 16,
            default: Some(17),
            enforced_by,
        }],
        unseen: vec![Unseen::new("a heap", "It is unknown.")],
    };
    let sizes: Distribution = [(24, 3), (4096, round)].into_iter().collect();
    let example = Some(Call { at_ns: 17, bytes: 25 });
    tick.allocations = vec![
        allocations(site, round, 64),
        Allocations {
            site,
            thread,
            calls: 9,
            bytes: u64::MAX,
            rounded: true,
            accuracy,
            sizes: sizes.clone(),
            example,
        },
    ];
    tick.collections = vec![
        Collection::default(),
        Collection {
            runtime: RuntimeId(1),
            thread,
            start_ns: 5,
            pause_ns: 6_000,
            count: 2,
            accuracy: Accuracy::AtLeast,
            kind: Some("full".into()),
            cause: Some("".into()),
            explicit: true,
            phases: vec![Phase { name: "mark".into(), duration_ns: 4_000 }],
            trigger: Some(stack),
            allocated_since_last: Some(7),
            heap_bytes: Some(8),
            used_bytes: Some(9),
            freed_objects: Some(0),
        },
    ];
    let (keys, latencies_ns) = (vec![(key, 4)], sizes);
    tick.lookups = vec![Lookups {
        site: lookup,
        thread,
        calls: 5,
        total_ns: 900,
        accuracy,
        latencies_ns,
        keys,
        more_keys: true,
    }];
    let activities = wire::ACTIVITIES.into_iter().chain([Activity::Collector(Some("mark".into()))]);
    tick.cpu =
        activities.map(|activity| CpuTime { stack, thread, activity, time_ns: 10 }).collect();
    let live =
        |basis| Live { site, pid: 4100, bytes: 1, blocks: 2, peak_bytes: 3, short_lived: 4, basis };
    tick.live = wire::BASES.map(live).into();
    tick.gaps = vec![Gap { pid: 4100, probe, collections: true, accuracy }];
    Tick { lost_events: 11, overhead_ns: 12, notes: vec![format!("note {round}")], ..tick }
}

/// The recording, and where the header's frame and each tick's ends.
fn written(header: &Header, ticks: &[Tick]) -> (Vec<u8>, Vec<usize>) {
    let mut writer = Writer::new(Vec::new(), header).unwrap();
    let mut ends = vec![writer.bytes_written() as usize];
    for tick in ticks {
        writer.write(tick).unwrap();
        ends.push(writer.bytes_written() as usize);
    }
    (writer.finish().unwrap(), ends)
}

/// The ticks that could be read, and the error that ended them.
pub(super) fn read(bytes: &[u8]) -> (Vec<Tick>, Option<String>) {
    let mut ticks = Vec::new();
    let result = Reader::new(bytes, "sample".into())
        .and_then(|mut reader| reader.try_for_each(|tick| tick.map(|tick| ticks.push(tick))));
    (ticks, result.err().map(|error| format!("{error:#}")))
}

/// A recording whose checksums are right, whatever its one tick holds.
fn with_frame(plain: &[u8]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &sample().0).unwrap();
    writer.frames.write(plain).unwrap();
    writer.finish().unwrap()
}

#[test]
fn every_field_comes_back() {
    let (header, ticks) = sample();
    let (bytes, _) = written(&header, &ticks);
    assert_eq!(Reader::new(&*bytes, "sample".into()).unwrap().header(), &header);
    assert_eq!(read(&bytes), (ticks, None));
}

#[test]
fn a_cut_anywhere_keeps_every_whole_frame_and_warns() {
    let (header, ticks) = sample();
    let (bytes, ends) = written(&header, &ticks);
    for length in 1..bytes.len() {
        let (kept, error) = read(&bytes[..length]);
        assert_eq!(kept, ticks[..ends[1..].partition_point(|&end| end <= length)]);
        assert!(error.unwrap().contains("cut off"));
    }
}

#[test]
fn a_missing_frame_and_trailing_data_are_noticed() {
    let (header, ticks) = sample();
    let (bytes, ends) = written(&header, &ticks);
    let (kept, error) = read(&[&bytes[..ends[3]], &bytes[ends[4]..]].concat());
    assert!(kept == ticks[..3] && error.unwrap().contains("damaged"));
    let (kept, error) = read(&bytes.repeat(2));
    assert!(kept == ticks && error.unwrap().contains("follows the end"));
}

#[test]
fn foreign_newer_and_absurd_files_are_refused_by_name() {
    let error = |bytes: &[u8]| read(bytes).1.unwrap();
    assert!(error(b"").contains("empty"));
    assert!(error(b"{\"schema\": 1}").contains("not a gcprobe recording"));
    assert!(error(b"\x89GCPROBE\x03\0\0\0").contains("newer gcprobe"));
    let lengths = [[0xff; 8].as_slice(), &[0; 4]].concat();
    let crc = crc32fast::hash(&[&12u64.to_le_bytes(), &*lengths].concat()).to_le_bytes();
    assert!(
        error(&[b"\x89GCPROBE\x01\0\0\0", &*lengths, &crc].concat()).contains("limit of 64 MiB")
    );
    let empty_collection = [12 << 3 | 2, 0];
    assert!(
        error(&with_frame(&empty_collection.repeat(3_000_000))).contains("rows, past the limit")
    );
}

#[test]
fn a_small_file_that_would_unfold_to_gigabytes_is_refused() {
    let error = |name_bytes, depth, stacks| {
        let stack = || wire::Stack { frames: vec![0; depth], truncated: false };
        let tick = wire::Tick {
            texts: vec!["x".repeat(name_bytes)],
            frames: vec![wire::Frame { function: 1, ..<_>::default() }],
            stacks: std::iter::repeat_with(stack).take(stacks).collect(),
            ..<_>::default()
        };
        read(&with_frame(&tick.encode_to_vec())).1.unwrap_or_default()
    };
    assert!(error(1, 20_001, 1).contains("20001 frames, past the limit"));
    assert!(error((1 << 20) + 1, 1, 1).contains("past the limit of 1 MiB"));
    assert!(error(1 << 20, 10_000, 1).contains("unfolds past the limit"));
    assert!(error(1 << 20, 1, 10_000).contains("unfolds past the limit"));
    assert_eq!(error(2000, 256, 100), "");
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_never_gives_a_wrong_tick(
        splices in prop::collection::vec((any::<Index>(), 0..40usize, prop::collection::vec(any::<u8>(), 0..8)), 0..3),
        (flipped, bit) in (any::<Index>(), 0..8u8),
    ) {
        let (header, ticks) = sample();
        let (whole, _) = written(&header, &ticks);
        let mut bytes = whole.clone();
        *flipped.get_mut(&mut bytes) ^= 1u8 << bit;
        for (at, removed, inserted) in splices {
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + removed), inserted);
        }
        let (kept, error) = read(&bytes);
        prop_assert!(ticks.starts_with(&kept));
        prop_assert_eq!(error.is_none(), bytes == whole);
    }
}
