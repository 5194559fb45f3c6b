//! Finding the delimiter and the header from the first records.

use anabranch::{Error, Result};
use csv::StringRecord;

use super::header::{Sample, rival_above, rival_below, titles, usual_width};
use super::records::{Dialect, Records, at_line};
use crate::import::ImportOptions;
use crate::import::text::Text;
use crate::spreadsheet::unmarked;
use crate::{Format, excerpt};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_RECORDS: usize = 200;
/// A wrong delimiter can leave a quote open, and the record would then be the rest of the file.
const SAMPLE_BYTES: u64 = 16 << 20;

pub(super) struct Layout {
    pub dialect: Dialect,
    /// Empty for a column that the header does not name.
    pub names: Vec<String>,
    pub header: Option<StringRecord>,
    /// The rows start after this line.
    pub header_line: u64,
}

fn sample(text: &Text<'_>, dialect: Dialect, from_line: u64) -> Result<Vec<Sample>> {
    let (mut records, mut all) = (Records::new(text, dialect, SAMPLE_BYTES), Vec::new());
    while all.len() < SAMPLE_RECORDS {
        match records.advance() {
            Ok(true) if records.line < from_line => {}
            Ok(true) => {
                let Records { record, line, follows_blank, .. } = &records;
                all.push(Sample {
                    cells: record.clone(),
                    line: *line,
                    follows_blank: *follows_blank,
                });
            }
            // The sample may end inside a character.
            Err(error) if text.position() < SAMPLE_BYTES / 4 => return Err(error),
            _ => break,
        }
    }
    Ok(all)
}

fn find_delimiter(text: &Text<'_>, usual: u8, from_line: u64, may_have_titles: bool) -> Result<u8> {
    let mut scored = Vec::new();
    for delimiter in DELIMITERS {
        let samples = sample(text, Dialect::of(delimiter), from_line)?;
        let (width, count) = usual_width(&samples);
        let at = if may_have_titles { titles(&samples) } else { 0 };
        let is_split = |at: usize| samples.get(at).is_some_and(|it| it.cells.len() > 1);
        // One line of a list that holds the delimiter is no header under titles.
        if is_split(at) && (at == 0 || is_split(at + 1)) {
            let header = &samples[at];
            // A quote that is left in a cell shows a record that was split in the wrong places.
            let are_whole = |it: &&Sample| !it.cells.iter().any(|cell| cell.ends_with('"'));
            let score = if width > 1 { count } else { 0 };
            let score = (header.datum().is_none(), score, samples.iter().filter(are_whole).count());
            scored.push((score, delimiter, header.line));
        }
    }
    scored.sort_by_key(|it| std::cmp::Reverse(it.0));
    match scored[..] {
        [(best, one, line), (second, other, _), ..]
            if best == second && ![one, other].contains(&b'\t') =>
        {
            let [one, other] = [one, other].map(char::from);
            Err(at_line(
                line,
                format_args!(
                    "the columns may be split by {one:?} or by {other:?}; give the delimiter"
                ),
            ))
        }
        [(best, ..), (second, b'\t', _), ..] if best == second => Ok(b'\t'),
        [(_, delimiter, _), ..] => Ok(delimiter),
        [] => Ok(usual),
    }
}

/// Excel's own hint: a first line such as `sep=;`.
fn hinted_delimiter(text: &Text<'_>) -> Option<u8> {
    let mut records = Records::new(text, Dialect::of(0), 64);
    let is_read = records.advance().unwrap_or(false);
    match records.record.as_slice().as_bytes() {
        [b's', b'e', b'p', b'=', delimiter] if is_read => Some(*delimiter),
        _ => None,
    }
}

impl Layout {
    pub fn find(
        text: &Text<'_>,
        format: Format,
        options: &ImportOptions,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let (hint, usual) =
            (hinted_delimiter(text), if format == Format::Tsv { b'\t' } else { b',' });
        let from_line = options.header.unwrap_or(0).max(if hint.is_some() { 2 } else { 1 });
        let delimiter = match options.delimiter {
            Some(given) if given.is_ascii() && !"\"\r\n".contains(given) => given as u8,
            Some(given) => {
                return Err(Error::invalid(format!("{given:?} cannot be the delimiter")));
            }
            None => hint.map_or_else(
                || find_delimiter(text, usual, from_line, options.header.is_none()),
                Ok,
            )?,
        };
        let mut dialect = Dialect::of(delimiter);
        let samples = sample(text, dialect, from_line)?;
        let (above, rest) =
            samples.split_at(if options.header.is_some() { 0 } else { titles(&samples) });
        let Some(first) = rest.first() else {
            return Err(Error::invalid("it has no header, and no rows"));
        };
        if options.header == Some(0) {
            let names = (1..=first.cells.len()).map(|number| format!("column_{number}")).collect();
            return Ok(Self { dialect, names, header: None, header_line: from_line - 1 });
        }
        let doubt = |why: String| {
            at_line(
                first.line,
                format_args!("{why}; give the header's line, or 0 if there is none"),
            )
        };
        if let Some(rival) = rival_below(rest).filter(|_| options.header.is_none()) {
            return Err(doubt(format!(
                "this may be the header, or a title above that on line {}",
                rival.line
            )));
        }
        match (first.datum().filter(|_| options.header.is_none()), above.last()) {
            (Some(_), Some(title))
                if delimiter == b',' && first.cells.len() == 2 && title.cells.len() == 1 =>
            {
                return Err(at_line(
                    first.line,
                    format_args!(
                        "this is no header. If it is a number with a decimal comma under {}, give another delimiter, such as a semicolon; otherwise give the header's line",
                        excerpt(&title.cells[0])
                    ),
                ));
            }
            (Some(datum), _) => {
                return Err(doubt(format!(
                    "{} is more like a value than a column's name",
                    excerpt(datum)
                )));
            }
            (None, Some(_)) => {
                if let Some(rival) = rival_above(above, first, &rest[1..], delimiter == usual) {
                    return Err(doubt(format!(
                        "this may be the header, or a row under {} on line {}",
                        excerpt(&rival.cells[0]),
                        rival.line
                    )));
                }
                notes.push(format!(
                    "the header is on line {}; what is above it was skipped",
                    first.line
                ))
            }
            (None, None) => {}
        }
        dialect.is_spaced =
            first.cells.len() > 1 && first.cells.iter().skip(1).all(|it| it.starts_with(' '));
        let header = sample(text, dialect, first.line)?.into_iter().next().map(|it| it.cells);
        let name = |cell: &str| {
            let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            let bare = unmarked(cell).filter(|_| !options.raw);
            notes.extend(
                bare.map(|it| format!("the name {cell:?} is read as {it:?}; give raw to keep it")),
            );
            bare.unwrap_or(cell).to_owned()
        };
        let names: Vec<_> = header.iter().flatten().map(name).collect();
        for (at, name) in names.iter().enumerate().filter(|it| !it.1.is_empty()) {
            if let Some(twin) = names[..at].iter().position(|it| it.eq_ignore_ascii_case(name)) {
                let (one, other) = (twin + 1, at + 1);
                return Err(at_line(
                    first.line,
                    format_args!("columns {one} and {other} are both named {name:?}; rename one"),
                ));
            }
        }
        Ok(Self { dialect, names, header, header_line: first.line })
    }
}
