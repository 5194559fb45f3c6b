//! Telling the header from the titles above it and the rows below it.

use anabranch::Value;
use csv::StringRecord;

use super::records::is_blank;
use crate::columns::Kind;
use crate::numbers::{Number, as_written};

const MAX_TITLES: usize = 20;

/// One of the file's first records.
pub(super) struct Sample {
    pub cells: StringRecord,
    pub line: u64,
    pub follows_blank: bool,
}

/// Whether it is more like a value than a name. Years do name columns.
fn is_datum(cell: &str) -> bool {
    let number = as_written(cell, '.').or_else(|| as_written(cell, ','));
    number.is_some_and(|it| !matches!(it, Number::Integer(1900..=2100)))
        || (cell.len() > 1 && cell.starts_with('0') && cell.parse::<u64>().is_ok())
        || Kind::Timestamp { is_zoned: false }.takes(&Value::from(cell))
}

impl Sample {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !is_blank(cell)).count()
    }

    pub fn datum(&self) -> Option<&str> {
        self.cells.iter().map(str::trim).find(|cell| is_datum(cell))
    }

    fn is_comment(&self) -> bool {
        self.cells[0].starts_with("# ") || self.cells[0].starts_with("##")
    }

    /// Such as `Exported:,May`.
    fn is_labelled(&self) -> bool {
        self.cells[0].trim_end().ends_with(':')
    }
}

/// The commonest number of cells, and how many records have it.
pub(super) fn usual_width(samples: &[Sample]) -> (usize, usize) {
    let widths = || samples.iter().skip_while(|it| it.is_comment()).map(|it| it.cells.len());
    let counted = widths().map(|width| (widths().filter(|it| *it == width).count(), width));
    counted.max().map_or((0, 0), |(count, width)| (width, count))
}

/// How many records above the header seem to be titles: comments that do not fit the table, lone
/// cells, or short lines up to a blank one.
pub(super) fn titles(samples: &[Sample]) -> usize {
    let width = usual_width(samples).0;
    let is_title = |it: &Sample| {
        (it.filled() == 1 && !is_blank(&it.cells[0]))
            || (it.is_comment() && it.cells.len() != width)
    };
    let is_header = |at: &usize| {
        let (above, candidate) = (&samples[..*at], &samples[*at]);
        let after_blank = (1..=*at).rfind(|at| samples[*at].follows_blank).unwrap_or(0);
        let is_short = |it: &Sample| it.filled() < candidate.filled() || it.cells.len() != width;
        candidate.cells.len() >= width
            && candidate.filled() > 1
            && !is_title(candidate)
            && above[..after_blank].iter().all(|it| is_short(it) || is_title(it))
            && above[after_blank..].iter().all(is_title)
    };
    let mut candidates = (0..samples.len().min(MAX_TITLES)).filter(is_header);
    let first = candidates.next().unwrap_or(0);
    // A title of two cells fits a padded sheet as well as its header does.
    let has_more_names = |at: &usize| samples[*at].follows_blank && samples[*at].datum().is_none();
    candidates.find(has_more_names).unwrap_or(first)
}

/// The first of the seeming titles, if it may be the header itself. To skip them would then drop rows.
pub(super) fn rival_above<'a>(
    above: &'a [Sample],
    header: &Sample,
    rows: &[Sample],
    is_usual_delimiter: bool,
) -> Option<&'a Sample> {
    let (first, more) = above[above.iter().position(|it| !it.is_comment())?..].split_first()?;
    let width = header.cells.len();
    let is_like_a_row = |it: &Sample| {
        it.filled() > 1 && !it.is_labelled() && (it.cells.len() >= width || it.datum().is_some())
    };
    let has_values = |at| {
        let mut cells = rows.iter().filter_map(|it| it.cells.get(at)).map(str::trim);
        cells.clone().any(is_datum)
            && cells.all(|it| it.is_empty() || it.contains(char::is_numeric))
    };
    let fits_the_table = first.cells.len() >= width;
    let fits_a_list = first.cells.len() == 1 && !is_usual_delimiter;
    // A list of names such as `Lee, Ann` under its header looks just like a table under a title.
    if first.cells.len() == 1
        && !header.follows_blank
        && width == 2
        && header.cells[1].starts_with(' ')
    {
        return Some(first);
    }
    let signs_of_rows = [
        !more.is_empty(),
        fits_a_list || (fits_the_table && first.filled() + 1 >= width),
        fits_the_table && first.filled() > 1,
    ];
    let signs_of_titles = [header.follows_blank, (0..width).any(has_values)];
    let count = |signs: &[bool]| signs.iter().filter(|it| **it).count();
    let is_outweighed = count(&signs_of_titles) >= count(&signs_of_rows).min(signs_of_titles.len());
    (rows.is_empty() || more.iter().any(is_like_a_row) || !is_outweighed).then_some(first)
}

/// A later record that may be the header instead of the first, which would then be a title. Where
/// all cells are text, only a blank line or a `#` shows that.
pub(super) fn rival_below(samples: &[Sample]) -> Option<&Sample> {
    let [first, second, ..] = samples else { return None };
    let has_hash = |it: &Sample| it.cells[0].len() > 1 && it.cells[0].starts_with('#');
    if has_hash(first) && (first.is_comment() || !has_hash(second)) && second.datum().is_none() {
        return Some(second);
    }
    let at = (1..samples.len().min(MAX_TITLES)).find(|at| samples[*at].follows_blank)?;
    let are_titles = at == 1 || samples[..at].iter().all(Sample::is_labelled);
    let has_rows = samples.get(at + 1).is_some_and(|next| !next.follows_blank);
    Some(&samples[at]).filter(|it| are_titles && has_rows && it.datum().is_none())
}
