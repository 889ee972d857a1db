//! Gives meaning to what the probes read in one Ruby process, if its version is the known one.

use std::sync::Arc;

use gcprobe_ebpf::{SourceFrame, Walker};
use rustc_hash::FxHashMap;

use super::{BEGIN, END, MARK, SWEEP, VM, layout::*, objects};
use crate::{
    profile::{Collection, Name, Phase},
    runtimes::{
        Batch, Detail, Inspector, Marker, Module, Noting, Seen, SourceCode, Weight,
        interpreter::Remote,
    },
    target::Process,
};

const MAX_CLASSES: usize = 50_000;

/// The bits of the reason for a collection.
const MAJOR: u64 = 0xff;
const EXPLICIT: u64 = 0xc00;
const CAUSES: [(u64, &str); 5] = [
    (0x100, "newobj"),
    (0x200, "malloc"),
    (0x400, "GC.start"),
    (0x800, "rb_gc"),
    (0x1000, "stress"),
];
/// The bits of the collector's flags that say what it is doing, and their value while it marks.
const MARKING: (u64, u64) = (3, 1);

const STEPS_NOTE: &str = "Ruby sweeps, and sometimes marks, in short steps between collections. \
    Each collection's steps are shown added up, as one further pause.";

struct Ruby {
    vm_variable: u64,
    object_class_variable: u64,
    knows_collections: bool,
    name_key: Option<u64>,
    /// By address and serial number.
    classes: FxHashMap<(u64, u64), Name>,
    /// Ruby's count of objects, as far as refills have stood for them.
    explained: u64,
    /// How many came from the last page that was seen to run out.
    page_objects: u64,
    has_started: bool,
    current: Cycle,
    previous: Option<Cycle>,
    has_shown_steps: bool,
}

/// One collection, with Ruby's count of collections and of their time as it began.
#[derive(Clone, Copy, Default)]
struct Cycle {
    number: u64,
    time_before_ns: u64,
    pause_ns: u64,
    marks_on: bool,
}

pub fn new(module: &Arc<Module>, bias: u64) -> Box<dyn Inspector> {
    let version = module.numbers("ruby_api_version").unwrap_or_default();
    let variable = |symbol| Some(module.address_of(symbol)?.wrapping_add(bias));
    match (variable(VM), variable("rb_cObject")) {
        (Some(vm_variable), Some(object_class_variable))
            if version == VERSION && module.confirms(EVIDENCE) =>
        {
            Box::new(Ruby {
                vm_variable,
                object_class_variable,
                knows_collections: module.confirms(COLLECTION_EVIDENCE),
                name_key: None,
                classes: FxHashMap::default(),
                explained: 0,
                page_objects: SLOTS_PER_PAGE,
                has_started: false,
                current: Cycle::default(),
                previous: None,
                has_shown_steps: false,
            })
        }
        _ => Box::new(Noting(format!(
            "The structures of this Ruby {}.{} are not known, only those of {}.{}. Its objects, \
             its Ruby frames and the steps between its collections are not seen.",
            version[0], version[1], VERSION[0], VERSION[1]
        ))),
    }
}

impl Ruby {
    /// Zero until Ruby has started, and `None` once it has shut down.
    fn objspace(&mut self, process: &Process, field: u16) -> Option<u64> {
        let vm = Remote(process, self.vm_variable).follow(0)?;
        self.has_started |= vm.1 != 0;
        if !self.has_started { Some(0) } else { vm.follow(VM_OBJSPACE)?.word(field) }
    }

    fn class_name(&mut self, class: Remote, serial: u64) -> Name {
        if self.classes.len() >= MAX_CLASSES {
            self.classes.clear();
        }
        let object_class = Remote(class.0, self.object_class_variable);
        self.name_key = self.name_key.or_else(|| objects::name_key(object_class.follow(0)?));
        let name = || {
            class.word(CLASS_SERIAL).filter(|&now| now == serial)?;
            objects::class_name(class, self.name_key?)
        };
        let entry = self.classes.entry((class.1, serial));
        entry.or_insert_with(|| name().unwrap_or_else(|| "(unnamed class)".into())).clone()
    }
}

impl Inspector for Ruby {
    fn walker(&self) -> Option<Walker> {
        Some(Walker { root: self.vm_variable, layout: FRAMES })
    }

    fn source_code(&mut self, process: &Process, frame: SourceFrame) -> Option<SourceCode> {
        objects::method(Remote(process, frame.code), frame.stamp)
    }

    fn describe(&mut self, marker: &Marker, seen: &Seen, detail: &mut Detail) {
        match (marker.name, seen.values) {
            _ if !self.knows_collections => {}
            (BEGIN, [reason, objects, number, time_before_ns, ..]) => {
                self.current = Cycle { number, time_before_ns, ..Cycle::default() };
                let cause = CAUSES.iter().find(|&&(bit, _)| reason & bit != 0);
                detail.kind = Some(if reason & MAJOR != 0 { "major" } else { "minor" }.into());
                detail.cause = cause.map(|&(_, cause)| cause.into());
                detail.explicit = Some(reason & EXPLICIT != 0);
                detail.allocated = objects.checked_mul(SLOT_BYTES);
            }
            (END, [flags, pages, ..]) => {
                self.current.marks_on = flags & MARKING.0 == MARKING.1;
                detail.heap_bytes = pages.checked_mul(SLOTS_PER_PAGE * SLOT_BYTES);
            }
            _ => {}
        }
    }

    /// What Ruby's clock has gained between two collections, beyond the first one's pause, was
    /// spent in that one's steps.
    fn complete(&mut self, collection: &mut Collection) -> Option<Collection> {
        let phase = |name: &str, duration_ns| Phase { name: name.into(), duration_ns };
        let marked_ns = collection.phases.iter().find(|phase| &*phase.name == MARK)?.duration_ns;
        let swept_ns = collection.pause_ns.saturating_sub(marked_ns);
        collection.phases.extend((swept_ns > 0).then(|| phase(SWEEP, swept_ns)));

        let current = Cycle { pause_ns: collection.pause_ns, ..self.current };
        let previous = self.previous.replace(current)?;
        let gained_ns = current.time_before_ns.saturating_sub(previous.time_before_ns);
        let pause_ns = gained_ns.saturating_sub(previous.pause_ns);
        if current.number.wrapping_sub(previous.number) != 1 || pause_ns == 0 {
            return None;
        }
        self.has_shown_steps = true;
        let name = if previous.marks_on { "incremental mark and sweep" } else { SWEEP };
        Some(Collection {
            runtime: collection.runtime,
            thread: collection.thread,
            start_ns: collection.start_ns.saturating_sub(pause_ns),
            pause_ns,
            kind: Some("steps".into()),
            phases: vec![phase(name, pause_ns)],
            ..Collection::default()
        })
    }

    fn weigh(&mut self, seen: &Seen, batch: &mut Batch) {
        let [class, serial, flags, ractor, free_list, objects] = seen.values;
        let takes_page = ractor != 0 && free_list == 0;
        if takes_page {
            // More than a page's worth means that refills went unseen; this one is much like the last.
            let since = objects.wrapping_sub(std::mem::replace(&mut self.explained, objects));
            self.page_objects = Some(since)
                .filter(|it| (1..=SLOTS_PER_PAGE).contains(it))
                .unwrap_or(self.page_objects);
        } else {
            self.explained = self.explained.wrapping_add(1);
        }
        batch.weight = Weight::Bytes(SLOT_BYTES * if takes_page { self.page_objects } else { 1 });
        batch.type_name = Some(match class == 0 || objects::is_internal(flags) {
            true => "(internal)".into(),
            false => self.class_name(Remote(seen.process, class), serial),
        });
    }

    fn allocated_bytes(&mut self, process: &Process) -> Option<u64> {
        self.objspace(process, OBJSPACE_OBJECTS)?.checked_mul(SLOT_BYTES)
    }

    fn heap_bytes(&mut self, process: &Process) -> Option<u64> {
        let pages = self.objspace(process, OBJSPACE_PAGES).filter(|_| self.knows_collections)?;
        pages.checked_mul(SLOTS_PER_PAGE * SLOT_BYTES)
    }

    fn notes(&mut self) -> Vec<String> {
        self.has_shown_steps.then(|| STEPS_NOTE.into()).into_iter().collect()
    }
}
