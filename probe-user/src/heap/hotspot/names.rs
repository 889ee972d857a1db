//! What a marking's classes, holders and fields are called in Java.

use super::{classes::Shape, objects::Objects, roots::Holder};
use crate::heap::graph::{ClassId, paths::NodeId, rows::Names};

pub struct JavaNames<'a> {
    pub objects: &'a mut Objects,
    /// By node: a marking adds them before any other.
    pub holders: &'a [Holder],
}

impl Names for JavaNames<'_> {
    fn class(&mut self, class: ClassId) -> String {
        self.objects.classes[class].name.clone()
    }

    fn holder(&mut self, holder: NodeId) -> String {
        let Objects { classes, memory, .. } = self.objects;
        match self.holders[holder as usize] {
            Holder::Static { class, offset } => {
                let name = classes.metadata.static_name(memory, class, offset.into());
                name.unwrap_or_else(|| "(static fields of unloaded classes)".into())
            }
            Holder::Named(ref name) => name.clone(),
        }
    }

    fn field(&mut self, class: ClassId, offset: u32) -> Option<String> {
        let Objects { classes, memory, .. } = self.objects;
        let class = Some(&classes[class]).filter(|it| !matches!(it.shape, Shape::Array { .. }))?;
        let address = class.address;
        classes.metadata.field_name(memory, address, offset.into())
    }
}
