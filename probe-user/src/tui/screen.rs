//! The terminal, which is left as it was found on quit, signal, suspend and panic.

use std::{
    io::{self, BufWriter, IsTerminal, Stdout},
    mem::{self, ManuallyDrop},
    panic,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread,
};

use anyhow::{Context, Result};
use ratatui::{
    Terminal,
    backend::CrosstermBackend,
    buffer::Buffer,
    crossterm::{cursor, event, execute, terminal},
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGXFSZ},
    iterator::Signals,
};

use super::{Event, keys::Action, theme};

static IS_TAKEN_OVER: AtomicBool = AtomicBool::new(false);

/// Keys, signals and answers, in the order in which they came. There is one for the process.
pub struct Events {
    pub sender: Sender<Event>,
    pub receiver: Receiver<Event>,
}

impl Events {
    /// Keys come from /dev/tty when stdin is no terminal.
    pub fn listen() -> Result<Self> {
        if io::stderr().is_terminal() {
            // Diagnostics would land on top of the screen.
            log::set_max_level(log::LevelFilter::Off);
        }
        let (sender, receiver) = mpsc::channel();
        let [signalled, keys, panics] = [(); 3].map(|()| sender.clone());
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGXFSZ])?;
        thread::spawn(move || {
            let mut was_interrupted = false;
            // With SIGXFSZ a write fails too, and that says why.
            for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
                // While attaching or draining, a second Ctrl-C doesn't wait.
                let is_again = signal == SIGINT && mem::replace(&mut was_interrupted, true);
                if is_again && !IS_TAKEN_OVER.load(Ordering::SeqCst) {
                    _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                let action = if signal == SIGTSTP { Action::Suspend } else { Action::Interrupt };
                _ = signalled.send(Event::Action(action));
            }
        });
        thread::spawn(move || {
            while let Ok(input) = event::read() {
                if let Some(action) = Action::of(&input) {
                    _ = keys.send(Event::Action(action));
                }
            }
            _ = keys.send(Event::Action(Action::Interrupt));
        });
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
            _ = panics.send(Event::Panicked);
        }));
        Ok(Self { sender, receiver })
    }
}

pub struct Screen {
    /// Dropping it would panic when the terminal has hung up.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    has_colour: bool,
}

impl Screen {
    pub fn take_over() -> Result<Self> {
        terminal::enable_raw_mode().context("cannot read keys from the terminal")?;
        IS_TAKEN_OVER.store(true, Ordering::SeqCst);
        let backend = CrosstermBackend::new(BufWriter::new(io::stdout()));
        let screen = Self {
            terminal: ManuallyDrop::new(Terminal::new(backend)?),
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        let clear = terminal::Clear(terminal::ClearType::All);
        execute!(io::stdout(), terminal::EnterAlternateScreen, clear, event::EnableMouseCapture)?;
        Ok(screen)
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        if IS_TAKEN_OVER.load(Ordering::SeqCst) {
            self.terminal.draw(|frame| {
                paint(frame.buffer_mut());
                if !self.has_colour {
                    theme::remove_colour(frame.buffer_mut());
                }
            })?;
        }
        Ok(())
    }

    /// Makes the next `draw` write every cell.
    pub fn forget(&mut self) -> io::Result<()> {
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }

    /// Gives the terminal back for as long as `stop` takes.
    pub fn suspend(&mut self, stop: impl FnOnce()) -> Result<()> {
        give_back();
        stop();
        terminal::enable_raw_mode()?;
        IS_TAKEN_OVER.store(true, Ordering::SeqCst);
        execute!(io::stdout(), terminal::EnterAlternateScreen, event::EnableMouseCapture)?;
        Ok(self.forget()?)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

/// Errors mean that the terminal is gone, and with it the need.
fn give_back() {
    if IS_TAKEN_OVER.swap(false, Ordering::SeqCst) {
        let leave = terminal::LeaveAlternateScreen;
        _ = execute!(io::stdout(), event::DisableMouseCapture, leave, cursor::Show);
        _ = terminal::disable_raw_mode();
    }
}

/// What Ctrl-Z does when there are no probes to remove first.
pub fn stop_this_process() {
    _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
}
