//! The interface as a user works it, on ticks of an imaginary service.

mod keys;
mod service;
mod views;

use std::{sync::mpsc, time::SystemTime};

use anyhow::Result;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::{Origin, headless::Headless};
use crate::profile::{Header, Tick};

const SMALL: (u16, u16) = (80, 24);
const LARGE: (u16, u16) = (200, 60);

fn header() -> Header {
    Header {
        target: "/usr/bin/service".into(),
        host: "web-3".into(),
        started: SystemTime::UNIX_EPOCH,
        budget: Some(0.02),
        leaks: false,
        min_size: 0,
    }
}

/// A live capture, which goes on for as long as `ticks` is kept.
struct Session {
    screen: Headless,
    ticks: Option<mpsc::Sender<Result<Tick>>>,
    _sources: tempfile::TempDir,
}

impl Session {
    fn new(size: (u16, u16), change: impl FnOnce(&mut Origin)) -> Self {
        let sources = tempfile::tempdir().unwrap();
        std::fs::write(sources.path().join("service.c"), service::SOURCE).unwrap();
        let source_root = Some(sources.path().into());
        let mut origin = Origin { header: header(), is_live: true, source_root, command_log: None };
        change(&mut origin);
        let (ticks, feed) = mpsc::channel();
        let screen = Headless::new(origin, feed, size).unwrap();
        Self { screen, ticks: Some(ticks), _sources: sources }
    }

    /// In the middle of the service's GC thrash.
    fn thrashing(size: (u16, u16)) -> Self {
        let mut session = Self::new(size, |_| ());
        session.show(service::ticks());
        session
    }

    fn send(&self, ticks: impl IntoIterator<Item = Tick>) {
        ticks.into_iter().for_each(|tick| self.ticks.as_ref().unwrap().send(Ok(tick)).unwrap());
    }

    fn show(&mut self, ticks: Vec<Tick>) {
        let end_ns = ticks.last().unwrap().end_ns();
        self.send(ticks);
        self.screen.wait_for_time(end_ns).unwrap();
    }

    /// Types `keys` and returns the screen.
    fn after(&mut self, keys: &str) -> String {
        keys.chars().for_each(|key| self.screen.press(key).unwrap());
        self.screen.settle().unwrap();
        self.screen.press('\x0c').unwrap();
        let buffer = self.screen.terminal.backend().buffer();
        let line = |row: Rect| {
            let mut line = String::new();
            while line.width() < row.width.into() {
                line += buffer[(line.width() as u16, row.y)].symbol();
            }
            line.trim_end().to_string() + "\n"
        };
        buffer.area.rows().map(line).collect()
    }
}
