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
    humantime::parse_duration(&format!("{typed}{seconds}"))
        .map_err(|_| "write a duration such as 30s, 1.5s, 500ms or 2m".into())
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
        assert_eq!(percent("2 %"), Ok(0.02));
    }

    #[test]
    fn ambiguous_forms_are_refused() {
        assert!(percent("0.5").is_err() && percent("-1%").is_err());
        assert!(size("-1").is_err() && duration("soon").is_err());
    }
}
