//! Reports on a version 1 recording, each read by the tool that people would read it with.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use serde_json::Value;

use crate::support::{gcprobe, refusal_of, stdout_of, take_turn};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
/// Functions in the fixture, whose files and modules have the same names.
pub const MARKUP: &str = "</script><img src=x onerror=\"console.error(1)\">&amp;]]>";
const FORMULA: &str = "=1+1,\"quoted\";semi";
const CONTROLS: &str = "two\nlines\r\x1b[2J\u{202e}";
const CONTROLS_AS_TEXT: &str = r"two\nlines\r\u{1b}[2J\u{202e}";
const ALL_BYTES: u64 = 4_892_864_000;

/// gcprobe among the fixtures, with arguments that are split at spaces.
pub fn command(arguments: &str) -> Command {
    let mut command = gcprobe();
    command.current_dir(FIXTURES).args(arguments.split(' '));
    command
}

/// The exit code and stderr.
pub fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn json(options: &str) -> Value {
    let arguments = format!("report v1.gcprobe --format json {options}");
    serde_json::from_str(&stdout_of(&mut command(arguments.trim()))).unwrap()
}

fn sum(rows: &Value, field: &str) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row[field].as_u64().unwrap_or(0)).sum()
}

fn functions(report: &Value) -> Vec<&str> {
    let sites = report["sites"].as_array().unwrap();
    sites.iter().map(|site| site["function"].as_str().unwrap()).collect()
}

#[test]
fn a_version_1_file_keeps_its_figures() {
    let report = json("");
    let (buffer, walk) = (&report["sites"][0], &report["sites"][1]);
    assert_eq!((&report["schema"], &report["duration_s"]), (&1.into(), &20.0.into()));
    assert_eq!(report["lost_events"], 7);
    assert_eq!(sum(&report["sites"], "bytes"), ALL_BYTES);
    assert_eq!(buffer["bytes"], 45_500u64 * 65_536);
    assert_eq!(buffer["sizes"], serde_json::json!([[65_536, 45_500]]));
    assert_eq!(buffer["collections_triggered"], 200);
    assert_eq!(buffer["stack"][1]["function"], "read_channel");
    assert_eq!((&walk["accuracy"], &walk["live_bytes"]), (&"estimate".into(), &8192.into()));
    assert_eq!(report["gc"]["pause_ns"]["total"], 7_900_000_000u64);
    assert_eq!(report["lookups"][0]["distinct_keys"], 2);
    assert_eq!(report["sites"][6]["stack_truncated"], true);
    assert!([MARKUP, FORMULA, CONTROLS].iter().all(|name| functions(&report).contains(name)));
}

#[test]
fn a_selection_narrows_the_figures() {
    assert_eq!(json("--from 8s --to 10.5s")["gc"]["collections"], 60);
    assert_eq!(functions(&json("--function poll_")), ["new_buffer"]);
    assert_eq!(functions(&json("--module semi.so")), [FORMULA]);
    assert_eq!(functions(&json("--tid 4101")), ["walk"]);
    assert_eq!(functions(&json("--metric calls --top 1")), ["heartbeat"]);
    for by in ["function", "line", "module", "type"] {
        let groups = json(&format!("--group-by {by}"))["groups"].take();
        let own = groups.as_array().unwrap().iter().map(|group| group["self"].clone());
        assert_eq!(sum(&own.collect(), "bytes"), ALL_BYTES, "{by}");
    }
}

#[test]
fn go_tool_pprof_has_the_totals_of_the_json() {
    take_turn();
    let folder = tempfile::tempdir().unwrap();
    let profile = folder.path().join("out.pb.gz");
    stdout_of(command("report v1.gcprobe --top 6 -o").arg(&profile));
    let report = json("");
    let expected = [
        ("alloc_space", "B", sum(&report["sites"], "bytes")),
        ("alloc_objects", "", sum(&report["sites"], "calls")),
        ("inuse_space", "B", sum(&report["sites"], "live_bytes")),
        ("inuse_objects", "", sum(&report["sites"], "live_blocks")),
        ("pause", "ns", sum(&report["sites"], "collections_triggered") * 39_500_000),
        ("lookup", "ns", sum(&report["lookups"], "total_ns")),
        ("cpu", "ns", sum(&report["cpu"], "time_ns")),
    ];
    for (index, unit, total) in expected {
        let options = [format!("-sample_index={index}"), format!("-unit={unit}")];
        let top = stdout_of(
            Command::new("go")
                .args(["tool", "pprof", "-top", "-nodefraction=0"])
                .args(options)
                .arg(&profile),
        );
        assert!(top.contains(&format!(" of {total}{unit} total")), "{index} is not {total}: {top}");
        assert_eq!(top.contains(CONTROLS_AS_TEXT), index.starts_with("alloc"), "{top}");
    }
}

#[test]
fn a_csv_reader_gets_every_name_as_text() {
    for (options, name, bytes) in [("stack", "function", "bytes"), ("line", "name", "self_bytes")] {
        let table = stdout_of(command("report v1.gcprobe --format csv --group-by").arg(options));
        let mut reader = csv::Reader::from_reader(table.as_bytes());
        let rows: Vec<std::collections::HashMap<String, String>> =
            reader.deserialize().map(Result::unwrap).collect();
        assert_eq!(
            rows.iter().map(|row| row[bytes].parse::<u64>().unwrap()).sum::<u64>(),
            ALL_BYTES
        );
        for expected in [MARKUP, CONTROLS_AS_TEXT, &format!("'{FORMULA}")] {
            assert!(rows.iter().any(|row| row[name] == expected), "{expected}");
        }
        assert!(rows.iter().flat_map(|row| row.values()).all(|cell| !cell.starts_with('=')));
    }
}

/// The string value of an XPath expression.
fn xpath(svg: &Path, expression: &str) -> String {
    stdout_of(Command::new("xmllint").args(["--nonet", "--xpath", expression]).arg(svg))
        .trim()
        .into()
}

#[test]
fn an_xml_parser_reads_the_flame_graphs() {
    for arguments in ["report v1.gcprobe -o", "diff v1.gcprobe v1.gcprobe -o"] {
        let folder = tempfile::tempdir().unwrap();
        let svg = folder.path().join("flame.svg");
        stdout_of(command(arguments).arg(&svg));
        let title =
            |start| xpath(&svg, &format!("string(//*[name()='title'][starts-with(., '{start}')])"));
        assert!(title("</script>").starts_with(&MARKUP.replace(';', ":")));
        assert!(title("two").starts_with(CONTROLS_AS_TEXT));
        assert!(title("new_buffer").contains("estimate, 60.94%"));
        assert_eq!(xpath(&svg, "count(//*[name()='img'])"), "0");
    }
}

#[test]
fn folded_stacks_add_up_and_say_what_is_estimated() {
    let folded = stdout_of(&mut command("report v1.gcprobe --format folded"));
    let weight = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap();
    assert_eq!(folded.lines().map(weight).sum::<u64>(), ALL_BYTES);
    assert!(folded.contains("\nmain;poll_selector;read_channel;new_buffer 2981888000\n"));
    assert!(folded.contains("\n[estimate];main;walk;walk;walk 819200000\n"));
    assert!(folded.contains("\nmain;=1+1,\"quoted\":semi 209715200\n"));
}

#[test]
fn no_control_character_reaches_a_terminal() {
    assert!(stdout_of(&mut command("report v1.gcprobe -f json")).contains(r"\u001b[2J\u202e"));
    for arguments in [
        "report v1.gcprobe",
        "report v1.gcprobe --tree",
        "report v1.gcprobe --bottom-up",
        "report v1.gcprobe --group-by module",
        "report v1.gcprobe --format folded --group-by line",
        "annotate v1.gcprobe two",
        "diff v1.gcprobe v1.gcprobe --group-by stack",
    ] {
        let text = stdout_of(&mut command(arguments));
        assert!(text.contains(CONTROLS_AS_TEXT), "{arguments}: {text}");
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{arguments}");
    }
}

#[test]
fn annotate_counts_a_recursive_line_once_with_or_without_source() {
    let line_24 = |arguments| {
        let listing = stdout_of(&mut command(arguments));
        let line = listing.lines().find(|line| line.split(' ').any(|word| word == "24")).unwrap();
        Vec::from_iter(line.split_whitespace()).join(" ")
    };
    let figures = "~781 MiB ~200,000 ~8 KiB ~1.000 24";
    assert_eq!(line_24("annotate v1.gcprobe walk --unit s"), figures);
    assert_eq!(
        line_24("annotate v1.gcprobe walk --unit s --source-root ."),
        format!("{figures} walk(node->next);")
    );
}

#[test]
fn a_finding_fails_the_check_for_its_kind_and_time() {
    assert_eq!(json("")["findings"][0]["function"], "new_buffer");
    let (code, reason) = outcome(&mut command("report v1.gcprobe --fail-on leak,gc-thrash"));
    assert!(code == 3 && reason.contains("new_buffer"), "{reason}");
    assert_eq!(outcome(&mut command("report v1.gcprobe --fail-on lookup-storm")).0, 0);
    assert_eq!(outcome(&mut command("report v1.gcprobe --fail-on gc-thrash --to 8s")).0, 0);
}

#[test]
fn a_cut_off_recording_opens_with_a_warning_but_passes_no_check() {
    let whole = fs::read(Path::new(FIXTURES).join("v1.gcprobe")).unwrap();
    let cut = tempfile::NamedTempFile::new().unwrap();
    fs::write(&cut, &whole[..whole.len() - 20]).unwrap();
    let from_stdin = |arguments| {
        let mut command = command(arguments);
        command.stdin(File::open(&cut).unwrap());
        command
    };
    let (code, warning) = outcome(&mut from_stdin("report -"));
    assert!(code == 0 && warning.contains("cut off") && warning.contains("19 ticks"), "{warning}");
    assert!(stdout_of(command("report --format json").arg(cut.path())).contains("cut off"));
    assert_eq!(outcome(&mut from_stdin("report - --fail-on leak")).0, 1);
    assert_eq!(outcome(&mut from_stdin("diff v1.gcprobe - --fail-over 50%")).0, 1);
}

#[test]
fn mistakes_get_one_line_with_the_fix() {
    for (arguments, fix) in [
        ("report v1.gcprobe -o service.c --format text", "--force"),
        ("report v1.gcprobe -o out.pdf", "--format"),
        ("report v1.gcprobe --from 1m", "ends at 20 s"),
        ("report v1.gcprobe --pid 1", "without --pid"),
        ("report v1.gcprobe -o /dev/full", "No space left"),
        ("diff v1.gcprobe v1.gcprobe -o ./v1.gcprobe --format text", "would be lost"),
        ("annotate v1.gcprobe missing", "--group-by function"),
        ("diff v1.gcprobe v1.gcprobe --format csv", "text, json or svg"),
    ] {
        let error = refusal_of(&mut command(arguments));
        assert!(error.contains(fix), "{arguments}: {error}");
    }
    assert_eq!(outcome(&mut command("diff v1.gcprobe v1.gcprobe --fail-over 10")).0, 2);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    for format in ["text", "json", "csv", "folded", "pprof", "svg", "html"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let report = || command(&format!("report v1.gcprobe --format {format}"));
        assert_eq!(outcome(report().stdout(writer)), (0, outcome(&mut report()).1));
    }
}

#[test]
fn annotate_takes_a_place_as_a_finding_or_a_compiler_prints_it() {
    let by_name = stdout_of(&mut command("annotate v1.gcprobe new_buffer"));
    for place in ["service.c:4", "./service.c:5", "/src/service.c:4:12", "/home/me/src/service.c:4"]
    {
        assert_eq!(
            stdout_of(&mut command(&format!("annotate v1.gcprobe {place}"))),
            by_name,
            "{place}"
        );
    }
    for place in ["vice.c:4", "service.c:900"] {
        let said = refusal_of(&mut command(&format!("annotate v1.gcprobe {place}")));
        assert!(said.contains("--group-by line"), "{said}");
    }
}

#[test]
fn a_check_can_be_per_unit_of_work() {
    let code = |per| {
        outcome(&mut command(&format!("diff v1.gcprobe v1.gcprobe --fail-over 10% --per {per}"))).0
    };
    assert_eq!(["100,200", "200,100", "1,000,2,000"].map(code), [0, 3, 2]);
}
