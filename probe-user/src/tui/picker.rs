//! `top` without a target: a list of running processes to choose from.

use anyhow::{Result, bail};
use nix::unistd::{Uid, User};
use ratatui::{buffer::Buffer, text::Line};

use super::{
    Event,
    keys::Action,
    panels::footer,
    screen::{self, Events, Screen},
    theme,
    widgets::{
        self,
        table::{self, Column, Cursor},
        text,
    },
};
use crate::{runtimes::Candidate, show};

/// The chosen pid, or `None` when the user quits.
pub fn choose(candidates: Vec<Candidate>, events: &Events) -> Result<Option<u32>> {
    let (mut picker, mut screen) = (Picker::new(candidates), Screen::take_over()?);
    loop {
        screen.draw(|buffer| picker.draw(buffer))?;
        match events.receiver.recv()? {
            Event::Action(Action::Suspend) => screen.suspend(screen::stop_this_process)?,
            Event::Action(Action::Resized) => screen.forget()?,
            Event::Action(action) => {
                if let Some(choice) = picker.act(action) {
                    return Ok(choice);
                }
            }
            _ => bail!("stopped by the fault above"),
        }
    }
}

pub(super) struct Picker {
    /// Each with its user's name.
    processes: Vec<(Candidate, String)>,
    filter: String,
    is_typing: bool,
    cursor: Cursor,
}

impl Picker {
    pub fn new(candidates: Vec<Candidate>) -> Self {
        let with_user = |candidate: Candidate| {
            let user = User::from_uid(Uid::from_raw(candidate.uid)).ok().flatten();
            let name = user.map_or(candidate.uid.to_string(), |user| user.name);
            (candidate, name)
        };
        let processes = candidates.into_iter().map(with_user).collect();
        Self { processes, filter: String::new(), is_typing: false, cursor: Cursor::default() }
    }

    fn shown(&self) -> Vec<&(Candidate, String)> {
        let wanted = self.filter.trim().to_lowercase();
        let matches = |(process, user): &&(Candidate, String)| {
            let Candidate { pid, command, runtimes, .. } = process;
            format!("{pid} {user} {} {command}", runtimes.join(" "))
                .to_lowercase()
                .contains(&wanted)
        };
        self.processes.iter().filter(matches).collect()
    }

    /// `Some` once the user has chosen, or has quit.
    pub fn act(&mut self, action: Action) -> Option<Option<u32>> {
        let pids: Vec<u32> = self.shown().iter().map(|(process, _)| process.pid).collect();
        self.cursor.follow(pids.len(), |row| pids[row].into());
        match (action, self.is_typing) {
            (Action::Enter, _) => return pids.get(self.cursor.row).map(|&pid| Some(pid)),
            (Action::Interrupt, _) | (Action::Letter('q') | Action::Escape, false) => {
                return Some(None);
            }
            (Action::Letter('/'), false) => self.is_typing = true,
            (Action::Letter(letter), true) => self.filter.push(letter),
            (Action::Erase, true) => _ = self.filter.pop(),
            (Action::Escape | Action::EraseAll, true) => {
                (self.filter, self.is_typing) = Default::default()
            }
            _ => _ = self.cursor.step(action.as_command(), pids.len(), |row| pids[row].into()),
        }
        None
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        let area = buffer.area;
        let [list, last_line] = widgets::stacked(area, [area.height.saturating_sub(1), 1]);
        let (mut cursor, shown) = (self.cursor.clone(), self.shown());
        cursor.follow(shown.len(), |row| shown[row].0.pid.into());
        let count = show::counted(shown.len() as u64, "process");
        let inside = widgets::titled(buffer, list, "Which process should gcprobe watch?", &count);
        let columns = [
            Column::figure("PID", 7),
            Column::text("User", 9).spare(3),
            Column::figure("CPU", 5).sorted(true),
            Column::figure("RSS", 8).spare(2),
            Column::text("Runtimes", (inside.width / 6).max(14)).spare(1),
            Column::rest("Command", 22),
        ];
        table::draw(buffer, inside, &columns, shown.len(), Some(&mut cursor), |row, _| {
            let (process, user) = shown[row];
            let cells = [
                text::plain(process.pid.to_string()),
                text::faint(user),
                text::styled(show::percent(process.cpu_share), theme::heat(process.cpu_share)),
                text::plain(show::bytes(process.rss_bytes as f64)),
                text::styled(process.runtimes.join(" "), theme::TEAL.into()),
                text::plain(&process.command),
            ];
            cells.map(Line::from).into()
        });
        self.cursor = cursor;
        let (mut line, last) = match self.is_typing {
            true => (footer::typed(&self.filter), ("Esc", "clear")),
            false => (Line::from_iter(footer::hint(("/", "filter"))), ("q", "quit")),
        };
        line.extend(
            [("↑↓", "move"), ("Enter", "watch it"), last].into_iter().flat_map(footer::hint),
        );
        widgets::lines(buffer, last_line, [line]);
    }
}
