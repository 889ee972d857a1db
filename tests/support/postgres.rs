//! A PostgreSQL server in a folder of its own, which listens only on a socket there.

use std::{os::unix::process::CommandExt, path::Path, process::Command};

use nix::{sys::signal::Signal, unistd::User};
use tempfile::TempDir;

use super::*;

pub struct Postgres {
    pub running: Running,
    pub folder: TempDir,
}

/// It refuses to run as root.
fn nobody() -> nix::unistd::Uid {
    User::from_name("nobody").unwrap().unwrap().uid
}

fn tool(folder: &Path, name: &str) -> Command {
    let mut command = Command::new(folder.join("usr/lib/postgresql/15/bin").join(name));
    command.uid(nobody().as_raw()).current_dir(folder).env_clear();
    command.env("PGHOST", folder).env("PGDATA", "data").env("PGDATABASE", "postgres");
    command
}

impl Postgres {
    /// It also takes the turn.
    pub fn start() -> Self {
        take_turn();
        let folder = TempDir::new().unwrap();
        nix::unistd::chown(folder.path(), Some(nobody()), None).unwrap();
        // Another user may not be able to reach the checkout.
        let mut copy = Command::new("cp");
        copy.current_dir(unpacked("")).args(["-r", "--parents", "usr/lib/postgresql"]);
        stdout_of(copy.arg("usr/share/postgresql").arg(folder.path()));
        stdout_of(tool(folder.path(), "initdb").arg("--no-sync"));
        let mut server = tool(folder.path(), "postgres");
        let running = Running::start(server.args(["-F", "-h", "", "-k"]).arg(folder.path()));
        wait_until("PostgreSQL to listen", || running.stderr().contains("ready to accept"));
        Self { running, folder }
    }

    /// One of its programs, set to use this server.
    pub fn tool(&self, name: &str) -> Command {
        tool(self.folder.path(), name)
    }
}

impl Drop for Postgres {
    /// Its workers are in groups of their own.
    fn drop(&mut self) {
        if !self.running.has_ended() {
            self.running.signal(Signal::SIGINT);
            self.running.wait();
        }
    }
}
