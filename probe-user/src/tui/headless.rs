//! The whole interface without a terminal, for its tests and its benchmark.

use std::sync::{Arc, mpsc};

use anyhow::Result;
use ratatui::{Terminal, backend::TestBackend};

use super::{
    Event, Origin, app::App, keys::Action, model::Model, panels::Snapshot, react, worker::Worker,
};
use crate::profile::Tick;

pub struct Headless {
    pub terminal: Terminal<TestBackend>,
    pub(super) app: App,
    worker: Worker,
    events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
}

impl Headless {
    pub fn new(
        origin: Origin,
        ticks: mpsc::Receiver<Result<Tick>>,
        size: (u16, u16),
    ) -> Result<Self> {
        let mut model = Model::new(origin);
        let first = model.answer(&model.shared.origin.first_query());
        let (app, events) = (App::new(model.shared.clone(), Arc::new(first)), mpsc::channel());
        let worker = Worker::start(model, ticks, events.0.clone());
        Ok(Self { terminal: Terminal::new(TestBackend::new(size.0, size.1))?, app, worker, events })
    }

    /// Returns as soon as the screen has been redrawn, with or without new figures.
    /// A line feed is Enter, and a form feed only redraws.
    pub fn press(&mut self, key: char) -> Result<()> {
        let action = match key {
            '\n' => Action::Enter,
            '\x1b' => Action::Escape,
            '\x0c' => Action::Resized,
            letter => Action::Letter(letter),
        };
        _ = self.events.0.send(Event::Action(action));
        self.turn()
    }

    /// Returns once the screen shows what was asked for.
    pub fn settle(&mut self) -> Result<()> {
        while self.app.is_waiting() {
            self.turn()?;
        }
        Ok(())
    }

    /// Returns once the screen has taken in the ticks up to this time.
    pub fn wait_for_time(&mut self, now_ns: u64) -> Result<()> {
        self.wait_until(|snapshot| snapshot.store.now_ns >= now_ns)
    }

    pub(super) fn wait_until(&mut self, holds: impl Fn(&Snapshot) -> bool) -> Result<()> {
        while !holds(&self.app.snapshot) {
            self.turn()?;
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<()> {
        react(&mut self.app, &self.worker, &self.events.1, |_| Ok(self.terminal.clear()?))?;
        self.terminal.draw(|frame| self.app.draw(frame.buffer_mut()))?;
        Ok(())
    }
}
