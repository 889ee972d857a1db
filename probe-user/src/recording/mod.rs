//! Ticks in a file or a pipe. `docs/recording-format.md` describes the bytes.
//!
//! A reader yields exactly the ticks that were written, or a prefix of them and then an error.

mod decode;
mod encode;
mod frame;
#[cfg(test)]
mod fuzz;
mod limits;
#[cfg(test)]
mod tests;
mod vitals;
mod wire;

use std::{
    fs::File,
    io::{self, BufReader, IsTerminal, Read, Write},
    path::Path,
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use prost::Message;

use self::{
    frame::{FrameReader, FrameWriter},
    limits::Limits,
};
use crate::{
    feed::Feed,
    profile::{Catalog, Header, Tick},
};

/// Streams a recording as a live capture would. `-` is stdin.
pub fn open(path: &Path, blame_through: Vec<String>) -> Result<Feed> {
    const TICKS_READ_AHEAD: usize = 64;
    let mut reader = Reader::open(path)?;
    let header = reader.header().clone();
    let (sender, ticks) = mpsc::sync_channel(TICKS_READ_AHEAD);
    thread::spawn(move || {
        reader.try_for_each(|mut tick| {
            tick.iter_mut().for_each(|tick| tick.new_names.blame_through(&blame_through));
            sender.send(tick).ok()
        })
    });
    Ok(Feed { header, ticks, control: None })
}

/// Each call writes and flushes one whole frame, so a recording opens whenever its writer dies.
pub struct Writer<W: Write> {
    frames: FrameWriter<W>,
    encoder: encode::Encoder,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        let mut frames = FrameWriter::new(out)?;
        frames.write(&encode::header(header).encode_to_vec())?;
        Ok(Self { frames, encoder: encode::Encoder::default() })
    }

    /// The `new_names` of this tick and the ones written before must cover all that it refers to.
    pub fn write(&mut self, tick: &Tick) -> io::Result<()> {
        self.frames.write(&self.encoder.tick(tick).encode_to_vec())
    }

    pub fn bytes_written(&self) -> u64 {
        self.frames.position()
    }

    /// Marks the recording as whole. Without the mark, readers warn that it was cut off.
    pub fn finish(self) -> io::Result<W> {
        self.frames.finish()
    }
}

/// Yields checked ticks. An error is the last item, and the ticks before it hold.
pub struct Reader<R> {
    name: String,
    frames: FrameReader<R>,
    header: Header,
    decoder: decode::Decoder,
    limits: Limits,
    /// Only for checking: it also takes the names of a tick that proves invalid.
    catalog: Catalog,
    ticks_read: u64,
    is_done: bool,
}

impl Reader<Box<dyn Read + Send>> {
    /// `-` is stdin.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            ensure!(!io::stdin().is_terminal(), "`-` reads a recording from a pipe; name a file");
            return Self::new(Box::new(io::stdin()), "standard input".into());
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        Self::new(Box::new(BufReader::new(file)), name)
    }
}

impl<R: Read> Reader<R> {
    /// `name` is what messages call the input.
    pub fn new(input: R, name: String) -> Result<Self> {
        let mut limits = Limits::default();
        let open = || {
            let mut frames = FrameReader::new(input)?;
            let header = frames.read()?.context("it has no header")?;
            anyhow::Ok((frames, decode::header(&header, &mut limits)?))
        };
        let (frames, header) = open().with_context(|| format!("cannot read {name}"))?;
        let (decoder, catalog) = Default::default();
        Ok(Self { name, frames, header, decoder, limits, catalog, ticks_read: 0, is_done: false })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn bytes_read(&self) -> u64 {
        self.frames.position()
    }

    fn read_tick(&mut self) -> Result<Option<Tick>> {
        let start = self.bytes_read();
        let Some(bytes) = self.frames.read()? else { return Ok(None) };
        let tick = self
            .checked(&bytes)
            .with_context(|| format!("the frame at byte {start} is invalid"))?;
        self.ticks_read += 1;
        Ok(Some(tick))
    }

    fn checked(&mut self, message: &[u8]) -> Result<Tick> {
        let stored_bytes = self.bytes_read();
        self.limits.check_message(message, stored_bytes)?;
        let tick = self.decoder.tick(message, &mut self.limits)?;
        self.catalog.extend(&tick.new_names);
        tick.check(&self.catalog)?;
        self.limits.check_tick(&tick, &self.catalog, stored_bytes)?;
        Ok(tick)
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Tick>;

    fn next(&mut self) -> Option<Result<Tick>> {
        if self.is_done {
            return None;
        }
        let item = self.read_tick().transpose();
        self.is_done = !matches!(item, Some(Ok(_)));
        let held = || match self.ticks_read {
            0 => "no tick could be read".into(),
            1 => "only its first tick is shown".into(),
            count => format!("only its first {count} ticks are shown"),
        };
        item.map(|tick| tick.map_err(|error| anyhow!("{}: {error:#}; {}", self.name, held())))
    }
}
