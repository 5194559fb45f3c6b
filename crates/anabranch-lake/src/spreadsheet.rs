//! Text that a spreadsheet would take for a formula, a number or a date. An apostrophe in front
//! keeps it text.

use anabranch::Value;

use crate::columns::Kind;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const ERRORS: [&str; 7] = ["#N/A", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#VALUE!", "#DIV/0!"];

/// Such as the gene `SEPT2`, or `5 Jan`.
fn has_month_and_day(text: &str) -> bool {
    let word = text.trim_matches(|c: char| c.is_ascii_digit() || " -/.,".contains(c));
    let starts =
        |month: &&str| month.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    word.len() >= 3 && MONTHS.iter().any(starts) && text.contains(|c: char| c.is_ascii_digit())
}

pub(crate) fn needs_mark(text: &str) -> bool {
    // The mark of text that has marks of its own must be told from those.
    let text = text.trim_start_matches('\'');
    let is_numeric = |c: char| c.is_ascii_digit() || " .,-+/:%$()eE".contains(c);
    text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || ["true", "false"].iter().any(|flag| flag.eq_ignore_ascii_case(text))
        || ERRORS.contains(&text)
        || has_month_and_day(text)
        || (text.chars().all(is_numeric)
            && text.contains(|c: char| c.is_ascii_digit())
            // A date that starts with its year is read rightly, and is wanted as a date.
            && !Kind::Timestamp { is_zoned: false }.takes(&Value::from(text)))
}

/// The text of a cell that is marked, by an apostrophe or as `="007"`.
pub(crate) fn unmarked(cell: &str) -> Option<&str> {
    match cell.as_bytes().first()? {
        b'\'' => Some(&cell[1..]).filter(|text| needs_mark(text)),
        b'=' => cell.strip_prefix("=\"")?.strip_suffix('"').filter(|text| !text.contains('"')),
        _ => None,
    }
}
