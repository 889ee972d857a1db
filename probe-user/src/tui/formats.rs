//! The formats that the screen can be exported in, and their keys.

use super::{keys::Action, query::View};
use crate::report::Format;

/// Each with its key and its extension.
pub const FORMATS: [(&str, Format, &str); 7] = [
    ("t", Format::Text, "txt"),
    ("j", Format::Json, "json"),
    ("c", Format::Csv, "csv"),
    ("h", Format::Html, "html"),
    ("s", Format::Svg, "svg"),
    ("f", Format::Folded, "folded"),
    ("p", Format::Pprof, "pprof"),
];

pub fn usual_format(view: View) -> Format {
    match view {
        View::Overview => Format::Html,
        View::Flame => Format::Svg,
        _ => Format::Text,
    }
}

pub fn extension(format: Format) -> &'static str {
    FORMATS.iter().find(|known| known.1 == format).map_or("", |known| known.2)
}

pub fn format_for(action: Action, view: View) -> Option<Format> {
    match action {
        Action::Enter | Action::Letter('e') => Some(usual_format(view)),
        Action::Letter(key) => FORMATS.iter().find(|f| f.0.starts_with(key)).map(|f| f.1),
        _ => None,
    }
}
