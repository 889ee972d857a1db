//! Sizes, durations and shares as people type them.

use std::time::Duration;

/// `64k` and `64KiB` are 65,536, as in `-Xmx` and `ulimit`; `64kB` is 64,000.
pub fn size(typed: &str) -> Result<u64, String> {
    let typed = typed.trim();
    let binary = if typed.ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']) { "iB" } else { "" };
    (format!("{typed}{binary}").parse::<bytesize::ByteSize>())
        .map(|size| size.as_u64())
        .map_err(|_| "write a size such as 4096, 64k or 1.5MiB".into())
}

/// A bare number is seconds.
pub fn duration(typed: &str) -> Result<Duration, String> {
    let typed = typed.trim();
    let seconds = if typed.parse::<f64>().is_ok() { "s" } else { "" };
    let zero = if typed.starts_with('.') { "0" } else { "" };
    humantime::parse_duration(&format!("{zero}{typed}{seconds}"))
        .map_err(|_| "write a duration such as 30s, 1.5s, 500ms or 2m".into())
}

pub type Pids = Vec<u32>;

/// With commas between them, or as `pidof` and `pgrep` print them.
pub fn pids(typed: &str) -> Result<Pids, &'static str> {
    let words = typed.split(',').flat_map(str::split_whitespace);
    let pids: Option<Pids> = words.map(|word| word.parse().ok()).collect();
    pids.filter(|it| !it.is_empty()).ok_or("write a process id, or several with commas: 4100,4200")
}

/// `1000,35000`: the units of work of two captures.
pub fn work(typed: &str) -> Result<[f64; 2], String> {
    let amount = |text: &str| text.trim().parse().ok().filter(|it| (1e-9..1e18).contains(it));
    (typed.split_once(','))
        .and_then(|(before, after)| Some([amount(before)?, amount(after)?]))
        .ok_or_else(|| {
            "write two numbers over 0 with one comma between them, such as 1200,42000".into()
        })
}

/// `2%` is 0.02. The sign is required, since a bare `0.5` could mean either.
pub fn percent(typed: &str) -> Result<f64, String> {
    (typed.trim().strip_suffix('%'))
        .and_then(|number| number.trim().parse::<f64>().ok())
        .filter(|percent| percent.is_finite() && *percent >= 0.0)
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "write a percentage with its sign, such as 2% or 0.5%".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_forms_are_understood() {
        for typed in ["64k", "64K", "64KiB", " 64 kib", "65536"] {
            assert_eq!(size(typed), Ok(65536), "{typed}");
        }
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("2m"), duration("120"));
        assert_eq!([duration(".5s"), duration(".5")], [duration("500ms"), duration("500ms")]);
        assert_eq!(pids("1, 2 3\n4\n"), Ok(vec![1, 2, 3, 4]));
        assert_eq!(size(".5k"), Ok(512));
        assert_eq!(work("1200, 4.2e4"), Ok([1200.0, 42000.0]));
        assert_eq!(percent("2 %"), Ok(0.02));
    }

    #[test]
    fn ambiguous_forms_are_refused() {
        assert!(percent("0.5").is_err() && percent("-1%").is_err());
        assert!(["1,200,42,000", "0,5", "7", "inf,1"].iter().all(|it| work(it).is_err()));
        assert!(size("-1").is_err() && duration("soon").is_err());
    }
}
