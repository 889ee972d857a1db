//! `gcprobe heap`, against each allocator's own totals and what the workloads know that they hold.

use std::{fs, net::TcpListener, os::unix::process::CommandExt, process::Command};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::*;

fn kept(name: &str) -> Kept {
    Kept::start(Command::new(workload(name)).arg("16"))
}

fn waiting(command: &mut Command) -> Running {
    let service = ready(command);
    wait_until_asleep(service.pid());
    service
}

#[test]
fn glibc_has_all_arenas_and_mapped_chunks_and_its_caches_are_free() {
    let census = kept("kept").assert_census("glibc");
    assert_eq!(census.holder("by_key").blocks, 40_001);
    assert_eq!(census.holder("catalog").path, ["catalog", "256 B (linked)"]);
    assert_near("untouched", census.holder("untouched").bytes as f64, (64 << 20) as f64, 0.001);
    // Its scraps are in the thread's cache and in a fastbin.
    assert!(
        census.types.iter().all(|row| row.size != 80 && row.name.is_none()),
        "{:#?}",
        census.types
    );
}

#[test]
fn a_stripped_static_glibc_gives_the_same_by_addresses() {
    let census = kept("kept_stripped").assert_census("glibc");
    assert!(census.holders[0].name.starts_with("kept_stripped+0x"), "{:?}", census.holders[0]);
}

#[test]
fn jemalloc_has_its_slabs_and_large_blocks_and_its_caches_are_free() {
    let census = kept("kept_jemalloc").assert_census("jemalloc");
    assert_eq!(census.holder("by_key").blocks, 40_001);
    assert!(census.types.iter().all(|row| row.size != 80), "{:#?}", census.types);
}

#[test]
fn boehm_has_its_kinds_whether_shared_or_linked_in_and_stripped() {
    for name in ["kept_boehm", "kept_boehm_stripped"] {
        let census = kept(name).assert_census("boehm");
        let kinds = [248, 500].map(|size| census.sized(size).name.as_deref());
        assert_eq!(kinds, [Some("normal"), Some("atomic")]);
    }
}

#[test]
fn classes_are_named_by_their_vtables_with_or_without_symbols() {
    for name in ["classes", "classes_stripped"] {
        let census = Census::of(waiting(&mut Command::new(workload(name))).pid());
        let class = |name: &str| {
            let row = census.types.iter().find(|row| row.name.as_deref() == Some(name));
            row.unwrap_or_else(|| panic!("no {name} in {:#?}", census.types))
        };
        assert_eq!(
            (class("shop::Order").blocks, class("shop::Order").unreachable_bytes),
            (3000, Some(0))
        );
        assert_eq!(class("shop::Box<int>").blocks, 500);
        assert_near(
            "receipts",
            class("(anonymous namespace)::Receipt").unreachable_blocks(),
            2000.0,
            0.01,
        );
        assert_eq!(census.holders[0].path[2], "shop::Order (96 B)");
        if name == "classes" {
            assert_eq!(
                (census.holder("shop::orders").blocks, census.holder("journal").blocks),
                (3501, 1000)
            );
        }
    }
}

#[test]
fn a_heap_that_moves_has_its_leak_unreachable_and_its_sessions_held() {
    for name in ["kept", "kept_jemalloc"] {
        let mut service = kept(name);
        service.tell("work");
        let before = wait_for("a leak", || {
            Some(service.tell("totals")).filter(|it| it["audits"].as_u64() > Some(5000))
        });
        let census = Census::of(service.0.pid());
        let after = service.tell("rest");
        let is_between = |blocks: f64, name: &str| {
            (before[name].as_f64().unwrap() * 0.95..=after[name].as_f64().unwrap() + 2.0)
                .contains(&blocks)
        };
        assert_eq!(census.accuracy, Accuracy::Estimate);
        assert!(
            is_between(census.sized(104).unreachable_blocks(), "audits"),
            "{census:#?} {before} {after}"
        );
        assert!(
            is_between(census.holder("server").blocks as f64, "sessions"),
            "{census:#?} {before} {after}"
        );
        assert_eq!(census.sized(184).unreachable_bytes, Some(0));
        assert_near("the catalog", census.holder("catalog").bytes as f64, 16e6, 0.1);
    }
}

#[test]
fn fragmentation_is_explained_and_its_cure_is_not() {
    let text = |arguments: &[&str]| {
        stdout_of(&mut heap_of(waiting(Command::new(workload("pinned")).args(arguments)).pid()))
    };
    let (sick, cured) = (text(&[]), text(&["cured"]));
    assert!(sick.contains("Fragmentation: 48 MiB") && sick.contains("24 holes"), "{sick}");
    assert!(sick.contains("MALLOC_MMAP_THRESHOLD_") && sick.contains("entries -> 208 B"), "{sick}");
    assert!(!sick.contains("Unreachable:") && !cured.contains("Fragmentation"), "{sick}{cured}");
}

#[test]
fn memory_that_is_in_no_heap_is_pointed_out() {
    let census =
        Census::of(waiting(Command::new(workload("pinned")).args(["cured", "mapped"])).pid());
    assert_eq!(census.accuracy, Accuracy::Exact);
    assert!(
        census.notes[0].starts_with("≥32") && census.notes[0].contains("no heap"),
        "{census:?}"
    );
}

#[test]
fn the_target_is_not_woken_and_no_page_is_faulted_in_or_unshared() {
    for name in ["kept", "kept_jemalloc", "kept_boehm"] {
        let mut service = kept(name);
        let child = service.tell("fork")["pid"].as_u64().unwrap() as u32;
        wait_until_asleep(child);
        let footprint = || {
            let read = |file| fs::read_to_string(format!("/proc/{child}/{file}")).unwrap();
            let text = read("smaps_rollup") + &read("status");
            ["Rss:", "Pss_Anon:", "VmPTE:", "voluntary_ctxt_switches:"].map(|field| {
                let value = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
                value.trim_end_matches("kB").trim().parse::<u64>().unwrap()
            })
        };
        wait_until_asleep(service.0.pid());
        let before = footprint();
        assert!(Census::of(child).holder("catalog").bytes > 16_000_000);
        let after = footprint();
        assert!(after.iter().zip(before).all(|(&now, then)| now <= then), "{before:?} {after:?}");
    }
}

#[test]
fn contents_stay_out_and_names_stay_text() {
    let service = kept("kept");
    for format in ["text", "json"] {
        let output = stdout_of(heap_of(service.0.pid()).args(["--format", format]));
        assert!(
            output.contains("[2J") && !output.contains('\x1b') && !output.contains("4111"),
            "{output}"
        );
    }
}

#[test]
fn a_broken_chain_is_counted_and_the_rest_is_read() {
    let mut service = kept("kept");
    let truth = service.tell("smash");
    wait_until_asleep(service.0.pid());
    let census = Census::of(service.0.pid());
    assert_eq!(census.accuracy, Accuracy::Estimate);
    assert!(census.notes[0].contains("in 1 place, where it may be corrupt"), "{:?}", census.notes);
    assert_near("in use", census.used_bytes as f64, truth["used"].as_f64().unwrap(), 0.02);
    assert_eq!(census.sized(248).unreachable_bytes, Some(0));
}

#[test]
fn other_allocators_and_runtimes_are_refused_by_name() {
    let service = kept("kept_mimalloc");
    assert!(
        refusal_of(&mut heap_of(service.0.pid())).contains("it has mimalloc in libmimalloc.so")
    );

    let mut python = Command::new("python3.11");
    let python =
        ready(python.args(["-uc", "print('ready'); input()"]).env("PYTHONMALLOC", "debug"));
    let refusal = refusal_of(&mut heap_of(python.pid()));
    assert!(refusal.contains("CPython") && refusal.contains("--partial"), "{refusal}");
    let census = Census::from(heap_of(python.pid()).arg("--partial"));
    assert!(census.used_bytes > 0 && census.notes[0].contains("CPython"), "{census:?}");
    assert_eq!((census.unreachable_bytes, census.types[0].unreachable_bytes), (None, None));
}

#[test]
fn a_stripped_python_has_classes_and_holders_by_name() {
    let script = format!("{WORKLOAD_SOURCES}/kept/holders.py");
    let python = ready(Command::new("python3.11").args([&script, "10000"]));
    let census = Census::of(python.pid());
    assert_eq!(census.holders[0].path[..3], ["__main__.SESSIONS", "dict", "Session"]);
    assert_eq!((census.class("Session").blocks, census.class("Item").blocks), (10_000, 50_000));
}

#[test]
fn a_target_must_be_one_running_process_that_may_be_read() {
    let program = workload("pinned");
    let refusal = |arguments: &[&str]| refusal_of(gcprobe().arg("heap").args(arguments));
    assert!(refusal(&[]).contains("--pid") && refusal(&["--", &program]).contains("running"));
    assert!(refusal(&[&program]).contains("no process"));
    let first = waiting(&mut Command::new(&program));
    assert_eq!(Census::from(gcprobe().args(["heap", &program])).pid, first.pid());
    let second = waiting(&mut Command::new(&program));
    let said = refusal(&[&program]);
    assert!([&first, &second].iter().all(|it| said.contains(&it.pid().to_string())), "{said}");

    let mut unprivileged = Command::new("setpriv");
    unprivileged.args(["--bounding-set=-all", "--inh-caps=-all", &gcprobe_path(), "heap", "--pid"]);
    assert!(refusal_of(unprivileged.arg(first.pid().to_string())).contains("sudo"));
}

#[test]
fn a_terminal_shows_progress_and_an_end_of_the_target_is_told() {
    let mut service = kept("kept_stripped");
    // A server of debug files that never answers holds gcprobe at its first stage.
    let (server, cache) = (TcpListener::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
    let reader = |service: &Kept| {
        let mut script = Command::new("script");
        script.env("DEBUGINFOD_URLS", format!("http://{}", server.local_addr().unwrap()));
        script.env("DEBUGINFOD_TIMEOUT", "100").env("DEBUGINFOD_CACHE_PATH", cache.path());
        script.env("NO_PROXY", "127.0.0.1").env("TERM", "xterm");
        // As a script's background job we would pass SIGINT on as ignored.
        let (gcprobe, pid) = (gcprobe_path(), service.0.pid());
        let line = format!("exec env --default-signal=INT {gcprobe} heap --pid {pid}");
        let reader = Running::start(script.args(["-qefc", &line, "/dev/null"]));
        wait_until("its progress", || reader.stdout().contains("reading symbols, "));
        reader
    };
    let mut interrupted = reader(&service);
    interrupted.send_line("\x03");
    assert_eq!(interrupted.wait().code(), Some(128 + Signal::SIGINT as i32));
    assert!(service.tell("totals").is_object());

    let mut left_alone = reader(&service);
    service.0.wait();
    drop(server);
    assert_eq!(left_alone.wait().code(), Some(1));
    assert!(
        left_alone.stdout().contains("ended or ran another program"),
        "{}",
        left_alone.stdout()
    );
}

#[test]
fn probes_shows_an_allocators_totals() {
    for name in ["kept", "kept_jemalloc"] {
        let mut service = kept(name);
        let truth = service.tell("totals");
        let found = stdout_of(gcprobe().args(["probes", "--pid", &service.0.pid().to_string()]));
        let line = found
            .lines()
            .find(|line| line.contains("its heap"))
            .unwrap_or_else(|| panic!("{found}"));
        let figures =
            Vec::from_iter(line.split([' ', '~']).filter_map(|word| word.parse::<f64>().ok()));
        for (mebibytes, name) in figures.iter().zip(["used", "free"]) {
            assert_near(line, mebibytes * 1048576.0, truth[name].as_f64().unwrap(), 0.1);
        }
        assert_eq!(figures.len(), 3, "{line}");
    }
}

#[test]
fn redis_has_its_keys_held_by_its_server() {
    take_turn();
    let folder = TempDir::new().unwrap();
    let mut server = Command::new("redis-check-rdb");
    server.arg0("redis-server").current_dir(&folder);
    server.args([
        "--port",
        "0",
        "--unixsocket",
        "socket",
        "--save",
        "",
        "--enable-debug-command",
        "yes",
    ]);
    let server = Running::start(&mut server);
    wait_until("Redis to listen", || server.stdout().contains("to accept connections"));
    let ask = |words: &[&str]| {
        stdout_of(Command::new("redis-cli").current_dir(&folder).args(["-s", "socket"]).args(words))
    };
    ask(&["debug", "populate", "100000", "key", "300"]);
    let census = Census::of(server.pid());
    let info = ask(&["info", "memory"]);
    let own =
        info.lines().find_map(|line| line.strip_prefix("used_memory:")?.parse().ok()).unwrap();
    assert_near("in use", census.used_bytes as f64, own, 0.02);
    assert_eq!(census.holders[0].name, "server");
    assert_near("held", census.holders[0].bytes as f64, own, 0.05);
    assert!(census.unreachable_bytes.unwrap() < census.used_bytes / 100, "{census:#?}");
}

#[test]
fn a_postgresql_backend_has_its_temporary_table_held_by_its_buffers() {
    let server = Postgres::start();
    let script = "CREATE TEMP TABLE rows AS SELECT repeat('x', 500) FROM generate_series(1, 50000);\n\
        SELECT 'filled';\n\\sleep 100 s\n";
    fs::write(server.folder.path().join("script"), script).unwrap();
    let mut client = server.tool("pgbench");
    let client = Running::start(
        client.env("PGOPTIONS", "-c temp_buffers=64MB").args(["-nd", "-t1", "-fscript"]),
    );
    wait_until("the table", || client.stderr().contains("executing \\sleep"));
    let title = |pid: &str| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let children =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", server.running.pid())).unwrap();
    let backend =
        children.split_whitespace().find(|pid| title(pid).contains("[local] idle")).unwrap();
    let census = Census::of(backend.parse().unwrap());
    assert!((25_000_000..50_000_000).contains(&census.used_bytes), "{census:#?}");
    assert!(census.holder("LocalBufferBlockPointers").bytes > 10_000_000, "{:#?}", census.holders);
    assert!(census.unreachable_bytes.unwrap() < census.used_bytes / 100, "{census:#?}");
}

#[test]
fn a_block_whose_address_only_epoll_keeps_is_held() {
    let census = Census::of(waiting(&mut Command::new(workload("connections"))).pid());
    assert_eq!(census.unreachable_bytes, Some(0));
    // The last few may still be on the stack.
    assert!((195..=200).contains(&census.holder("(data of epoll events)").blocks));
}
