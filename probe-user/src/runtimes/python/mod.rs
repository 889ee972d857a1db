//! CPython: the cycle collector, its own allocators for objects, and Python frames for those and for
//! whatever reaches malloc.

mod code;
mod collector;
mod debug_offsets;
pub mod layout;
mod lines;
mod objects;
mod pools;
mod references;

use std::sync::Arc;

use gcprobe_ebpf::Walker;

use self::{
    collector::{COLLECT, Collector, ON_REQUEST},
    layout::Layout,
    references::References,
};
use super::{interpreter::Remote, *};
use crate::profile;

const RUNTIME: &str = "_PyRuntime";

const POOLS_NOTE: &str = "Python's own pools, which hold most objects, are not probed under --leaks, \
    or with a --min-size over 512. With PYTHONMALLOC=malloc those objects come from malloc instead.";

pub static PYTHON: Runtime = Runtime {
    name: "python",
    marks: &[Mark::Symbol("Py_GetVersion")],
    hidden: collector::HIDDEN,
    probes: &[
        Probe::new(COLLECT, Role::Pauses(&collector::PAUSES)).needed_for("collections"),
        Probe::new(profile::Probe::EVERY_OBJECT, Role::Inlined(&pools::POOLS))
            .needed_for("small objects"),
    ],
    parts: &[
        Part { functions: &[COLLECT, "collect", "_PyGC_Collect"], work: Work::Collecting(None) },
        Part {
            functions: &[ON_REQUEST, "gc_collect_impl", "PyGC_Collect"],
            work: Work::CollectingOnRequest,
        },
        Part { functions: &["*"], work: Work::Interpreting },
    ],
    inspector: Some(inspector),
    advice: Advice {
        leak: "Look for a global, a cache or a list of callbacks that keeps old objects alive.",
        thrash: "Or raise gc.set_threshold(), and call gc.freeze() once long-lived data is loaded.",
        explicit_collections: "Remove the gc.collect() call: the collector runs by itself when it needs to.",
        long_pauses: "Call gc.freeze() once long-lived data is loaded, so that full collections skip it. Cycles among frozen objects are never freed.",
        ..Advice::NONE
    },
};

/// Whether it is the function that runs Python frames, or a part of that.
pub fn is_loop(function: &str) -> bool {
    function.starts_with("_PyEval_EvalFrameDefault")
}

fn inspector(module: &Arc<Module>, bias: u64) -> Inspector {
    let runtime = module.address_of(RUNTIME).unwrap_or(0).wrapping_add(bias);
    let layout = match Layout::confirmed(module) {
        Ok(layout) => layout,
        Err(reason) => {
            let note = format!(
                "{reason}, so stacks have no Python frames, objects have no types, and collections \
                 are not checked against its own count."
            );
            let pauses = Some(shared(collector::Unchecked) as _);
            return Inspector { pauses, ..Inspector::unsupported(note) };
        }
    };
    let collector = shared(Collector::new(runtime, &layout));
    Inspector {
        counters: Some(collector.clone()),
        pauses: Some(collector),
        blocks: Some(shared(objects::Types::new(layout.objects))),
        objects: Some(Arc::new(References::new(module, bias, &layout))),
        frames: Some(FrameReader::Interpreted(
            Walker { root: runtime, layout: layout.frames },
            Box::new(move |process, frame| code::read(Remote(process, frame.code), frame, &layout)),
        )),
        ..notes(module)
    }
}

fn notes(module: &Module) -> Inspector {
    let mut pools = module.probes.iter().filter(|it| matches!(it.probe.role, Role::Inlined(_)));
    if module.starts(ON_REQUEST).is_empty() {
        Inspector::unsupported(format!(
            "gc.collect() was not found in {}, so its collections count as automatic ones.",
            module.binary.file_name()
        ))
    } else if pools.any(|located| located.traps.is_empty()) {
        Inspector::with_note(POOLS_NOTE.into())
    } else {
        Inspector::default()
    }
}
