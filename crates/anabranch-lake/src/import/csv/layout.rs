//! Finding the delimiter and the header from the first records.

use anabranch::{Error, Result, Value};
use csv::StringRecord;

use super::records::{Records, at_line, is_blank};
use crate::columns::Kind;
use crate::import::ImportOptions;
use crate::import::text::Text;
use crate::numbers::{Number, as_written};
use crate::spreadsheet::unmarked;
use crate::{Format, excerpt};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_RECORDS: usize = 200;
const MAX_TITLES: usize = 20;

pub(super) struct Layout {
    pub delimiter: u8,
    /// Empty for a column that the header does not name.
    pub names: Vec<String>,
    pub header: Option<StringRecord>,
    /// The rows start after this line.
    pub header_line: u64,
    /// Whether a space follows each delimiter.
    pub is_spaced: bool,
    pub has_quoting: bool,
}

/// The parser takes a quote after a space for text.
pub(super) fn unspaced(cell: &str) -> &str {
    let Some(cell) = cell.strip_prefix(' ') else { return cell };
    let quoted = cell.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    quoted.filter(|it| !it.contains('"')).unwrap_or(cell)
}

struct Sample {
    cells: StringRecord,
    line: u64,
    follows_blank: bool,
}

impl Sample {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !is_blank(cell)).count()
    }

    /// A cell that is more like a value than a name. Years do name columns.
    fn datum(&self) -> Option<&str> {
        self.cells.iter().map(str::trim).find(|cell| {
            let number = as_written(cell, '.').or_else(|| as_written(cell, ','));
            number.is_some_and(|it| !matches!(it, Number::Integer(1900..=2100)))
                || (cell.len() > 1 && cell.starts_with('0') && cell.parse::<u64>().is_ok())
                || Kind::Timestamp { is_zoned: false }.takes(&Value::from(*cell))
        })
    }
}

/// An error is left for the real reading to report.
fn sample(text: &Text<'_>, delimiter: u8, from_line: u64) -> Result<Vec<Sample>> {
    // A wrong delimiter can leave a quote open, and the record would then be the rest of the file.
    let (mut records, mut all) =
        (Records::new(std::io::Read::take(text.read(), 16 << 20), delimiter), Vec::new());
    while all.len() < SAMPLE_RECORDS && records.advance().unwrap_or(false) {
        let Records { record, line, follows_blank, .. } = &records;
        let sample =
            || Sample { cells: record.clone(), line: *line, follows_blank: *follows_blank };
        all.extend((*line >= from_line).then(sample));
    }
    Ok(all)
}

/// The commonest number of cells, and how many records have it.
fn usual_width(samples: &[Sample]) -> (usize, usize) {
    let count = |width| samples.iter().filter(|it| it.cells.len() == width).count();
    let widths = samples.iter().map(|it| (count(it.cells.len()), it.cells.len()));
    widths.max().map_or((0, 0), |(count, width)| (width, count))
}

/// How many records above the header are titles: lone cells, or short lines up to a blank one.
fn titles(samples: &[Sample]) -> usize {
    let width = usual_width(samples).0;
    let is_lone = |it: &Sample| it.filled() == 1 && !is_blank(&it.cells[0]);
    let is_header = |at: &usize| {
        let (above, candidate) = (&samples[..*at], &samples[*at]);
        let after_blank = (1..=*at).rfind(|at| samples[*at].follows_blank).unwrap_or(0);
        let is_short = |it: &Sample| it.filled() < candidate.filled() || it.cells.len() != width;
        candidate.cells.len() >= width
            && candidate.filled() > 1
            && above[..after_blank].iter().all(|it| is_short(it) || is_lone(it))
            && above[after_blank..].iter().all(is_lone)
    };
    let mut candidates = (0..samples.len().min(MAX_TITLES)).filter(is_header);
    let first = candidates.next().unwrap_or(0);
    // A title of two cells fits a padded sheet as well as its header does.
    let has_more_names = |at: &usize| samples[*at].follows_blank && samples[*at].datum().is_none();
    candidates.find(has_more_names).unwrap_or(first)
}

/// A later record that may be the header instead of the first, which would then be a title. Where
/// all cells are text, only the blank line above it shows that.
fn rival_header(samples: &[Sample]) -> Option<&Sample> {
    let at = (1..samples.len().min(MAX_TITLES)).find(|at| samples[*at].follows_blank)?;
    let are_labels = samples[..at].iter().all(|it| it.cells[0].trim_end().ends_with(':'));
    let has_rows = samples.get(at + 1).is_some_and(|next| !next.follows_blank);
    Some(&samples[at]).filter(|it| (at == 1 || are_labels) && has_rows && it.datum().is_none())
}

fn find_delimiter(text: &Text<'_>, format: Format, from_line: u64) -> Result<u8> {
    let usual = if format == Format::Tsv { b'\t' } else { b',' };
    let mut scored = Vec::new();
    for delimiter in DELIMITERS {
        let samples = sample(text, delimiter, from_line)?;
        let (width, count) = usual_width(&samples);
        let header = samples.get(titles(&samples));
        if let Some(header) = header.filter(|it| it.cells.len() > 1) {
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
fn hinted_delimiter(text: &Text<'_>) -> Result<Option<u8>> {
    let mut records = Records::new(std::io::Read::take(text.read(), 64), 0);
    let is_read = records.advance().unwrap_or(false);
    Ok(match records.record.as_slice().as_bytes() {
        [b's', b'e', b'p', b'=', delimiter] if is_read => Some(*delimiter),
        _ => None,
    })
}

impl Layout {
    pub fn find(
        text: &Text<'_>,
        format: Format,
        options: &ImportOptions,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let hint = hinted_delimiter(text)?;
        let from_line = options.header.unwrap_or(0).max(if hint.is_some() { 2 } else { 1 });
        let delimiter = match options.delimiter {
            Some(given) if given.is_ascii() && !"\"\r\n".contains(given) => given as u8,
            Some(given) => {
                return Err(Error::invalid(format!("{given:?} cannot be the delimiter")));
            }
            None => hint.map_or_else(|| find_delimiter(text, format, from_line), Ok)?,
        };
        let samples = sample(text, delimiter, from_line)?;
        let (above, rest) =
            samples.split_at(if options.header.is_some() { 0 } else { titles(&samples) });
        let Some(first) = rest.first() else {
            Records::new(text.read(), delimiter).advance()?;
            return Err(Error::invalid("it has no header, and no rows"));
        };
        if options.header == Some(0) {
            let names = (1..=first.cells.len()).map(|number| format!("column_{number}")).collect();
            return Ok(Self {
                delimiter,
                names,
                header: None,
                header_line: from_line - 1,
                is_spaced: false,
                has_quoting: true,
            });
        }
        let doubt = |why: String| {
            at_line(
                first.line,
                format_args!("{why}; give the header's line, or 0 if there is none"),
            )
        };
        if let Some(rival) = rival_header(rest).filter(|_| options.header.is_none()) {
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
            // A list of names such as `Lee, Ann` under its header looks just like this.
            (None, Some(title))
                if above.len() == 1
                    && !first.follows_blank
                    && first.cells.len() == 2
                    && title.cells.len() == 1
                    && first.cells[1].starts_with(' ') =>
            {
                return Err(doubt(format!(
                    "this may be the header, or a value under {}",
                    excerpt(&title.cells[0])
                )));
            }
            (None, Some(_)) => notes.push(format!(
                "the header is on line {}; what is above it was skipped",
                first.line
            )),
            (None, None) => {}
        }
        let is_spaced =
            first.cells.len() > 1 && first.cells.iter().skip(1).all(|it| it.starts_with(' '));
        let name = |cell: &str| {
            let cell = if is_spaced { unspaced(cell) } else { cell };
            let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            if options.raw { cell } else { unmarked(cell).unwrap_or(cell) }.to_owned()
        };
        let names: Vec<_> = first.cells.iter().map(name).collect();
        for (at, name) in names.iter().enumerate().filter(|it| !it.1.is_empty()) {
            if let Some(twin) = names[..at].iter().position(|it| it.eq_ignore_ascii_case(name)) {
                let (one, other) = (twin + 1, at + 1);
                return Err(at_line(
                    first.line,
                    format_args!("columns {one} and {other} are both named {name:?}; rename one"),
                ));
            }
        }
        Ok(Self {
            delimiter,
            names,
            header: Some(first.cells.clone()),
            header_line: first.line,
            is_spaced,
            has_quoting: true,
        })
    }
}
