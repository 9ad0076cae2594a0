//! Timestamps and durations as values. Only the engine reads the clock.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use crate::{Error, ErrorCode, Result};

/// The end of the year 9999, the latest time that RFC 3339 can represent.
const MAX_MILLIS: u64 = 253_402_300_799_999;

/// Milliseconds since 1970, written as `2026-11-03T04:42:36.645Z`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl_serde_from_text!(Timestamp);

impl Timestamp {
    pub fn from_millis(millis: u64) -> Self {
        Self(millis.min(MAX_MILLIS))
    }

    pub fn as_millis(self) -> u64 {
        self.0
    }

    pub fn add_seconds(self, seconds: u64) -> Self {
        Self::from_millis(self.0.saturating_add(seconds.saturating_mul(1000)))
    }

    /// Returns the whole seconds from `earlier` to `self`, or 0 if `earlier` is later.
    pub fn count_seconds_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0) / 1000
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.0)).fmt(formatter)
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let since_epoch = humantime::parse_rfc3339(text).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let millis = since_epoch.and_then(|duration| u64::try_from(duration.as_millis()).ok());
        millis.map(Self::from_millis).ok_or_else(|| {
            Error::invalid(
                ErrorCode::InvalidTime,
                format!("{text:?} is not a UTC time such as 2026-11-03T04:42:36.645Z"),
            )
        })
    }
}

/// Parses a duration such as `90`, `1.5h` or `15m`, rounded down to whole seconds.
pub fn parse_seconds(text: &str) -> Result<u64> {
    let text = text.trim();
    let with_unit = if text.ends_with(|last: char| last.is_ascii_digit()) { format!("{text}s") } else { text.into() };
    humantime::parse_duration(&with_unit).map(|duration| duration.as_secs()).map_err(|_| {
        Error::invalid(ErrorCode::InvalidDuration, format!("{text:?} is not a duration"))
            .with_hint("write a number and one of ms, s, m, h or d, such as 15m")
    })
}

/// Formats `seconds` in a single unit: `45s`, `14m`, `3h`, `2d`.
pub fn format_short_duration(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// The bounds and the default of a requested TTL, in seconds.
pub struct TtlBounds {
    pub min_seconds: u64,
    pub default_seconds: u64,
    pub max_seconds: u64,
}

impl TtlBounds {
    pub fn clamp_seconds(&self, requested: Option<u64>) -> u64 {
        requested.unwrap_or(self.default_seconds).clamp(self.min_seconds, self.max_seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_timestamp_with_milliseconds() {
        let text = "2026-11-03T04:42:36.645Z";
        assert_eq!(text.parse::<Timestamp>().unwrap().to_string(), text);
    }

    #[test]
    fn saturates_at_year_9999() {
        assert_eq!(Timestamp::default().add_seconds(u64::MAX).to_string(), "9999-12-31T23:59:59.999Z");
    }

    #[test]
    fn parses_duration_as_whole_seconds() {
        for (text, seconds) in [("90", 90), ("1.5h", 5400), ("1500ms", 1), ("15m", 900), ("2d", 172_800), ("2.7", 2)] {
            assert_eq!(parse_seconds(text).unwrap(), seconds, "{text}");
        }
    }

    #[test]
    fn rejects_invalid_duration() {
        for text in ["", "soon", "-5m", "5x"] {
            assert!(parse_seconds(text).unwrap_err().has_code(ErrorCode::InvalidDuration), "{text}");
        }
    }
}
