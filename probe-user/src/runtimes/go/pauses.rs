//! Where a pause ends: where the runtime reads its own clock for that, so that the two agree.

use super::body_of;
use crate::{
    elf::{Binary, arch::Flow},
    runtimes::Place,
};

const RESTART: &str = "runtime.startTheWorldWithSema";
/// Each function with the clock that it calls. A cycle's second pause has ended by the first of these.
const READINGS: [(&str, &str); 2] =
    [("runtime.gcMarkTermination", "time.now"), (RESTART, "runtime.nanotime")];

/// In code of another shape, a pause ends as the runtime begins to wake its threads.
pub fn ends(binary: &Binary) -> Result<Vec<Place>, &'static str> {
    let after_reading = |&(function, clock): &(&str, &str)| {
        let is_clock = |to| {
            let callee = binary.resolve(to).and_then(|address| binary.symbols.covering(address));
            callee.is_some_and(|it| it.name.starts_with(clock))
        };
        let code = body_of(binary, function)?.instructions;
        let call =
            code.iter().position(|it| matches!(it.flow(), Flow::Call(to) if is_clock(to)))?;
        code.get(call + 1).copied().filter(|it| it.refusal().is_none())
    };
    let readings: Option<Vec<_>> = READINGS.iter().map(after_reading).collect();
    let ends = readings.or_else(|| Some(vec![body_of(binary, RESTART)?.entry(&[]).0]));
    let ends = ends.ok_or("has no function that restarts the world")?;
    Ok(ends.into_iter().map(|instruction| Place { instruction, values: Vec::new() }).collect())
}
