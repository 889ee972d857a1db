//! Reads one Ruby process, and checks what was learnt from its code against its memory.

use std::sync::Arc;

use gcprobe_ebpf::Walker;
use rustc_hash::FxHashMap;

use super::{
    Misfit,
    ages::Ages,
    allocator::{Objspace, Refills},
    collections::{self, Collector},
    frames::Frames,
    header::Headers,
    heap::{Page, Tally, page_bytes},
    objects::{NamePlace, Strings, is_class},
    version,
};
use crate::{
    profile::Name,
    runtimes::{
        Batch, CounterReader, Counters, FrameReader, HookHit, Inspector, Module, NoteSource,
        RefillReader, Shared, interpreter::Remote, shared,
    },
    target::Process,
};

/// How long the pools' rates and the names of classes hold. A class may be freed or moved.
const FRESH_FOR_NS: u64 = 20_000_000;
/// A Ruby that has made this many objects of the smallest size has set itself up.
const STARTED_OBJECTS: u64 = 5000;

const FRAMES: &str = "Ruby frames";
const OBJECTS: &str = "objects";
const CLASSES: &str = "classes";
const TOTALS: &str = "totals of objects";
const STEPS: &str = "steps between collections";

pub fn new(module: &Arc<Module>, bias: u64) -> Inspector {
    let version = version(&module.binary);
    let objspace = match collections::objspace(&module.binary) {
        Ok(objspace) => objspace,
        Err(misfit) => {
            return Inspector::unsupported(sentence(version, "objects and frames", misfit));
        }
    };
    let strings = Strings { are_packed: version < [3, 2] };
    let frames = Frames::find(&module.binary, strings);
    let misfits = [
        frames.err().map(|misfit| (FRAMES, misfit)),
        objspace.objects.is_none().then_some((TOTALS, "its allocator shows no count of objects")),
        objspace.clocks.is_empty().then_some((STEPS, "its collector shows no clock")),
    ];
    let vm_variable = bias.wrapping_add_signed(objspace.path.hops[0]);
    let takings = Refills::find(&module.binary).map_or(Vec::new(), |it| it.sites);
    let free_list = takings.iter().find_map(|it| u64::try_from(it.free_list?).ok());
    let count = objspace.field(objspace.count);
    let ages = free_list.map(|free_list| Arc::new(Ages { version, bias, count, free_list }) as _);
    let collector = shared(Collector::new(version));
    let vm = shared(Vm {
        module: module.clone(),
        bias,
        version,
        vm_variable,
        objspace,
        strings,
        frames: frames.ok(),
        collector: collector.clone(),
        misfits: misfits.into_iter().flatten().collect(),
        tally: None,
        name_place: None,
        has_started: false,
        is_checked: false,
        headers: Headers::default(),
        classes: FxHashMap::default(),
        fresh_until_ns: 0,
    });
    Inspector {
        counters: Some(vm.clone()),
        pauses: Some(collector),
        refills: Some(vm.clone()),
        objects: ages,
        frames: frames.ok().map(|frames| {
            FrameReader::Interpreted(
                Walker { root: vm_variable, layout: frames.layout() },
                Box::new(move |process, it| frames.method(Remote(process, it.code), it.stamp)),
            )
        }),
        notes: Some(vm),
        ..Inspector::default()
    }
}

fn sentence([major, minor]: [u32; 2], what: &str, misfit: Misfit) -> String {
    format!("The {what} of this Ruby {major}.{minor} are not seen: {misfit}.")
}

struct Vm {
    module: Arc<Module>,
    bias: u64,
    version: [u32; 2],
    vm_variable: u64,
    objspace: Objspace,
    strings: Strings,
    frames: Option<Frames>,
    collector: Shared<Collector>,
    /// What can't be seen, and why.
    misfits: Vec<(&'static str, Misfit)>,
    tally: Option<Tally>,
    name_place: Option<NamePlace>,
    has_started: bool,
    is_checked: bool,
    headers: Headers,
    classes: FxHashMap<u64, Name>,
    fresh_until_ns: u64,
}

impl Vm {
    fn find_names(&mut self, process: &Process) -> Option<NamePlace> {
        let class = |symbol| {
            Remote(process, self.module.address_of(symbol)?.wrapping_add(self.bias)).follow(0)
        };
        let known = || Some([(class("rb_cObject")?, "Object"), (class("rb_cString")?, "String")]);
        self.name_place = self.name_place.or_else(|| NamePlace::find(self.strings, known()?));
        self.name_place
    }

    fn check(&mut self, vm: Remote) {
        self.is_checked = true;
        let results = [
            (self.frames.is_none_or(|it| it.fit(vm)), FRAMES, "its main thread has another layout"),
            (self.find_names(vm.0).is_some(), CLASSES, "the class Object does not hold its name"),
            (self.tally.is_some(), TOTALS, "its pools of slots have another layout"),
        ];
        // A process that is ending fits nothing.
        let is_alive = Remote(vm.0, self.vm_variable).word(0) == Some(vm.1);
        for (_, what, misfit) in results.into_iter().filter(|(fits, ..)| is_alive && !fits) {
            self.admit(what, misfit);
        }
    }

    fn admit(&mut self, what: &'static str, misfit: Misfit) {
        if self.misfits.iter().all(|&(known, _)| known != what) {
            self.misfits.push((what, misfit));
        }
    }

    fn class_name(&mut self, class: Remote) -> Option<Name> {
        if let Some(name) = self.classes.get(&class.1) {
            return Some(name.clone());
        }
        let name = match is_class(class) {
            true => self.name_place?.read(self.strings, class).unwrap_or("(unnamed class)".into()),
            // The interpreter's caches and environments have other things there.
            false => "(internal)".into(),
        };
        Some(self.classes.entry(class.1).or_insert(name).clone())
    }

    fn read_counters(&mut self, process: &Process) -> Option<Counters> {
        let objspace = self.objspace.path.value(self.bias, |address| process.word(address));
        let objspace = Remote(process, objspace.filter(|&address| address != 0)?);
        self.has_started = true;
        let field = |offset: i64| objspace.word(offset.try_into().ok()?);
        let collections = field(self.objspace.count)?;
        if !self.is_checked {
            if self.tally.is_none() {
                self.tally = Tally::find(objspace, &self.objspace, self.version);
            }
            if collections > 0 || self.objspace.objects.and_then(field) > Some(STARTED_OBJECTS) {
                self.check(Remote(process, self.vm_variable).follow(0)?);
            }
        }
        let clocks = &self.objspace.clocks;
        let pause_ns = clocks.iter().try_fold(0u64, |sum, &clock| sum.checked_add(field(clock)?));
        let pages = field(self.objspace.pages_at_start()).filter(|&pages| pages > 0);
        Some(Counters {
            allocated_bytes: self.tally.as_mut().and_then(|it| it.read(objspace, collections)),
            collections: Some(collections),
            pause_ns: pause_ns.filter(|_| !clocks.is_empty()),
            heap_bytes: pages.and_then(|pages| pages.checked_mul(page_bytes(self.version))),
        })
    }
}

impl CounterReader for Vm {
    /// Zero until Ruby has started, and `None` once it has shut down.
    fn counters(&mut self, process: &Process) -> Counters {
        self.read_counters(process).unwrap_or_else(|| {
            let zero = (!self.has_started && process.word(self.vm_variable).is_some()).then_some(0);
            Counters {
                allocated_bytes: self.objspace.objects.and(zero),
                collections: zero,
                pause_ns: self.objspace.clocks.first().and(zero),
                heap_bytes: None,
            }
        })
    }
}

impl RefillReader for Vm {
    fn weigh(&mut self, hit: &HookHit) -> Option<Batch> {
        let Some(page) = Page::new(hit.values[0], page_bytes(self.version)) else {
            self.admit(OBJECTS, "its pages have another layout");
            return None;
        };
        if hit.at_ns >= self.fresh_until_ns {
            self.fresh_until_ns = hit.at_ns + FRESH_FOR_NS;
            self.classes.clear();
            self.read_counters(hit.process);
        }
        let slots = self.tally.as_mut().map_or(page.free_slots, |tally| tally.slots_used(page));
        let class = self.headers.class(&self.module.binary, self.bias, hit);
        Some(Batch {
            bytes: slots * page.slot_bytes,
            object_bytes: page.slot_bytes,
            type_name: class.and_then(|class| self.class_name(Remote(hit.process, class))),
            ..Batch::default()
        })
    }
}

impl NoteSource for Vm {
    fn notes(&self) -> Vec<String> {
        self.collector.borrow().notes().into_iter().chain(self.unsupported()).collect()
    }

    fn unsupported(&self) -> Option<String> {
        let endless = self.collector.borrow().misses_ends();
        let endless = endless.then_some(("collections", "they end in an unknown way"));
        let misfits = self.misfits.iter().copied().chain(endless);
        let sentences = misfits.map(|(what, why)| sentence(self.version, what, why));
        sentences.reduce(|all, next| format!("{all} {next}"))
    }
}
