//! The callers that wait on another stack, as a goroutine does while its thread runs C code.

use gcprobe_ebpf::{MAX_SOURCE_FRAMES, SourceFrame};

use super::{AddressSpace, LocationId, Stacks, Walk};

impl Walk {
    /// Goes on from the function that switched stacks, through the return addresses in `frames`.
    pub fn resume(&mut self, table: &mut Stacks, space: &AddressSpace, frames: &[SourceFrame]) {
        self.locations.pop_if(|last| *last == LocationId::TRUNCATED);
        let callers = frames.iter().map_while(|frame| {
            let (module, address) = space.locate(frame.position.wrapping_sub(1))?;
            // After a call back from foreign code, the links lead on into frames that have none.
            module.table.as_ref()?.rule(address)?;
            Some(table.location_in(module, address, true))
        });
        let before = self.locations.len();
        self.locations.extend(callers);
        let count = self.locations.len() - before;
        if count < frames.len() || count == MAX_SOURCE_FRAMES {
            self.locations.push(LocationId::TRUNCATED);
        }
    }
}
