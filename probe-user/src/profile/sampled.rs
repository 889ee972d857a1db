//! One process's CPU samples, summed by what they say of how well it is watched.

use super::{Activity, Catalog, CpuTime, Frame, FrameKind, grow};

#[derive(Clone, Copy, Debug, Default)]
pub struct SampledTime {
    pub all_ns: u64,
    /// In an allocator, a collector or the loader.
    pub managing_ns: u64,
    /// The rest of these two: in code that was made at run time and that nothing names,
    pub generated_ns: u64,
    /// and in a file's code that has no symbol.
    pub stripped_ns: u64,
}

impl SampledTime {
    pub fn of(catalog: &Catalog, row: &CpuTime) -> Self {
        let mut time = Self { all_ns: row.time_ns, ..Self::default() };
        // Generated code often spends its time in the system's libraries.
        let is_own = |frame: &&Frame| frame.kind != FrameKind::Wrapper || frame.is_generated();
        let frame = catalog.frames_of(row.stack).find(is_own);
        if row.activity != Activity::Program {
            time.managing_ns = row.time_ns;
        } else if frame.is_some_and(Frame::is_generated) {
            time.generated_ns = row.time_ns;
        } else if frame.is_some_and(Frame::is_stripped) {
            time.stripped_ns = row.time_ns;
        }
        time
    }

    pub fn merge(&mut self, other: &Self) {
        grow(&mut self.all_ns, other.all_ns);
        grow(&mut self.managing_ns, other.managing_ns);
        grow(&mut self.generated_ns, other.generated_ns);
        grow(&mut self.stripped_ns, other.stripped_ns);
    }
}
