//! Colours. Text keeps the terminal's own, and the accents are mid-tones that read on light and
//! on dark backgrounds alike.

use ratatui::{
    buffer::Buffer,
    style::{Color, Modifier, Style},
};

use crate::profile::FrameKind;

pub const RED: Color = Color::Indexed(167);
pub const AMBER: Color = Color::Indexed(172);
pub const GREEN: Color = Color::Indexed(35);
pub const TEAL: Color = Color::Indexed(30);
pub const BLUE: Color = Color::Indexed(32);
pub const PURPLE: Color = Color::Indexed(134);
pub const GREY: Color = Color::Indexed(244);

const WHITE: Color = Color::Indexed(231);
const BLACK: Color = Color::Indexed(16);
const SELECTION: Color = Color::Indexed(25);
const ALARM_GROUND: Color = Color::Indexed(160);

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = Style::new().fg(GREY);
pub const KEY: Style = STRONG.fg(BLUE);
pub const WARNING: Style = Style::new().fg(AMBER);
pub const SELECTED: Style = Style::new().fg(WHITE).bg(SELECTION);
pub const ALARM: Style = STRONG.fg(WHITE).bg(ALARM_GROUND);
pub const CALM: Style = STRONG.fg(WHITE).bg(Color::Indexed(28));
pub const NOTICE: Style = STRONG.fg(BLACK).bg(Color::Indexed(214));
pub const PAST: Style = STRONG.fg(WHITE).bg(Color::Indexed(242));

/// Hotter as a share of 1 grows.
pub fn heat(share: f64) -> Style {
    match share {
        0.5.. => PLAIN.fg(RED),
        0.1.. => PLAIN.fg(AMBER),
        _ => PLAIN.fg(BLUE),
    }
}

pub fn frame(kind: FrameKind) -> Style {
    match kind {
        FrameKind::Program | FrameKind::Library => PLAIN,
        FrameKind::Wrapper => FAINT,
        FrameKind::Allocator => PLAIN.fg(BLUE),
        FrameKind::Collector => PLAIN.fg(RED),
        FrameKind::Loader => PLAIN.fg(PURPLE),
    }
}

/// A box of the flame graph. Neighbouring levels never share a shade, and `variety` picks one
/// of those that are left.
pub fn flame(kind: FrameKind, depth: usize, variety: u64) -> Style {
    let shades: &[[u8; 2]] = match kind {
        FrameKind::Program | FrameKind::Library => {
            &[[214, 222], [215, 221], [179, 223], [220, 216]]
        }
        FrameKind::Wrapper => &[[248, 252]],
        FrameKind::Allocator => &[[74, 117], [110, 153]],
        FrameKind::Collector => &[[203, 210], [167, 217]],
        FrameKind::Loader => &[[140, 183], [141, 189]],
    };
    PLAIN.fg(BLACK).bg(Color::Indexed(shades[(variety >> 32) as usize % shades.len()][depth % 2]))
}

/// For NO_COLOR: what a background told, an attribute tells.
pub fn remove_colour(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        match cell.bg {
            Color::Reset => {}
            SELECTION | ALARM_GROUND => cell.modifier |= Modifier::REVERSED,
            _ => cell.modifier |= Modifier::UNDERLINED,
        }
        (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
    }
}
