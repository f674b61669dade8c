//! Durations as Go and kubectl write them.

use std::time::Duration;

/// Go's own limit. It also keeps every sum of a few durations far from an overflow.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidDuration {
    #[error(
        "a duration is one or more numbers, each with a unit (ns, us, ms, s, m, h), such as 2500ms or 3m0s"
    )]
    Unreadable,
    #[error("a duration must not be negative")]
    Negative,
    #[error("a duration must be shorter than 292 years")]
    TooLong,
}

/// The value parser for clap. Give the flag `allow_hyphen_values`, so that `-5s` gets this far.
pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    // kube's parser lets "", "+", "++1s" and "1s0" through.
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let has_unit = unsigned == "0" || unsigned.ends_with(char::is_alphabetic);
    if !has_unit || unsigned.starts_with(['+', '-']) {
        return Err(InvalidDuration::Unreadable);
    }
    match text.parse::<kube::core::Duration>() {
        Ok(duration) if duration.is_negative() => Err(InvalidDuration::Negative),
        Ok(duration) if duration <= LONGEST => Ok(duration.into()),
        Ok(_) | Err(kube::core::duration::ParseError::Overflow) => Err(InvalidDuration::TooLong),
        Err(_) => Err(InvalidDuration::Unreadable),
    }
}

/// As [`parse`], but a whole number is seconds, as for kubectl's `--request-timeout`.
pub fn parse_or_seconds(text: &str) -> Result<Duration, InvalidDuration> {
    if text.parse::<i64>().is_ok() { parse(&format!("{text}s")) } else { parse(text) }
}

/// For people: about two significant figures, in a form that [`parse`] reads.
pub fn show(duration: Duration) -> String {
    match duration.as_secs() {
        0 if duration.as_millis() < 10 => format!("{:.1}ms", duration.as_secs_f64() * 1e3),
        0 => format!("{}ms", duration.as_millis()),
        seconds @ 1..10 if duration.subsec_millis() >= 100 => {
            format!("{seconds}.{}s", duration.subsec_millis() / 100)
        }
        seconds @ 1..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, millis) in
            [("3m0s", 180_000), ("1.5m", 90_000), ("2500ms", 2500), ("0", 0), ("+.5s", 500), ("1000µs", 1)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest_by_rule() {
        for text in
            ["", "+", "-", "15", "s", "1s0", "++1s", "1d", "1 s", " 1s", "1,5s", "1e3s", "NaNs", "1m-1s"]
        {
            assert_eq!(parse(text), Err(InvalidDuration::Unreadable), "{text:?}");
        }
        assert_eq!(parse("-5s"), Err(InvalidDuration::Negative));
        assert_eq!(parse("2562048h"), Err(InvalidDuration::TooLong));
        assert_eq!(parse("99999999999999999999999h"), Err(InvalidDuration::TooLong));
    }

    #[test]
    fn shows_what_it_reads() {
        for text in ["5.4ms", "250ms", "1.5s", "2s", "15s", "3m0s", "26h3m"] {
            assert_eq!(show(parse(text).unwrap()), text);
        }
    }
}
