//! The HTML report in a real browser.

use serde_json::json;
use tempfile::TempDir;

use crate::{
    reports::{MARKUP, command},
    support::{Browser, stdout_of},
};

/// Of a fixture, with the folder that it is in.
fn page_of(arguments: &str) -> (Browser, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.html");
    stdout_of(command(&format!("report {arguments} -o")).arg(&path));
    (Browser::open(&format!("file://{}", path.display())), folder)
}

#[test]
fn the_page_sorts_searches_and_zooms_offline() {
    let (mut page, folder) = page_of("v1.gcprobe --metric bytes --with-source --source-root .");
    let url = format!("file://{}/report.html", folder.path().display());

    assert!(page.texts("#sites code").contains(&MARKUP.into()));
    assert!(page.texts("#flame div").contains(&MARKUP.into()));
    assert_eq!(page.evaluate("document.images.length"), 0);
    assert!(page.texts(".code").contains(&"    return GC_malloc_atomic(BUFFER_BYTES);".into()));

    assert_eq!(page.texts("#sites code")[0], "new_buffer");
    page.click("#sites th button", "calls");
    assert_eq!(page.texts("#sites code")[..3], ["heartbeat", "walk", "new_buffer"]);
    page.click("#sites th button", "calls");
    assert_eq!(page.texts("#sites code").last().unwrap(), "heartbeat");
    page.click("#sites code", "heartbeat");
    assert_eq!(page.texts("#sites li"), ["heartbeat (service.c:18)", "main (service.c:31)"]);

    page.click("#flame div", "poll_selector");
    assert_eq!(
        page.texts("#flame div"),
        ["all", "main", "poll_selector", "read_channel", "new_buffer"]
    );
    page.click("#metrics button", "CPU time");
    assert!(page.texts("#flame div").contains(&"GC_mark_from".into()));

    page.evaluate("document.getElementById('search').focus()");
    page.call("Input.insertText", json!({"text": "READ_ch"}));
    assert_eq!(page.texts("#sites code"), ["new_buffer"]);
    assert_eq!(page.texts("#flame .match"), ["read_channel"]);

    let events =
        |method: &'static str| page.events.iter().filter(move |event| event["method"] == method);
    for complaint in ["Runtime.consoleAPICalled", "Runtime.exceptionThrown", "Log.entryAdded"] {
        assert_eq!(events(complaint).next(), None);
    }
    let requests =
        events("Network.requestWillBeSent").map(|event| &event["params"]["request"]["url"]);
    assert_eq!(Vec::from_iter(requests), [&url]);
}

#[test]
fn the_page_has_no_source_unless_asked() {
    let page = stdout_of(&mut command("report v1.gcprobe --format html"));
    assert!(page.contains("/src/service.c") && page.contains("--with-source adds their text"));
}

#[test]
fn all_works_by_keyboard_and_the_header_hides_no_focus() {
    let (mut page, _folder) = page_of("v1.gcprobe --metric bytes");
    page.resize(500, 600);
    let is_hidden = "(it => it.closest('main') && it.getBoundingClientRect().top < \
        document.querySelector('nav').offsetHeight)(document.activeElement)";
    let has_focus = |page: &mut Browser, selector: &str| {
        page.evaluate(&format!("document.activeElement.matches({selector:?})")) == true
    };
    let go_to = |page: &mut Browser, key, selector| {
        let reached = (0..100).any(|_| {
            page.press(key);
            assert_ne!(page.evaluate(is_hidden), true, "on the way to {selector}");
            has_focus(page, selector)
        });
        assert!(reached, "{selector}");
    };
    go_to(&mut page, "Tab", ".chart");
    page.press("ArrowRight");
    assert!(page.texts(".chart output")[0].ends_with("at 0:00"));

    go_to(&mut page, "Tab", "#flame");
    ["ArrowDown", "ArrowDown", "Enter"].iter().for_each(|key| page.press(key));
    assert_eq!(
        page.texts("#flame div"),
        ["all", "main", "poll_selector", "read_channel", "new_buffer"]
    );
    page.press("Escape");
    assert!(page.texts("#flame div").contains(&"walk".into()));

    go_to(&mut page, "Tab", "#sites .opens");
    page.press("Enter");
    assert_eq!(page.texts("#sites li")[0], "new_buffer (service.c:4)");
    go_to(&mut page, "Tab", "#lookups .opens");
    go_to(&mut page, "Shift+Tab", ".chart");
}

#[test]
fn a_search_leaves_the_page_in_place_and_says_when_nothing_matches() {
    let (mut page, _folder) = page_of("v1.gcprobe");
    page.evaluate("scrollTo(0, 300); document.getElementById('search').focus()");
    for text in ["n", "o such function"] {
        page.call("Input.insertText", json!({"text": text}));
        page.settle();
        assert_eq!(page.evaluate("scrollY"), 300);
    }
    assert_eq!(page.texts("#no-match"), ["No function matches."]);
    assert_eq!(page.texts("#sites .problem"), ["No row matches the search."]);
}

#[test]
fn nothing_is_cut_off_in_a_narrow_window_or_in_print() {
    let (mut page, _folder) = page_of("v1.gcprobe --with-source --source-root .");
    page.evaluate("document.querySelectorAll('.opens').forEach(row => row.click())");
    let cut = "[...document.querySelectorAll('html, .card, .caveats')].filter(it => \
        it.scrollWidth > it.clientWidth + 1 || (it.tagName != 'HTML' && it.scrollHeight > it.clientHeight + 1)\
        ).map(it => it.innerText.slice(0, 60))";
    for (media, width) in [("screen", 360), ("screen", 800), ("print", 720), ("print", 1100)] {
        page.call("Emulation.setEmulatedMedia", json!({"media": media}));
        page.resize(width, 800);
        assert_eq!(page.evaluate(cut), json!([]), "{media}, {width} px");
    }
}

#[test]
fn it_opens_on_the_metric_of_its_finding_and_its_parts_agree() {
    for (name, metric, chart, tile) in [
        ("leak", "Live bytes", "Live bytes", "Not yet freed"),
        ("lookup", "Time in lookups", "Time in lookups", "Time in lookups"),
        ("storm", "Collection pauses", "Time paused", "Time paused"),
    ] {
        let (mut page, _folder) = page_of(&format!("released/f173192-{name}.gcprobe"));
        assert_eq!(page.texts("#metrics [aria-pressed=true]"), [metric]);
        assert!(page.texts(".chart figcaption")[0].starts_with(chart));
        let tiles = page.texts(".tiles .card > :is(:first-child, strong)");
        let figure = &tiles[tiles.iter().position(|it| it == tile).unwrap() + 1];
        let all = page.texts("#flame-status").remove(0);
        match name {
            "leak" => assert_eq!(all, format!("all: {figure}, 100%")),
            "storm" => {
                assert_eq!(page.texts("#collections .share"), [figure.trim_start_matches('~')])
            }
            _ => assert!(page.texts("#lookups tbody").concat().contains("dladdr")),
        }
    }
}
