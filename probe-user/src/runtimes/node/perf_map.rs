//! The names in Node's perf map, for a V8 whose heap can't be read.

use super::functions::javascript_frame;
use crate::{
    profile::{Frame, FrameKind},
    runtimes::{PerfMapNames, Work},
};

#[derive(Default)]
pub struct MappedNames {
    pub has_any: bool,
}

impl PerfMapNames for MappedNames {
    fn frame(&mut self, name: &str) -> (Frame, Option<Work>) {
        self.has_any = true;
        let own = || Frame { function: name.into(), kind: FrameKind::Wrapper, ..Frame::default() };
        named_frame(name).map_or_else(|| (own(), Some(Work::Interpreting)), |frame| (frame, None))
    }
}

/// From a name such as `JS:*handle /srv/app.js:12:17`. The marks tell the compiler, and the
/// line is where the function begins.
fn named_frame(name: &str) -> Option<Frame> {
    const TAGS: [&str; 6] =
        ["JS", "LazyCompile", "Function", "InterpretedFunction", "Eval", "Script"];
    let (_, rest) = name.split_once(':').filter(|(tag, _)| TAGS.contains(tag))?;
    let rest = rest.trim_start_matches(['~', '^', '+', '*', '\'']);
    // Both a name and a path may have spaces.
    let gap = [" file:///", " /"].iter().find_map(|start| rest.find(start)).or(rest.rfind(' '));
    let (function, mut place) = rest.split_at(gap.unwrap_or(rest.len()));
    let mut line = None;
    // The column, which older versions leave out, and the line.
    for _ in 0..2 {
        if let Some((before, number)) = place.rsplit_once(':')
            && let Ok(number) = number.parse()
        {
            (place, line) = (before, Some(number));
        }
    }
    let file = place.trim_start().trim_start_matches("file://");
    Some(javascript_frame(function, (!file.is_empty()).then(|| file.into()), [line; 2]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_perf_map_name_gives_the_function_file_and_line() {
        let parts = |name| {
            let frame = super::named_frame(name)?;
            Some(format!("{}|{}|{}", frame.function, frame.file?, frame.line?))
        };
        assert_eq!(parts("JS:*get size /my app/a.js:12:17").unwrap(), "get size|/my app/a.js|12");
        assert_eq!(parts("LazyCompile:~ file:///a.mjs:3").unwrap(), "(anonymous)|/a.mjs|3");
        assert_eq!(parts("JS:^emit node:events:466:44").unwrap(), "emit|node:events|466");
        for specialised in ["JS:*'handle /a.js:4:1", "JS:+'handle /a.js:4:1"] {
            assert_eq!(parts(specialised).unwrap(), "handle|/a.js|4");
        }
        assert_eq!(parts("Builtin:ArrayPush"), None);
    }
}
