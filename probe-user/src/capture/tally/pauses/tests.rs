use super::*;

static ANY_THREAD: PauseMarkers =
    PauseMarkers { is_per_thread: false, is_reentrant: true, ..PauseMarkers::on_one_thread(&[]) };
static PHASED: PauseMarkers =
    PauseMarkers { lone_phase_kind: Some("incremental"), ..PauseMarkers::on_one_thread(&[]) };

type Step = (Signal, Option<Counts>, Option<u64>);

/// One marker a nanosecond. Unless pauses are per thread, each is on another thread.
fn play(markers: &'static PauseMarkers, steps: impl Iterator<Item = Step>) -> Vec<Collection> {
    let mut tracker = PauseTracker::default();
    let ended = (0..).zip(steps).flat_map(|(at, (signal, counts, frame))| {
        tracker.mark(MarkerHit {
            runtime: RuntimeId(0),
            markers,
            signal,
            thread: Thread { pid: 1, tid: if markers.is_per_thread { 1 } else { at } },
            at_ns: at.into(),
            frame,
            detail: Detail { counts, ..Detail::default() },
            trigger: None,
        })
    });
    ended.collect()
}

fn times(pauses: &[Collection]) -> Vec<(u64, u64, u64)> {
    pauses.iter().map(|pause| (pause.start_ns, pause.pause_ns, pause.count)).collect()
}

fn pauses(markers: &[(Signal, Option<Counts>)]) -> Vec<(u64, u64, u64)> {
    times(&play(&ANY_THREAD, markers.iter().map(|&(signal, counts)| (signal, counts, None))))
}

#[test]
fn nested_markers_are_one_pause_and_a_stray_end_is_none() {
    let (begin, end) = ((Signal::Begin(None), None), (Signal::End(None), None));
    assert_eq!(pauses(&[end, begin, begin, end, end, begin, end]), [(1, 3, 1), (5, 1, 1)]);
}

#[test]
fn one_stop_may_hold_two_collections() {
    let (stop, end) = ((Signal::Begin(None), Some(Counts::Nothing)), (Signal::End(None), None));
    let next = (Signal::Collect, Some(Counts::Collection));
    assert_eq!(pauses(&[stop, next, (Signal::Collect, None), next, end]), [(1, 2, 1), (3, 1, 1)]);
    assert_eq!(pauses(&[next, stop, end]), [(1, 1, 1)]);
}

#[test]
fn a_stop_counts_as_what_its_markers_say() {
    let (stop, end) = ((Signal::Begin(None), Some(Counts::Nothing)), (Signal::End(None), None));
    let further = (Signal::During, Some(Counts::FurtherPause));
    assert_eq!(pauses(&[further, stop, end, stop, further, end]), [(3, 2, 0)]);
}

const ENTER: Step = (Signal::Begin(None), Some(Counts::Nothing), Some(900));
const LEAVE: Step = (Signal::End(None), None, Some(900));
const MARK: Step = (Signal::Begin(Some("mark")), None, Some(800));
const MARKED: Step = (Signal::End(Some("mark")), Some(Counts::Collection), Some(800));
const SWEEP: Step = (Signal::Begin(Some("sweep")), None, Some(800));
const SWEPT: Step = (Signal::End(Some("sweep")), Some(Counts::FurtherPause), Some(800));

#[test]
fn a_shared_return_ends_nothing_and_a_declined_collection_is_none() {
    let (other_leave, other_marked) = ((LEAVE.0, None, Some(700)), (MARKED.0, MARKED.1, Some(700)));
    let steps = [ENTER, other_marked, LEAVE, ENTER, MARK, other_leave, MARKED, LEAVE];
    let pauses = play(&PHASED, steps.into_iter());
    assert_eq!(times(&pauses), [(3, 4, 1)]);
    assert_eq!(pauses[0].phases, [Phase { name: "mark".into(), duration_ns: 2 }]);
}

#[test]
fn a_lost_end_costs_only_its_own_collection() {
    let deeper = [(ENTER.0, ENTER.1, Some(850)), MARK, MARKED, (LEAVE.0, None, Some(850))];
    let pauses = play(&PHASED, [ENTER, MARK].into_iter().chain(deeper));
    assert_eq!(times(&pauses), [(2, 3, 1)]);
}

#[test]
fn phases_on_their_own_are_incremental_once_they_recur() {
    let pauses = play(&PHASED, [MARK, MARKED, SWEEP, SWEPT].repeat(2).into_iter());
    assert_eq!(times(&pauses), [(0, 1, 1), (2, 1, 0), (4, 1, 1), (6, 1, 0)]);
    let kinds = Vec::from_iter(pauses.iter().map(|pause| pause.kind.as_deref()));
    assert_eq!(kinds, [None, None, Some("incremental"), Some("incremental")]);
}
