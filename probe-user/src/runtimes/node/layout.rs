//! Where V8 keeps what names a frame, by the `v8dbg_` constants that it exports for debuggers.

use std::ops::RangeInclusive;

use crate::runtimes::Module;

pub const WORD: u64 = 8;

/// Plain numbers are offsets from an object's start.
#[derive(Clone, Debug)]
pub struct Layout {
    /// For the two differences that no constant tells.
    pub major_version: u32,
    pub types: Types,
    pub strings: Strings,
    pub slots: FrameSlots,
    pub code: Code,
    pub instance_type: u64,
    pub array_length: u64,
    pub array_data: u64,
    /// In a closure: its `SharedFunctionInfo`, which has the next two.
    pub shared: u64,
    pub name_or_scope: u64,
    pub script: u64,
    /// Indices of words in a `ScopeInfo`.
    pub scope_local_count: u64,
    pub scope_variables: u64,
    pub script_name: u64,
    pub script_source: u64,
    pub bytecode_data: u64,
    pub bytecode_positions: u64,
    /// By operand scale and then by opcode. Empty in a build that does not name the table.
    pub bytecode_sizes: Vec<u8>,
}

/// Instance types.
#[derive(Clone, Debug)]
pub struct Types {
    pub functions: RangeInclusive<u16>,
    pub shared: u16,
    pub scope: u16,
    pub script: u16,
    pub code: u16,
    pub instructions: u16,
    pub bytecode: u16,
    pub byte_arrays: [u16; 2],
}

/// The bits of a string's instance type, and its fields.
#[derive(Clone, Debug)]
pub struct Strings {
    pub other_types: u16,
    pub shape_mask: u16,
    pub one_byte: u16,
    pub sequential: u16,
    pub joined: u16,
    pub external: u16,
    pub sliced: u16,
    pub thin: u16,
    pub length: u64,
    /// Its characters, or else the first of the two words that say where they are.
    pub content: u64,
}

/// Offsets from the frame pointer.
#[derive(Clone, Copy, Debug)]
pub struct FrameSlots {
    pub context_or_type: i64,
    pub function: i64,
    pub bytecode: i64,
    pub bytecode_offset: i64,
    /// The type of a frame of WebAssembly.
    pub wasm: u64,
}

#[derive(Clone, Debug)]
pub struct Code {
    /// Of the `InstructionStream` that holds the machine code.
    pub header_bytes: u64,
    /// Deoptimisation data, or in baseline code the bytecode. The table of positions follows.
    pub data: u64,
    pub start: u64,
    pub size: u64,
    pub flags: u64,
    pub kind_mask: u64,
    pub baseline_kind: u64,
    /// Indices in the deoptimisation data.
    pub function: u64,
    pub literals: u64,
    pub inlinings: u64,
}

pub struct Constants<'a>(pub &'a Module);

impl Constants<'_> {
    /// A field's constant ends in the field's type, which changes often, so `name` may end in `*`.
    pub fn get<T: TryFrom<i32>>(&self, name: &str) -> Result<T, String> {
        let symbol = format!("v8dbg_{name}");
        self.0.address_of(&symbol).ok_or_else(|| format!("it has no {symbol}"))?;
        // A zero takes no room in the file.
        let [value] = self.0.numbers(&symbol).unwrap_or([0]);
        // None is large, so sums of them can't overflow.
        let value = Some(value as i32).filter(|value| value.unsigned_abs() <= u16::MAX.into());
        value.and_then(|it| it.try_into().ok()).ok_or_else(|| format!("{symbol} is out of range"))
    }

    pub fn field(&self, name: &str) -> Result<u64, String> {
        self.get(&format!("class_{name}__*"))
    }

    pub fn type_of(&self, class: &str) -> Result<u16, String> {
        self.get(&format!("type_{class}__*"))
    }

    fn types(&self) -> Result<Types, String> {
        /// Constructors of classes, promises and arrays have types of their own.
        const FURTHER_FUNCTION_TYPES: u16 = 15;
        let (function, bytes) = (self.type_of("JSFunction")?, self.type_of("ByteArray")?);
        let last = self.get("LastJSFunctionType");
        Ok(Types {
            functions: function..=last.unwrap_or(function.saturating_add(FURTHER_FUNCTION_TYPES)),
            shared: self.type_of("SharedFunctionInfo")?,
            scope: self.type_of("ScopeInfo")?,
            script: self.type_of("Script")?,
            code: self.type_of("Code")?,
            instructions: self.type_of("InstructionStream")?,
            bytecode: self.type_of("BytecodeArray")?,
            byte_arrays: [bytes, self.type_of("TrustedByteArray").unwrap_or(bytes)],
        })
    }

    fn strings(&self) -> Result<Strings, String> {
        Ok(Strings {
            other_types: self.get::<i32>("IsNotStringMask")? as u16,
            shape_mask: self.get("StringRepresentationMask")?,
            one_byte: self.get("OneByteStringTag")?,
            sequential: self.get("SeqStringTag")?,
            joined: self.get("ConsStringTag")?,
            external: self.get("ExternalStringTag")?,
            sliced: self.get("SlicedStringTag")?,
            thin: self.get("ThinStringTag")?,
            length: self.field("String__length")?,
            content: self.field("SeqOneByteString__chars")?,
        })
    }

    fn code(&self) -> Result<Code, String> {
        // V8 11 describes the first fields of `Code`, and later versions the last.
        let (data, start, flags, size) = match self.field("Code__deoptimization_data") {
            Ok(data) => (data, data + 3 * WORD, data + 4 * WORD, data + 5 * WORD),
            Err(_) => (
                self.field("Code__wrapper")?.saturating_sub(2 * WORD),
                self.field("Code__instruction_start")?,
                self.field("Code__flags")?,
                self.field("Code__instruction_size")?,
            ),
        };
        Ok(Code {
            header_bytes: self.field("InstructionStream__instruction_start")?,
            data,
            start,
            size,
            flags,
            kind_mask: self.get("CodeKindFieldMask")?,
            baseline_kind: self.get("CodeKindBaseline")?,
            function: (self.get("DeoptimizationDataSharedFunctionInfo*"))
                .or_else(|_| self.get("DeoptimizationDataWrappedSharedFunctionInfoIndex"))?,
            literals: self.get("DeoptimizationDataLiteralArrayIndex")?,
            inlinings: self.get("DeoptimizationDataInliningPositionsIndex")?,
        })
    }

    fn bytecode_sizes(&self) -> Option<Vec<u8>> {
        let binary = &self.0.binary;
        let table = binary.symbols.matching(v8!("11interpreter9Bytecodes14kBytecodeSizesE")).next();
        binary.bytes(table?.addresses).filter(|sizes| sizes.len() % 3 == 0)
    }
}

impl Layout {
    /// The error says what does not fit.
    pub fn read(module: &Module, major_version: u32) -> Result<Self, String> {
        let it = Constants(module);
        if it.get::<u64>("TaggedSize")? != WORD {
            return Err("it was built with compressed pointers".into());
        }
        let array_length = it.field("FixedArrayBase__length")?;
        Ok(Self {
            major_version,
            types: it.types()?,
            strings: it.strings()?,
            slots: FrameSlots {
                context_or_type: it.get("off_fp_context")?,
                function: it.get("off_fp_function")?,
                bytecode: it.get("off_fp_bytecode_array")?,
                bytecode_offset: it.get("off_fp_bytecode_offset")?,
                wasm: it.get("frametype_WasmFrame").unwrap_or(u64::MAX),
            },
            code: it.code()?,
            instance_type: it.field("Map__instance_type")?,
            array_length,
            array_data: it.field("FixedArray__data")?,
            shared: it.field("JSFunction__shared")?,
            name_or_scope: it.field("SharedFunctionInfo__name_or_scope_info")?,
            script: it.get("class_SharedFunctionInfo__script*")?,
            scope_local_count: it.get("scopeinfo_idx_ncontextlocals")?,
            scope_variables: it.get("scopeinfo_idx_first_vars")?,
            script_name: it.field("Script__name")?,
            script_source: it.field("Script__source")?,
            bytecode_data: it.field("BytecodeArray__data")?,
            // It has no constant. It follows the wrapper, and before there was one, two tables.
            bytecode_positions: (it.field("BytecodeArray__wrapper"))
                .map_or(array_length + 3 * WORD, |wrapper| wrapper + WORD),
            bytecode_sizes: it.bytecode_sizes().unwrap_or_default(),
        })
    }
}
