//! What a column's cells are, judged from all of them, and their values.

use std::net::Ipv4Addr;

use anabranch::{Result, Value};

use super::records::{at_line, is_blank};
use crate::columns::{Affinity, Kind, unhex};
use crate::excerpt;
use crate::numbers::{Number, as_written, exact_float, short_decimal};
use crate::spreadsheet::unmarked;

const MARKS: [char; 2] = ['.', ','];
/// In a column of numbers, these mean that there is none.
const MISSING: [&str; 8] = ["NULL", "NA", "N/A", "#N/A", "NaN", "None", "\\N", "-"];

/// A line, and a cell on it.
type Witness = Option<(u64, String)>;

fn note(witness: &mut Witness, line: u64, cell: &str) {
    witness.get_or_insert_with(|| (line, excerpt(cell)));
}

fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|marker| marker.eq_ignore_ascii_case(cell))
}

/// `str::trim`, but quick to see that there is nothing to do.
fn trimmed(cell: &str) -> &str {
    match cell.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] => cell,
        _ => cell.trim(),
    }
}

fn plain_integer(cell: &str) -> Option<i64> {
    match cell.as_bytes() {
        [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => cell.parse().ok(),
        _ => None,
    }
}

/// What shows that a column has one decimal mark, and how it writes thousands.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    #[default]
    Nothing,
    /// `17,18`, which may also be a list.
    Fraction,
    /// `1250,50`
    Ungrouped,
    /// `1.250,50`
    Grouped,
}

impl Evidence {
    fn of(cell: &str) -> Self {
        let digits = cell.trim_start_matches('-').bytes().take_while(u8::is_ascii_digit).count();
        match MARKS.iter().all(|mark| cell.contains(*mark)) {
            true => Self::Grouped,
            false if digits > 3 => Self::Ungrouped,
            false => Self::Fraction,
        }
    }
}

/// The column as numbers with one decimal mark.
#[derive(Clone, Default)]
struct Attempt {
    failure: Witness,
    has_fraction: bool,
    /// A number that only this mark explains.
    proof: Witness,
    evidence: Evidence,
}

#[derive(Clone, Default)]
pub(super) struct Profile {
    attempts: [Attempt; 2],
    /// A number that the two marks read differently: one such as 1.234, and one such as 1,234.
    doubts: [Witness; 2],
    beyond_floats: Witness,
    missing: Witness,
    /// A cell that is marked as text for a spreadsheet.
    pub marked: Witness,
    has_numbers: bool,
    /// Whether a cell is anything else than an IP address, which looks like thousands.
    has_plain_numbers: bool,
    /// Once it is known to be text: how many more of the later cells are numbers than are not.
    surplus_of_numbers: i64,
    pub is_used: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Text,
    /// With its decimal mark, and whether each is made a float.
    Number(char, bool),
    Flag,
    /// It is kept as text, and must start with its year.
    Time,
    Blob,
}

/// What is known of the file as a whole.
pub(super) struct Habits {
    pub delimiter: u8,
    pub given_mark: Option<char>,
    /// For each mark, the most that any column shows.
    pub evidence: [Evidence; 2],
}

impl Profile {
    pub fn add(&mut self, cell: &str, line: u64) {
        if self.marked.is_none() && unmarked(cell).is_some() {
            note(&mut self.marked, line, cell);
        }
        let [with_point, with_comma] = &self.attempts;
        if with_point.failure.is_some() && with_comma.failure.is_some() && !cell.is_empty() {
            let is_number = plain_integer(cell).is_some() || short_decimal(cell).is_some();
            self.surplus_of_numbers += if is_number { 1 } else { -1 };
            return;
        }
        let is_nothing_new = with_comma.failure.is_some()
            && with_point.proof.is_some()
            && short_decimal(cell).is_some();
        let cell = if is_nothing_new { return } else { trimmed(cell) };
        if is_blank(cell) {
            return;
        }
        self.is_used = true;
        if let Some(number) = plain_integer(cell) {
            (self.has_numbers, self.has_plain_numbers) = (true, true);
            return self.add_integer(number, line, cell);
        }
        if is_missing(cell) {
            return note(&mut self.missing, line, cell);
        }
        self.has_plain_numbers = self.has_plain_numbers || cell.parse::<Ipv4Addr>().is_err();
        let numbers = MARKS.map(|mark| as_written(cell, mark));
        let is_amount =
            |mark| as_written(cell.trim_matches(|c| "$€£¥% ".contains(c)), mark).is_some();
        self.has_numbers = self.has_numbers || MARKS.into_iter().any(is_amount);
        for (at, number) in numbers.into_iter().enumerate() {
            let attempt = &mut self.attempts[at];
            match number {
                None | Some(Number::Inexact) => note(&mut attempt.failure, line, cell),
                Some(Number::Integer(number)) => self.add_integer(number, line, cell),
                Some(Number::Real(_)) => {
                    attempt.has_fraction = true;
                    if numbers[1 - at].is_none() {
                        note(&mut attempt.proof, line, cell);
                        attempt.evidence = attempt.evidence.max(Evidence::of(cell));
                    }
                }
            }
        }
        if matches!(numbers, [Some(one), Some(other)] if one != other) {
            note(&mut self.doubts[usize::from(cell.contains(','))], line, cell);
        }
    }

    fn add_integer(&mut self, number: i64, line: u64, cell: &str) {
        if exact_float(number).is_none() {
            note(&mut self.beyond_floats, line, cell);
        }
    }

    /// Whether it is all numbers so far, and the cell a word.
    pub fn is_broken_by(&self, cell: &str) -> bool {
        let is_numeric = self.has_numbers && self.attempts.iter().any(|it| it.failure.is_none());
        is_numeric && !is_blank(cell) && !is_missing(cell.trim())
    }

    pub fn evidence(&self, mark: usize) -> Evidence {
        let attempt = &self.attempts[mark];
        if attempt.failure.is_none() { attempt.evidence } else { Evidence::Nothing }
    }

    /// A cell that is 1000 times as much by one mark as by the other, if no other cell settles it.
    fn doubt(&self, habits: &Habits) -> Option<&(u64, String)> {
        let is_open =
            habits.given_mark.is_none() && self.attempts.iter().all(|it| it.failure.is_none());
        let [point, comma] = self.doubts.each_ref().map(Option::as_ref);
        // Between commas, 4.125 is how every program writes a fraction.
        comma.or(point.filter(|_| habits.delimiter != b',')).filter(|_| is_open)
    }

    fn mark(&self, name: &str, habits: &Habits) -> Result<usize> {
        use Evidence::{Fraction, Grouped, Nothing, Ungrouped};
        let ask = |witness: Option<&(u64, String)>| {
            let (line, cell) = witness.cloned().unwrap_or_default();
            Err(at_line(
                line,
                format_args!(
                    "{cell} in column {name:?} can be read in more than one way; give the decimal mark as decimal, or the type text"
                ),
            ))
        };
        let fits = self.attempts.each_ref().map(|it| it.failure.is_none());
        let [has_points, has_commas] = self.doubts.each_ref().map(Option::is_some);
        let doubt = self.doubt(habits);
        match (habits.given_mark, fits, habits.delimiter, habits.evidence) {
            (Some(mark), ..) => Ok(usize::from(mark == ',')),
            // Between commas, "1,2" is as likely a list.
            (_, [false, true], b',', _) if self.evidence(1) != Nothing => {
                ask(self.attempts[1].proof.as_ref())
            }
            // Without a decimal comma anywhere, 192.168.100.200 is no number.
            (_, [false, true], delimiter, [_, commas]) => {
                Ok(usize::from(commas != Nothing && delimiter != b','))
            }
            _ if doubt.is_none() => Ok(0),
            (.., [Grouped, Nothing]) => Ok(0),
            (.., delimiter, [Nothing, Grouped]) if delimiter != b',' => Ok(1),
            // A mere fraction counts where the delimiter points the same way. Semicolons go with
            // decimal commas, but 1250,50 speaks against points between thousands.
            (.., b';', [Nothing, Fraction]) => Ok(1),
            (.., b';', [Nothing, Ungrouped]) if !has_points => Ok(1),
            (.., delimiter, [Fraction | Ungrouped, Nothing])
                if delimiter != b';' || !has_commas =>
            {
                Ok(0)
            }
            (.., delimiter, [Nothing, Nothing]) if delimiter != b';' && !has_commas => Ok(0),
            _ => ask(doubt),
        }
    }

    /// How it is read, and the type that it gets unless `declared` gives it one.
    pub fn decide(
        &self,
        name: &str,
        declared: Option<&str>,
        habits: &Habits,
        notes: &mut Vec<String>,
    ) -> Result<(Reading, &'static str)> {
        let affinity = declared.map_or(Affinity::None, Affinity::of);
        let must_be_number = match declared.map_or(Kind::Unset, Kind::of_declared) {
            Kind::Bool => return Ok((Reading::Flag, "")),
            Kind::Date | Kind::Timestamp { .. } => return Ok((Reading::Time, "")),
            Kind::Binary => return Ok((Reading::Blob, "")),
            _ if affinity == Affinity::Text => return Ok((Reading::Text, "")),
            Kind::Text => return Ok((Reading::Text, "")),
            Kind::Unset => matches!(declared, Some("NUMERIC" | "DECIMAL")),
            _ => true,
        };
        let mark = self.mark(name, habits)?;
        let Attempt { failure, has_fraction, .. } = &self.attempts[mark];
        let obstacle = failure.as_ref().or(self.beyond_floats.as_ref().filter(|_| *has_fraction));
        if !must_be_number && (obstacle.is_some() || !self.has_numbers || !self.has_plain_numbers) {
            let is_code = |cell: &str| {
                let after_zero = cell.strip_prefix("\"0");
                after_zero.is_some_and(|rest| !rest.starts_with(MARKS)) || cell.starts_with("\"'")
            };
            let is_notable =
                (self.has_numbers && self.has_plain_numbers) || self.surplus_of_numbers > 0;
            if let Some((line, cell)) = obstacle.filter(|it| is_notable && !is_code(&it.1)) {
                notes.push(format!("column {name:?} is kept as text, for {cell} on line {line}"));
            }
            return Ok((Reading::Text, "TEXT"));
        }
        if let Some((line, cell)) = &self.missing {
            notes.push(format!(
                "in column {name:?}, {cell} on line {line} and its like are read as NULL"
            ));
        }
        if let Some((line, cell)) = self.doubt(habits) {
            let role = if cell.contains(MARKS[mark]) { "fractions" } else { "thousands" };
            notes.push(format!(
                "in column {name:?}, {cell} on line {line} and its like are read as {role}, with {:?} as the decimal mark; if that is wrong, give decimal",
                MARKS[mark]
            ));
        }
        let reading = Reading::Number(MARKS[mark], *has_fraction && !must_be_number);
        Ok((reading, if *has_fraction { "REAL" } else { "INTEGER" }))
    }
}

impl Reading {
    /// It fails with what the cell should have been.
    pub fn value(self, cell: &str, is_raw: bool) -> Result<Value, &'static str> {
        let bare = trimmed(cell);
        match self {
            _ if cell.is_empty() => Ok(Value::Null),
            Self::Text if is_raw => Ok(cell.into()),
            Self::Text => Ok(unmarked(cell).unwrap_or(cell).into()),
            Self::Number(_, false) if let Some(number) = plain_integer(bare) => Ok(number.into()),
            Self::Number('.', _) if let Some(number) = short_decimal(bare) => Ok(number.into()),
            Self::Number(mark, as_float) if let Some(number) = as_written(bare, mark) => {
                match number {
                    Number::Integer(whole) if as_float => Ok((whole as f64).into()),
                    _ => number
                        .value()
                        .ok_or("a number of at most 15 digits; a text column would keep it"),
                }
            }
            Self::Blob => Ok(unhex(bare).unwrap_or_else(|| cell.into())),
            _ if is_blank(bare) || is_missing(bare) => Ok(Value::Null),
            Self::Number(..) => Err("a plain number; a text column would keep it"),
            Self::Flag => match bare.to_ascii_lowercase().as_str() {
                "1" | "t" | "true" | "y" | "yes" => Ok(true.into()),
                "0" | "f" | "false" | "n" | "no" => Ok(false.into()),
                _ => Err("true or false"),
            },
            Self::Time => Some(Value::from(bare))
                .filter(|time| Kind::Timestamp { is_zoned: false }.takes(time))
                .ok_or("a date such as 2026-03-31; day and month are never guessed"),
        }
    }
}
