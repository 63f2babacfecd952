//! Points in time.

use std::{
    cell::Cell,
    fmt,
    ops::{Add, Sub},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Microseconds since the Unix epoch: the precision of the output, so that a recording loses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Time(pub i64);

thread_local! {
    /// Microseconds added to each time that is deserialized. Zero outside [`Time::read_shifted`].
    static SHIFT: Cell<i64> = const { Cell::new(0) };
}

impl Time {
    /// Runs `read`, adding `micros` to every `Time` that it deserializes, however deeply that is nested.
    /// Serde's derives can pass no context down, and a list of fields to shift would go out of date.
    pub fn read_shifted<T>(micros: i64, read: impl FnOnce() -> T) -> T {
        let outer = SHIFT.replace(micros);
        let value = read();
        SHIFT.set(outer);
        value
    }

    #[must_use]
    pub fn shifted(self, micros: i64) -> Self {
        Self(self.0.saturating_add(micros))
    }

    /// Parses RFC 3339.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<Timestamp>().ok().map(|time| Self(time.as_microsecond()))
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(micros(span)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}", Timestamp::from_microsecond(self.0).unwrap_or(Timestamp::UNIX_EPOCH))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| Error::custom("not an RFC 3339 time"))
            .map(|time| time.shifted(SHIFT.get()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_written_in_utc_with_six_decimals() {
        let time = Time::parse("2026-01-05T11:00:00.1+01:00").unwrap();
        assert_eq!(time.to_string(), "2026-01-05T10:00:00.100000Z");
    }

    #[test]
    fn json_has_the_same_text_as_a_message() {
        let scales = (0..19).flat_map(|power| [1, -1, 7, -7].map(|it| it * 10_i64.pow(power) + 1));
        for time in scales.chain([0, i64::MIN, i64::MAX]).map(Time) {
            assert_eq!(serde_json::json!(time), time.to_string());
        }
    }
}
