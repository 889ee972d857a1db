//! Checksums don't stop a faulty writer, so whatever the reader accepts must be safe to report.
//! `GCPROBE_FUZZ_ROUNDS` sets how many recordings are tried.

use std::{env, io, panic};

use clap::ValueEnum;
use fastrand::Rng;
use prost::{Message, encoding::*};

use super::{
    Writer,
    encode::Encoder,
    tests::{read, sample},
};
use crate::{
    profile::{Direction, GroupBy, Metric, Selection},
    report::{Format, Options, Run, annotate, diff::Diff},
};

const EXTREMES: [u64; 9] = [0, 1, 2, 7, 1 << 31, (1 << 32) - 1, 1 << 60, 1 << 63, u64::MAX];

/// Changes about one field in `rarity`, at any depth. `None` if it is no message.
fn mutated(mut message: &[u8], rarity: u32, random: &mut Rng) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    while !message.is_empty() {
        let (tag, wire_type) = decode_key(&mut message).ok()?;
        let (number, is_changed) = (decode_varint(&mut message).ok()?, random.u32(..rarity) == 0);
        let mut field = Vec::new();
        encode_key(tag, wire_type, &mut field);
        match wire_type {
            WireType::Varint if is_changed => encode_varint(random.choice(EXTREMES)?, &mut field),
            WireType::Varint => encode_varint(number, &mut field),
            WireType::LengthDelimited => {
                let body = message.split_off(..number as usize)?;
                let body = (mutated(body, rarity, random))
                    .or_else(|| is_changed.then(|| with_extremes(body, random)))
                    .unwrap_or_else(|| body.into());
                encode_varint(body.len() as u64, &mut field);
                field.extend(body);
            }
            _ => return None,
        }
        out.extend(field.repeat(if random.u32(..4 * rarity) == 0 { random.usize(..4) } else { 1 }));
    }
    Some(out)
}

/// For a packed list of numbers.
fn with_extremes(mut list: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut out = Vec::new();
    while decode_varint(&mut list).is_ok() {
        encode_varint(EXTREMES[random.usize(..EXTREMES.len())], &mut out);
    }
    out
}

fn report_in_every_way(run: &Run, random: &mut Rng) {
    let (findings, out) = (run.findings(), &mut io::sink());
    let options = Options {
        metric: *random.choice(Metric::value_variants()).unwrap(),
        group_by: *random.choice(GroupBy::value_variants()).unwrap(),
        tree: random.bool().then_some(Direction::TopDown),
        ..Options::default()
    };
    let report = run.report(&findings, options);
    for &format in Format::value_variants() {
        // There may be nothing to draw.
        assert!(report.write(format, out).is_ok() || format == Format::Svg, "{format:?}");
    }
    _ = annotate::write(&report, None, <_>::default(), out);
    let diff = Diff { before: report.clone(), after: report, work: None };
    diff.write(Format::Text, out).unwrap();
    _ = diff.write(Format::Svg, out);
}

fn try_recording(seed: u64) {
    let ((header, ticks), mut random) = (sample(), Rng::with_seed(seed));
    let (mut writer, mut encoder) = (Writer::new(Vec::new(), &header).unwrap(), Encoder::default());
    let rarity = random.u32(20..200);
    for tick in &ticks {
        let mut message =
            mutated(&encoder.tick(tick).encode_to_vec(), rarity, &mut random).unwrap();
        if random.u32(..8) == 0 {
            let at = random.usize(..message.len());
            message[at] = random.u8(..);
        }
        writer.frames.write(&message).unwrap();
    }
    let (kept, error) = read(&writer.finish().unwrap());
    assert_eq!(kept.len() < ticks.len(), error.is_some());
    let mut run = Run::new(header, Selection::default());
    kept.iter().for_each(|tick| run.add(tick));
    report_in_every_way(&run, &mut random);
}

#[test]
fn ticks_that_are_accepted_can_be_reported() {
    let rounds = env::var("GCPROBE_FUZZ_ROUNDS").map_or(256, |it| it.parse().unwrap());
    let panics = |&seed: &u64| panic::catch_unwind(|| try_recording(seed)).is_err();
    assert_eq!(Vec::from_iter((0..rounds).filter(panics)), [0; 0]);
}
