//! What keys and the mouse mean.

use ratatui::crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers, MouseEventKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    First,
    Last,
    Enter,
    Escape,
    Erase,
    EraseAll,
    NextView,
    PreviousView,
    Letter(char),
    Click { x: u16, y: u16 },
    Suspend,
    Interrupt,
    Resized,
}

impl Action {
    pub fn of(event: &Event) -> Option<Self> {
        let key = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => key,
            Event::Resize(..) => return Some(Self::Resized),
            Event::Mouse(mouse) => {
                return match mouse.kind {
                    MouseEventKind::ScrollUp => Some(Self::Up),
                    MouseEventKind::ScrollDown => Some(Self::Down),
                    MouseEventKind::Down(_) => Some(Self::Click { x: mouse.column, y: mouse.row }),
                    _ => None,
                };
            }
            _ => return None,
        };
        Some(match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('c'), true) => Self::Interrupt,
            (KeyCode::Char('z'), true) => Self::Suspend,
            (KeyCode::Char('l'), true) => Self::Resized,
            (KeyCode::Char('u'), true) => Self::EraseAll,
            (KeyCode::Char('h'), true) | (KeyCode::Backspace, _) => Self::Erase,
            (KeyCode::Char('b'), true) | (KeyCode::PageUp, _) => Self::PageUp,
            (KeyCode::Char('f' | 'd'), true) | (KeyCode::PageDown, _) => Self::PageDown,
            (KeyCode::Char(letter), false) => Self::Letter(letter),
            (KeyCode::F(1), _) => Self::Letter('?'),
            (KeyCode::Up, _) => Self::Up,
            (KeyCode::Down, _) => Self::Down,
            (KeyCode::Left, _) => Self::Left,
            (KeyCode::Right, _) => Self::Right,
            (KeyCode::Home, _) => Self::First,
            (KeyCode::End, _) => Self::Last,
            (KeyCode::Enter, _) => Self::Enter,
            (KeyCode::Esc, _) => Self::Escape,
            (KeyCode::Tab, _) => Self::NextView,
            (KeyCode::BackTab, _) => Self::PreviousView,
            _ => return None,
        })
    }

    /// The meaning outside a text field, where vi's letters move.
    pub fn as_command(self) -> Self {
        match self {
            Self::Letter('k') => Self::Up,
            Self::Letter('j') => Self::Down,
            Self::Letter('h') => Self::Left,
            Self::Letter('l') => Self::Right,
            Self::Letter('g') => Self::First,
            Self::Letter('G') => Self::Last,
            Self::EraseAll => Self::PageUp,
            Self::Erase => Self::Escape,
            other => other,
        }
    }

    /// How far text is scrolled sideways after this action.
    pub fn shifted(self, shift: usize) -> usize {
        const STEP: usize = 16;
        if self == Self::Left { shift.saturating_sub(STEP) } else { shift + STEP }
    }

    /// Where a movement leads in a list; `None` for any other action.
    pub fn moved(self, row: usize, rows: usize, page: usize) -> Option<usize> {
        let row = match self {
            Self::Up => row.saturating_sub(1),
            Self::Down => row + 1,
            Self::PageUp => row.saturating_sub(page),
            Self::PageDown => row + page,
            Self::First => 0,
            Self::Last => rows,
            _ => return None,
        };
        Some(row.min(rows.saturating_sub(1)))
    }
}
