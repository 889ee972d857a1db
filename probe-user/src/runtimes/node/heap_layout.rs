//! What the `v8dbg_` constants tell of the objects that a program keeps.

use std::ops::{Range, RangeInclusive};

use super::layout::{Constants, Layout};
use crate::runtimes::Module;

/// Plain `u64`s are offsets from an object's start, and `u16`s are instance types.
pub struct HeapLayout {
    pub frames: Layout,
    pub map: u16,
    /// `FixedArray`, and the hash tables that are laid out like it.
    pub arrays: Range<u16>,
    pub double_array: u16,
    pub property_array: u16,
    pub property_cell: u16,
    pub global_object: u16,
    pub number: u16,
    pub contexts: RangeInclusive<u16>,
    /// From here on, they are JavaScript's own objects.
    pub first_receiver: u16,
    pub array_buffer: u16,
    /// Of a fixed size, and about code rather than data.
    pub code: [u16; 5],
    pub size_in_words: u64,
    pub constructor: u64,
    pub properties: u64,
    pub closure_context: u64,
    pub buffer_bytes: u64,
    /// Indices of a context's slots.
    pub context_scope: u64,
    pub context_variables: u64,
}

impl HeapLayout {
    /// The error says what does not fit.
    pub fn read(module: &Module) -> Result<Self, String> {
        let [major_version] = module.numbers(v8!("7Version6major_E")).unwrap_or([0]);
        let (frames, it) = (Layout::read(module, major_version)?, Constants(module));
        let array = it.type_of("FixedArray")?;
        // Hash tables have no constants, and are all that lies before the next type that has one.
        let symbols = module.binary.symbols.matching("v8dbg_type_*");
        let types =
            symbols.filter_map(|symbol| it.get::<u16>(symbol.name.strip_prefix("v8dbg_")?).ok());
        let past_arrays = types.filter(|&other| other > array).min().unwrap_or(array);
        let (map, types) = (it.type_of("Map")?, &frames.types);
        Ok(Self {
            map,
            arrays: array..past_arrays,
            double_array: it.type_of("FixedDoubleArray")?,
            property_array: it.type_of("PropertyArray")?,
            property_cell: it.type_of("PropertyCell")?,
            global_object: it.type_of("JSGlobalObject")?,
            number: it.type_of("HeapNumber")?,
            contexts: it.get("FirstContextType")?..=it.get("LastContextType")?,
            first_receiver: it.type_of("JSProxy")?,
            array_buffer: it.type_of("JSArrayBuffer")?,
            code: [map, types.shared, types.script, types.code, it.type_of("FeedbackCell")?],
            size_in_words: it.field("Map__instance_size_in_words")?,
            constructor: it.field("Map__constructor_or_back_pointer")?,
            properties: it.field("JSReceiver__raw_properties_or_hash")?,
            closure_context: it.field("JSFunction__context")?,
            buffer_bytes: it.field("JSArrayBuffer__byte_length")?,
            context_scope: it.get("context_idx_scope_info")?,
            context_variables: it.get("context_min_slots")?,
            frames,
        })
    }
}
