//! When a scheduled function is due.

use std::{fmt, str::FromStr};

use chrono::{DateTime, SecondsFormat, Utc};
use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};

use crate::ParseError;

/// A cron expression of five fields, or a name such as `@daily`. Its times are in UTC.
#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    cron: Box<Cron>,
}

impl Schedule {
    /// `minute` counts from 1970.
    pub fn is_due(&self, minute: u64) -> bool {
        self.cron.is_time_matching(&time(minute)).unwrap_or(false)
    }

    /// The first time that it is due after `minute`, as in `2027-01-01T00:00:00.000Z`.
    pub fn next_after(&self, minute: u64) -> Option<String> {
        let next = self.cron.find_next_occurrence(&time(minute), false).ok()?;
        Some(next.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

fn time(minute: u64) -> DateTime<Utc> {
    DateTime::from_timestamp((minute * 60).cast_signed(), 0).unwrap_or_default()
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Schedule {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let cron = parser.build().parse(text.trim()).map_err(|error| {
            ParseError(format!(
                "{text:?} is not a schedule like \"0 6 * * *\" or \"@daily\": {error}"
            ))
        })?;
        Ok(Self { text: text.trim().into(), cron: Box::new(cron) })
    }
}

crate::serde_as_text!(Schedule);

#[cfg(test)]
mod tests {
    use super::*;

    /// Midnight before Thursday 1 January 2026.
    const NEW_YEAR: u64 = 20_454 * 24 * 60;

    #[test]
    fn a_schedule_is_due_in_its_minutes_alone() {
        for (text, in_a_week) in
            [("* * * * *", 10_080), ("@hourly", 168), ("*/20 6 * * 1-5", 15), ("@weekly", 1)]
        {
            let schedule: Schedule = text.parse().unwrap();
            let due = (NEW_YEAR..NEW_YEAR + 7 * 24 * 60).filter(|&minute| schedule.is_due(minute));
            assert_eq!(due.count(), in_a_week, "{text}");
        }
        let daily: Schedule = "@daily".parse().unwrap();
        assert_eq!(daily.next_after(NEW_YEAR).unwrap(), "2026-01-02T00:00:00.000Z");
    }

    #[test]
    fn other_texts_are_refused() {
        for text in ["", "daily", "* * * *", "* * * * * *", "61 * * * *"] {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }
}
