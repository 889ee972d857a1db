//! Which instructions take a probe.

use std::process::Command;

use crate::support::*;

#[test]
fn no_probe_is_on_a_call_or_on_a_prefix_that_the_kernel_refuses() {
    let functions = ["early_call", "padded_call", "padded_push", "locked"];
    let mut service = ready(&mut Command::new(workload("awkward")));
    let options = functions.map(|function| format!("--probe={function}:size=arg0"));
    let target = ["--leaks".into(), format!("--pid={}", service.pid())];
    let recorder = Recorder::start(options.into_iter().chain(target));
    let probed = probed_instructions(service.pid());
    assert!(probed.len() > functions.len());
    assert!(probed.iter().all(|is_call| !is_call), "{probed:?}");
    service.succeed();
    let report = recorder.finish().report;
    for (function, size) in functions.into_iter().zip([100, 200, 300, 400]) {
        let site = report.site(&format!("by_{function}"));
        assert_eq!((site.calls, site.bytes, &*site.runtime), (100, 100 * size, "custom"));
    }
}

#[test]
fn a_function_that_begins_with_a_call_is_refused_with_the_reason() {
    let mut record = gcprobe();
    record.args(["record", "-o", "/dev/null", "--probe=only_call", "--", &workload("awkward")]);
    let said = refusal_of(&mut record);
    assert!(said.contains("only_call in awkward can't be probed: it begins with a call"), "{said}");
}
