//! A program in a tmux server of the test's own.

use std::process::Command;

use tempfile::TempDir;

use super::{stdout_of, wait_for};

/// Dropping it ends the server, which hangs up on the program.
pub struct Terminal {
    socket_folder: TempDir,
}

impl Terminal {
    pub fn open(columns: u16, rows: u16, command: &[&str]) -> Self {
        let terminal = Self { socket_folder: TempDir::new().unwrap() };
        let size = ["-x", &columns.to_string(), "-y", &rows.to_string()];
        // `output` and not `Running`, whose end would take the server with it.
        let started = terminal.tmux().args(["new-session", "-d"]).args(size).args(command).output();
        assert!(started.as_ref().is_ok_and(|tmux| tmux.status.success()), "tmux: {started:?}");
        terminal
    }

    fn tmux(&self) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(self.socket_folder.path().join("socket"));
        tmux
    }

    pub fn screen(&self) -> String {
        stdout_of(self.tmux().args(["capture-pane", "-p"]))
    }

    /// `key` is tmux's name for it: `q`, `Enter`, `C-c`.
    pub fn press(&self, key: &str) {
        stdout_of(self.tmux().args(["send-keys", key]));
    }

    /// Gives the first screen that shows `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let shown = || Some(self.screen()).filter(|screen| screen.contains(text));
        wait_for(&format!("{text:?} on the screen"), shown)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(screen) = self.tmux().args(["capture-pane", "-p"]).output()
        {
            eprintln!("The screen:\n{}", String::from_utf8_lossy(&screen.stdout));
        }
        _ = self.tmux().arg("kill-server").output();
    }
}
