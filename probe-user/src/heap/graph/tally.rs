//! Bytes and objects, by class and by node of a path.

use super::{ClassId, paths::NodeId};

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub bytes: u64,
    pub objects: u64,
    pub largest_bytes: u64,
}

/// By a small number. Adding one to another takes as long as it has rows that are not zero.
#[derive(Default)]
pub struct Sums {
    rows: Vec<Sum>,
    in_use: Vec<u32>,
}

#[derive(Default)]
pub struct Tally {
    pub classes: Sums,
    pub nodes: Sums,
}

impl std::ops::AddAssign for Sum {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.objects += other.objects;
        self.largest_bytes = self.largest_bytes.max(other.largest_bytes);
    }
}

impl Sums {
    #[inline]
    fn add(&mut self, id: u32, sum: Sum) {
        if self.rows.len() <= id as usize {
            self.rows.resize(id as usize + 1, Sum::default());
        }
        let row = &mut self.rows[id as usize];
        if row.objects == 0 {
            self.in_use.push(id);
        }
        *row += sum;
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (u32, Sum)> {
        self.in_use.drain(..).map(|id| (id, std::mem::take(&mut self.rows[id as usize])))
    }
}

impl Tally {
    #[inline]
    pub fn count(&mut self, class: ClassId, node: NodeId, bytes: u64) {
        let sum = Sum { bytes, objects: 1, largest_bytes: bytes };
        self.classes.add(class, sum);
        self.nodes.add(node, sum);
    }

    pub fn bytes(&self) -> u64 {
        self.classes.rows.iter().fold(0, |all, row| all.saturating_add(row.bytes))
    }

    pub fn clear(&mut self) {
        self.classes.drain().chain(self.nodes.drain()).for_each(drop);
    }

    /// Adds another, times a factor, and leaves that one empty.
    pub fn absorb(&mut self, other: &mut Self, factor: f64) {
        let scaled = |figure: u64| (figure as f64 * factor).ceil() as u64;
        for (own, other) in
            [(&mut self.classes, &mut other.classes), (&mut self.nodes, &mut other.nodes)]
        {
            for (id, sum) in other.drain() {
                let (bytes, objects) = (scaled(sum.bytes), scaled(sum.objects).max(1));
                own.add(id, Sum { bytes, objects, ..sum });
            }
        }
    }
}
