//! Text that a spreadsheet would take for a formula, a number or a date. An apostrophe in front
//! keeps it text.

use anabranch::Value;

use crate::columns::Kind;

pub(crate) fn needs_mark(text: &str) -> bool {
    // The mark of text that has marks of its own must be told from those.
    let text = text.trim_start_matches('\'');
    let is_numeric = |c: char| c.is_ascii_digit() || " .,-+/:%$()eE".contains(c);
    text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || ["true", "false"].iter().any(|flag| flag.eq_ignore_ascii_case(text))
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
