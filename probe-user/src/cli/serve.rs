//! `gcprobe serve`

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs},
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    capture::{CaptureArgs, Front},
    signals::SignalHandler,
    units,
};
use crate::{
    capture::Rates,
    serve::{Folder, Server},
    stdio::Log,
};

const OPEN_TO_ALL: &str = "warning: there is no password; whoever can reach that address can read \
    the names of functions, and command lines";
const LEAST_QUOTA_BYTES: u64 = 64 << 10;

/// Watch a service for days: metrics and profiles over HTTP, and a recording of each incident
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo gcprobe serve /usr/bin/the-service --incidents /var/lib/gcprobe
  curl http://127.0.0.1:9743/metrics
  go tool pprof -top http://127.0.0.1:9743/debug/pprof/allocs
  curl -s http://127.0.0.1:9743/recording | gcprobe report -

The page / lists the findings, and every other path. The Debian package has the manual in
/usr/share/doc/gcprobe/docs, and its systemd unit reads /etc/default/gcprobe.")]
pub struct Args {
    /// HOST:PORT, or a PORT on loopback. Whoever can reach it can read the figures
    #[arg(long, value_name = "ADDRESS", value_parser = address, default_value = "127.0.0.1:9743")]
    listen: SocketAddr,
    /// Write a recording of the time around each new finding into this folder
    #[arg(long, value_name = "DIR")]
    incidents: Option<PathBuf>,
    /// The most that those may take; the oldest are deleted to make room
    #[arg(long, value_name = "SIZE", value_parser = quota, default_value = "256MiB", requires = "incidents")]
    quota: u64,
    #[command(flatten)]
    capture: CaptureArgs,
}

/// `:PORT` is every interface, as it is for Prometheus and its exporters.
fn address(typed: &str) -> Result<SocketAddr, &'static str> {
    let typed = typed.trim();
    let on = |host: Ipv4Addr, port: &str| Some(SocketAddr::from((host, port.parse().ok()?)));
    (on(Ipv4Addr::LOCALHOST, typed))
        .or_else(|| on(Ipv4Addr::UNSPECIFIED, typed.strip_prefix(':')?))
        .or_else(|| typed.to_socket_addrs().ok()?.min())
        .ok_or("write an address such as 9743, 127.0.0.1:9743, [::1]:9743 or 0.0.0.0:9743")
}

fn quota(typed: &str) -> Result<u64, String> {
    let bytes = Some(units::size(typed)?).filter(|&bytes| bytes >= LEAST_QUOTA_BYTES);
    bytes.ok_or_else(|| "a quota is at least 64KiB; give it a unit, as in 500MiB".into())
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut log = Log::start()?;
        let outcome = self.serve(&mut log);
        log.finish();
        outcome
    }

    fn serve(&self, log: &mut Log) -> Result<ExitCode> {
        let handler = SignalHandler::new()?;
        let listener = TcpListener::bind(self.listen).with_context(|| {
            format!("cannot listen on {} (--listen chooses another address)", self.listen)
        })?;
        let address = listener.local_addr()?;
        let front =
            || Front { tick_length: Duration::from_secs(1), is_watched: false, command_log: None };
        let folder =
            self.incidents.as_deref().map(|path| Folder::open(path, self.quota)).transpose()?;
        let (mut feed, mut ending) = self.capture.start(front())?;
        let cpu_period_ns = Rates::within(feed.header.budget).cpu_period_ns;
        let mut server = Server::start(listener, feed.header.clone(), cpu_period_ns, folder)?;
        log.say(format!("serving on http://{address}"));
        if !address.ip().is_loopback() {
            log.say(OPEN_TO_ALL.into());
        }
        loop {
            let control = handler.direct_to(&feed)?;
            let mut stopped_to_renew = None;
            let followed = feed.ticks.iter().try_for_each(|tick| {
                server.add(tick?).into_iter().for_each(|news| log.say(news));
                if stopped_to_renew.is_none()
                    && control.is_half_full()
                    && server.is_quiet()
                    && self.capture.can_start_again(&server.pids())
                {
                    stopped_to_renew = Some(Instant::now());
                    control.stop();
                }
                anyhow::Ok(())
            });
            server.finish().into_iter().for_each(|news| log.say(news));
            let goes_on = !handler.was_told_to_stop() && followed.is_ok();
            let Some(stopped) = stopped_to_renew.filter(|_| goes_on) else {
                if goes_on && !self.capture.has_duration() {
                    log.say("the target has ended, so there is nothing left to watch".into());
                }
                handler.end();
                let code = ending.wait();
                return followed.and(code);
            };
            ending.wait()?;
            (feed, ending) = self.capture.start(front())?;
            server.renew(feed.header.clone(), stopped.elapsed());
            log.say("the tables of stacks were half full, so the capture has begun anew".into());
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_address_that_says_so_leaves_loopback() {
        for (typed, meant) in [
            ("9000", "127.0.0.1:9000"),
            (" localhost:9000 ", "127.0.0.1:9000"),
            ("[::1]:9000", "[::1]:9000"),
            (":9000", "0.0.0.0:9000"),
        ] {
            assert_eq!(super::address(typed).unwrap().to_string(), meant);
        }
        for typed in ["", "127.0.0.1", "99999", "127.0.0.1:port"] {
            assert!(super::address(typed).is_err(), "{typed}");
        }
    }
}
