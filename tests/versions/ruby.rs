//! CRuby, with and without YJIT.

use std::{fs, path::Path, process::Command};

use crate::{cell::*, support::*};

const PLANTED: Planted =
    Planted { function: "block in build_order", source: "planted.rb", runtime: "ruby" };

/// Debian's builds run on their own suite's C library.
pub fn ruby(build: &Build) -> Command {
    let [_, version, _suite] = build.name.split('-').collect::<Vec<_>>()[..] else {
        return Command::new(build.path("bin/ruby"));
    };
    let folders = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|it| build.path(it));
    let mut loaders = folders.iter().map(|folder| format!("{folder}/ld-linux-x86-64.so.2"));
    let mut ruby = Command::new(loaders.find(|it| Path::new(it).exists()).unwrap());
    let program = build.path(&format!("usr/bin/ruby{version}"));
    ruby.args(["--library-path", &folders.join(":"), &program, "--disable-gems"]);
    ruby
}

fn check(build: &Build, options: &[&str]) -> Recording {
    let run = PLANTED.check(ruby(build).args(options).arg(planted_source(PLANTED.source)));
    let (report, gc) = (&run.report, &run.report.gc);
    assert!(!report.other["unseen"].to_string().contains("Ruby"), "{}", report.other["unseen"]);
    assert!(gc.phases_ns["mark"] > 0 && gc.phases_ns["sweep"] > 0, "{gc:?}");
    if gc.accuracy == Accuracy::Exact {
        assert_eq!((gc.kinds["major"] as f64, gc.explicit), (run.truth("major"), 1));
        // Ruby counts CPU time, which a busy machine makes less than the time that passed.
        assert!(gc.pause_ns.total as f64 / 1e9 > 0.8 * run.truth("collecting_s"), "{gc:?}");
    }
    let first = &report.sites[0];
    assert_eq!(first.type_name.as_deref(), Some("Shop::Order"));
    let callers = chain(&first.stack).replace("times < ", "");
    assert!(callers.starts_with("block in build_order < build_order < serve"), "{callers}");
    run
}

fn interpreted(build: &Build) {
    assert_eq!(check(build, &[]).truth["yjit"], false);
}

fn yjit(build: &Build) {
    assert_eq!(check(build, &["--yjit"]).truth["yjit"], true);
}

/// In a copy of its library `rb_gc_count` reads no field, as with a collector that is a plug-in.
fn an_unknown_build_is_unseen_with_its_version(build: &Build) {
    const RETURN_ZERO: [u8; 3] = [0x31, 0xc0, 0xc3];
    let original = build.path("lib/libruby.so");
    let symbols = stdout_of(Command::new("nm").args(["-D", &original]));
    let address = symbols.lines().find_map(|line| line.strip_suffix(" T rb_gc_count")).unwrap();
    let mut library = fs::read(original).unwrap();
    library[usize::from_str_radix(address, 16).unwrap()..][..3].copy_from_slice(&RETURN_ZERO);
    let folder = tempfile::TempDir::new().unwrap();
    let changed = folder.path().join("libruby.so");
    fs::write(&changed, library).unwrap();
    let mut ruby = ruby(build);
    ruby.envs([("LD_PRELOAD", changed), ("LD_LIBRARY_PATH", build.path("lib").into())]);
    ruby.args(["--disable-gems", &planted_source(PLANTED.source)]);
    let report = watch(&mut ruby, 1);
    let unseen = report.other["unseen"].to_string();
    assert!(
        unseen.contains(&build.name.replace("ruby-", "Ruby ")) && unseen.contains("rb_gc_count"),
        "{unseen}"
    );
    assert!(!unseen.contains("debug symbols"), "{unseen}");
    assert_eq!(report.other["verdict"], "unseen");
}

cells! {
    ruby_3_1_bookworm: interpreted, yjit;
    ruby_3_1: interpreted, yjit;
    ruby_3_2: interpreted;
    ruby_3_3_trixie: interpreted;
    ruby_3_3: interpreted, yjit;
    ruby_3_4: interpreted, yjit;
    ruby_4_0: interpreted, yjit, an_unknown_build_is_unseen_with_its_version;
}

mod puma_6_trixie {
    use super::*;

    const HANDLER: Planted =
        Planted { function: "block in list_orders", source: "shop.ru", runtime: "ruby" };

    /// Compiles Puma's parser into a folder of libraries.
    fn compile_parser(ruby: &Build, puma: &Build, folder: &Path) {
        let script = r#"mkdir "$0/puma" && gcc -O1 -shared -fPIC -o "$0/puma/puma_http11.so" \
            -I"$(echo "$1"/ruby-*)" -I"$(echo "$1"/ruby-*/x86_64-linux)" "$2"/*.c"#;
        let sources = [ruby.path("include"), puma.path("puma/ext/puma_http11")];
        stdout_of(Command::new("sh").args(["-c", script]).arg(folder).args(sources));
    }

    fn the_wasteful_handler_is_named_under_load(build: &Build) {
        let (puma, folder) = (Build::named("puma-6-trixie"), tempfile::TempDir::new().unwrap());
        compile_parser(build, &puma, folder.path());
        let gems = puma.path("usr/lib/x86_64-linux-gnu/rubygems-integration/3.3.0/gems");
        let nio = fs::read_dir(gems).unwrap().next().unwrap().unwrap().path().join("lib");
        let mut server = ruby(build);
        server.arg("--yjit").env("NIO4R_PURE", "true");
        for library in [folder.path(), &nio, Path::new(&puma.path("puma/lib"))] {
            server.arg("-I").arg(library);
        }
        server.args([&puma.path("puma/bin/puma"), "-t4:4", "-btcp://127.0.0.1:0"]);
        let mut server = Running::start(server.arg(planted_source(HANDLER.source)));
        let address = wait_for("Puma to listen", || {
            assert!(!server.has_ended(), "{}{}", server.stdout(), server.stderr());
            Some(server.stdout().split_once("Listening on ")?.1.split_once('\n')?.0.to_owned())
        });
        assert!(server.stdout().contains("+YJIT"), "{}", server.stdout());
        let _load = ["orders", "status"].map(|page| {
            Running::start(Command::new("wrk").args([
                "-t1",
                "-c2",
                "-d2m",
                &format!("{address}/{page}"),
            ]))
        });
        let report = watch_pid(server.pid(), 3);
        HANDLER.assert_leads(&report);
        assert_eq!(report.sites[0].type_name.as_deref().map(|it| it.ends_with("Row")), Some(true));
        assert!(report.gc.collections > 0, "{:?}", report.gc);
    }

    cells! {
        ruby_3_4: the_wasteful_handler_is_named_under_load;
    }
}
