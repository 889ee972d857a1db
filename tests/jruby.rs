//! Debian's JRuby: Ruby methods beside the Java frames.

use std::process::Command;

use crate::support::*;

fn watch(option: &str) -> Report {
    take_turn();
    let script = format!("{WORKLOAD_SOURCES}/orders.rb");
    let mut jruby = Running::start(Command::new("jruby").args(["--disable-gems", option, &script]));
    wait_until("JRuby to start", || jruby.stdout().contains("ready") || jruby.has_ended());
    Recorder::start(["--pid", &jruby.pid().to_string(), "--duration=2s"]).finish().report
}

#[test]
fn ruby_and_java_frames_are_in_one_stack() {
    let report = watch("-Xjit.threshold=0");
    let site = &report.sites[0];
    assert_eq!((&*site.function, site.type_name.as_deref()), ("[]=", Some("byte[]")), "{site:#?}");
    let stack = chain(&site.stack);
    let parts = [
        "< org.jruby.RubyString.op_mul19 < []= < block in fill! < org.jruby.Ruby",
        "< fill! < block in <main>",
    ];
    assert!(parts.iter().all(|part| stack.contains(part)), "{stack}");
    assert!(!stack.contains("RUBY$") && !stack.contains("org.jruby.ir."), "{stack}");
    let ruby = site.stack.iter().find(|frame| frame.function.as_deref() == Some("[]=")).unwrap();
    assert!(ruby.file.as_ref().unwrap().ends_with("orders.rb") && ruby.line == Some(4), "{ruby:?}");
}

#[test]
fn interpreted_methods_are_marked_and_the_cure_is_named() {
    let report = watch("-Xcompile.mode=OFF");
    assert_eq!(report.sites[0].function, "(interpreted Ruby)", "{}", chain(&report.sites[0].stack));
    assert!(report.other["notes"].to_string().contains("-Xjit.threshold=0"));
}
