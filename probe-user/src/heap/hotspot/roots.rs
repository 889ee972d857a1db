//! Where marking starts: static fields, threads, classes, class loaders and global handles.

use rustc_hash::FxHashSet;

use super::{
    classes::Shape,
    handles,
    objects::Objects,
    threads::Threads,
    vm::{HandleField, Vm, pointer},
};
use crate::{heap::memory::Memory, runtimes::hotspot::is_library};

const MAX_CLASSES: usize = 1 << 20;
const MAX_ROOTS: usize = 1 << 22;

/// An object counts for the first of these that reaches it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Rank {
    ProgramStatic,
    JdkStatic,
    Thread,
    Stack,
    Class,
    Handle,
}

impl Rank {
    pub const COUNT: usize = Self::Handle as usize + 1;
}

/// Where a reference is, in terms that stay true when what it refers to moves.
#[derive(Clone, Copy)]
pub enum Site {
    Handle(u64),
    /// The handle of a thread, class or class loader. Nearly everything leads to those, and they
    /// lead to nearly everything, so no other root gets past them.
    Barrier(u64),
    /// The same, once it is known to be old and is marked.
    MarkedBarrier(u64),
    /// By the handle of the class's `java.lang.Class`, which has the field.
    Static {
        mirror: u64,
        offset: u32,
    },
    /// By the address of a `JavaThread`.
    Stack(u64),
    /// In an old object. An array can have 16 GiB.
    Field {
        object: u64,
        offset_by_4: u32,
    },
    /// It leads to no young object, and need not be read again.
    Done,
}

pub enum Holder {
    Static { class: u64, offset: u32 },
    Named(String),
}

pub struct Root {
    pub rank: Rank,
    pub holder: Holder,
    pub sites: Vec<Site>,
}

/// Offsets in bytes, each named for its C++ class and field.
pub struct Roots {
    pub threads: Threads,
    class_subclass: u64,
    class_sibling: u64,
    class_arrays: u64,
    array_arrays: u64,
    class_mirror: HandleField,
    class_loader_data: u64,
    class_static_references: u64,
    class_pool: u64,
    data_loader: HandleField,
    /// In JDK 8 the pool has its resolved constants itself.
    pool_cache: Option<u64>,
    resolved_constants: HandleField,
}

impl Roots {
    /// An error names what the tables lack.
    pub fn of(vm: &Vm) -> Result<Self, String> {
        let resolved =
            ["ConstantPoolCache::_resolved_references", "ConstantPool::_resolved_references"];
        let loader_data = ["Klass::_class_loader_data", "InstanceKlass::_class_loader_data"];
        Ok(Self {
            threads: Threads::of(vm)?,
            class_subclass: vm.at("Klass::_subklass")?,
            class_sibling: vm.at("Klass::_next_sibling")?,
            class_arrays: vm.at("InstanceKlass::_array_klasses")?,
            array_arrays: vm.at("ArrayKlass::_higher_dimension")?,
            class_mirror: vm.handle(&["Klass::_java_mirror"])?,
            class_loader_data: vm.tables.offset(&loader_data)?,
            class_static_references: vm.at("InstanceKlass::_static_oop_field_count")?,
            class_pool: vm.at("InstanceKlass::_constants")?,
            data_loader: vm.handle(&["ClassLoaderData::_class_loader"])?,
            pool_cache: vm.at(resolved[0]).and(vm.at("ConstantPool::_cache")).ok(),
            resolved_constants: vm.handle(&resolved)?,
        })
    }

    /// All but those of threads. `None` if the classes make no sense.
    pub fn list(&self, vm: &Vm, objects: &mut Objects) -> Option<Vec<Root>> {
        let classes = self.loaded_classes(objects);
        let first_static = mirror_bytes(objects, &classes)?;
        let (mut roots, mut of_classes, mut of_loaders) = (Vec::new(), Vec::new(), Vec::new());
        let mut loaders = FxHashSet::default();
        for class in classes {
            let Some(mirror) = self.class_mirror.of(&mut objects.memory, class) else { continue };
            of_classes.push(Site::Barrier(mirror));
            if objects.classes.is_array(&mut objects.memory, class) {
                continue;
            }
            of_classes.extend(self.constants(&mut objects.memory, class).map(Site::Handle));
            let loader = self.loader(objects, class);
            if let Some((handle, _)) = loader.filter(|&(_, object)| loaders.insert(object)) {
                of_loaders.push(Site::Barrier(handle));
            }
            let count = u64::from(objects.memory.u16(class + self.class_static_references));
            let mut name = || objects.classes.metadata.name(&mut objects.memory, class);
            let is_own = count > 0 && loader.is_some() && name().is_some_and(|it| !is_library(&it));
            let rank = if is_own { Rank::ProgramStatic } else { Rank::JdkStatic };
            for index in (0..count).take(MAX_ROOTS.saturating_sub(roots.len())) {
                let offset = (first_static + index * objects.reference_bytes) as u32;
                let sites = vec![Site::Static { mirror, offset }];
                roots.push(Root { rank, holder: Holder::Static { class, offset }, sites });
            }
        }
        let named =
            |rank, name: &str, sites| Root { rank, holder: Holder::Named(name.into()), sites };
        roots.push(named(Rank::Class, "(classes and their constants)", of_classes));
        roots.push(named(Rank::Class, "(class loaders)", of_loaders));
        for (name, handles) in [
            ("(JNI global references)", handles::of_jni(vm, &mut objects.memory)),
            ("(the JVM's own references)", handles::of_jvm(vm, &mut objects.memory)),
        ] {
            roots.push(named(Rank::Handle, name, handles.into_iter().map(Site::Handle).collect()));
        }
        Some(roots)
    }

    /// By the tree of subclasses, which every version describes. It lacks most array classes.
    fn loaded_classes(&self, objects: &mut Objects) -> Vec<u64> {
        let Objects { memory, classes, .. } = objects;
        let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
        let mut pending = vec![classes.metadata.object_class];
        while let Some(class) = pending.pop().filter(|_| found.len() < MAX_CLASSES) {
            if !classes.metadata.is_class(memory, class) || !seen.insert(class) {
                continue;
            }
            found.push(class);
            let is_array = classes.is_array(memory, class);
            let arrays = if is_array { self.array_arrays } else { self.class_arrays };
            let links = [self.class_sibling, self.class_subclass, arrays];
            pending.extend(links.into_iter().filter_map(|link| pointer(memory, class + link)));
        }
        found
    }

    /// The handle of the array with its string constants and call sites.
    fn constants(&self, memory: &mut Memory, class: u64) -> Option<u64> {
        let pool = pointer(memory, class + self.class_pool)?;
        let owner = self.pool_cache.map_or(Some(pool), |cache| pointer(memory, pool + cache))?;
        self.resolved_constants.of(memory, owner)
    }

    /// Its handle, and where it is now. The bootstrap loader has neither.
    fn loader(&self, objects: &mut Objects, class: u64) -> Option<(u64, u64)> {
        let data = pointer(&mut objects.memory, class + self.class_loader_data)?;
        let handle = self.data_loader.of(&mut objects.memory, data)?;
        Some((handle, objects.behind(handle)?))
    }
}

/// The size of a `java.lang.Class` before its static fields. It is `None` unless that class's map
/// of references agrees with its list of fields, which checks the layout of both.
fn mirror_bytes(objects: &mut Objects, loaded: &[u64]) -> Option<u64> {
    let Objects { memory, classes, .. } = objects;
    let is_it =
        |it: &&u64| classes.metadata.name(memory, **it).as_deref() == Some("java.lang.Class");
    let address = *loaded.iter().find(is_it)?;
    let class = classes.at(memory, address)?;
    let name = classes.metadata.field_offset(memory, address, "name")?;
    let Shape::Mirror { bytes } = classes[class].shape else { return None };
    classes[class].references.contains(&name).then_some(bytes)
}
