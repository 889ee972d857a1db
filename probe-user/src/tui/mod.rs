//! The terminal interface of `top` and `view`.
//!
//! Keys change a `Query`. The `Model`, on a worker thread, answers it with a `Snapshot`, and again
//! after each tick. The screen only draws the latest snapshot, and only when something happened.

mod app;
mod command_log;
mod export;
mod figures;
mod formats;
#[cfg(any(test, feature = "bench"))]
pub mod headless;
mod keys;
mod listing;
mod model;
mod origin;
mod panels;
pub mod picker;
pub mod plain;
mod query;
mod screen;
mod store;
#[cfg(test)]
mod tests;
mod theme;
mod widgets;
mod worker;

use std::{
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use self::{
    app::{App, Wish},
    keys::Action,
    model::Model,
    panels::Snapshot,
    screen::Screen,
    worker::Worker,
};
pub use self::{command_log::CommandLog, origin::Origin, screen::Events};
use crate::feed::{Control, Feed};

/// How long a key waits for its figures before the screen is drawn without them.
const PATIENCE: Duration = Duration::from_millis(25);

pub enum Event {
    Action(Action),
    Answer(Arc<Snapshot>),
    /// With the file's name.
    Exported(Result<String>),
    Panicked,
}

/// Shows a feed until the user quits or a signal comes. A capture is then stopped and drained,
/// and its findings are left on the terminal.
pub fn run(feed: Feed, origin: Origin, events: &Events) -> Result<()> {
    let mut model = Model::new(origin);
    let first = model.answer(&model.shared.origin.first_query());
    let mut app = App::new(model.shared.clone(), Arc::new(first));
    let worker = Worker::start(model, feed.ticks, events.sender.clone());
    let shown = show(&mut app, &worker, &events.receiver, feed.control.as_deref());
    feed.control.iter().for_each(|control| control.stop());
    let model = worker.finish(feed.control.is_some());
    shown?;
    if feed.control.is_some() {
        plain::leave_findings(&model);
    }
    model.status.into_result()
}

fn show(
    app: &mut App,
    worker: &Worker,
    events: &Receiver<Event>,
    control: Option<&dyn Control>,
) -> Result<()> {
    let mut screen = Screen::take_over()?;
    loop {
        screen.draw(|buffer| app.draw(buffer))?;
        let is_over = react(app, worker, events, |action| match action {
            Action::Suspend => {
                screen.suspend(|| control.map_or_else(screen::stop_this_process, Control::suspend))
            }
            _ => Ok(screen.forget()?),
        })?;
        if is_over {
            return Ok(());
        }
    }
}

/// Waits for an event and takes in all that follow at once, after which it is time to draw.
/// `to_terminal` gets the actions that are the terminal's business. Returns whether to quit.
fn react(
    app: &mut App,
    worker: &Worker,
    events: &Receiver<Event>,
    mut to_terminal: impl FnMut(Action) -> Result<()>,
) -> Result<bool> {
    let mut next = Some(events.recv()?);
    let deadline = Instant::now() + PATIENCE;
    while let Some(event) = next {
        let mut wish = Wish::Nothing;
        match event {
            Event::Action(action @ (Action::Suspend | Action::Resized)) => to_terminal(action)?,
            Event::Action(action) => wish = app.act(action),
            Event::Answer(snapshot) => wish = app.accept(snapshot),
            Event::Exported(outcome) => app.tell(outcome),
            Event::Panicked => bail!("stopped by the fault above"),
        }
        match wish {
            Wish::Nothing => {}
            Wish::Answer(query) => worker.ask(query),
            Wish::Export(export) => {
                worker.export(export);
                // An answer sets off any keys that were typed after this one.
                worker.ask(app.query.clone());
            }
            Wish::Quit => return Ok(true),
        }
        next = deadline.checked_duration_since(Instant::now()).and_then(|left| {
            events.recv_timeout(if app.is_waiting() { left } else { Duration::ZERO }).ok()
        });
    }
    Ok(false)
}
