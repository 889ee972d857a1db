//! CPython. Small objects are in pymalloc's pools, and large ones among malloc's blocks.

mod classes;
mod names;
mod objects;
mod pools;

use anyhow::{Context, Result, anyhow, ensure};

use self::{classes::Classes, pools::Pools};
use super::{
    allocator::Block,
    images::{Image, Images},
    language::{BlockAt, ClassId, Language, Object, Roots, Variable},
    memory::Memory,
    regions::Ranges,
    support::LanguageHeap,
};
use crate::runtimes::python::layout::Layout;

struct Python<'a> {
    images: &'a Images,
    image: &'a Image,
    layout: Layout,
    classes: Classes<'a>,
    /// The addresses of `_PyRuntime` and `sys.modules`.
    runtime: u64,
    modules: u64,
}

pub fn find<'a>(
    images: &'a Images,
    image: &'a Image,
    memory: &mut Memory,
    _: &Ranges,
) -> Result<LanguageHeap<'a>> {
    let layout = Layout::confirmed(&image.module)
        .map_err(|reason| anyhow!("its layout is unknown ({reason})"))?;
    let version = layout.version;
    ensure!(!layout.is_free_threaded, "the heap of a free-threaded {version} can't be read");
    let runtime = image.symbol("_PyRuntime").context("it does not export _PyRuntime")?.start;
    let classes = Classes::new(images, layout.objects);
    let mut python = Python { images, image, layout, classes, runtime, modules: 0 };
    python.modules = python.find_modules(memory).with_context(|| {
        format!("this {version} shows no sys.modules: it is not running, or its objects have an unknown layout")
    })?;
    // Its hooks put a letter and then guard bytes before each block.
    let guard = u64::from_le_bytes(*b"o\xfd\xfd\xfd\xfd\xfd\xfd\xfd");
    ensure!(
        memory.word(python.modules.wrapping_sub(24)) != guard,
        "the blocks of this {version} have the headers of PYTHONMALLOC=debug or -X dev"
    );
    let pools = Pools::around(memory, python.modules);
    Ok((Box::new(pools), Box::new(python)))
}

impl Language for Python<'_> {
    fn is_traced(&self) -> bool {
        false
    }

    fn early_globals(&mut self, memory: &mut Memory) -> Vec<Variable> {
        let mut roots = Roots::default();
        self.globals(memory, &mut roots);
        roots.globals
    }

    fn roots(&mut self, memory: &mut Memory, block_at: &BlockAt) -> Result<Roots> {
        ensure!(
            block_at(self.modules).is_some_and(|it| self.classes.in_block(memory, &it).is_some()),
            "can't read the heap of this {}: its objects are not blocks of pymalloc or malloc, as with \
             PYTHONMALLOC=mimalloc; use tracemalloc",
            self.layout.version
        );
        let mut roots = Roots { locals: self.locals(memory), ..Roots::default() };
        self.globals(memory, &mut roots);
        roots.runtime.pointers = vec![self.modules];
        roots.runtime.ranges = self.image.variables.to_vec();
        Ok(roots)
    }

    #[inline]
    fn object(&mut self, memory: &mut Memory, block: &Block) -> Option<Object> {
        if let Some(class) = self.classes.in_block(memory, block) {
            return Some(self.describe(memory, block, class));
        }
        let class = self.classes.dead_in_block(memory, block)?;
        Some(Object { class, is_container: true, ..Object::default() })
    }

    fn class_name(&self, class: ClassId) -> &str {
        self.classes.name(class)
    }
}
