//! CSV and TSV. A first pass judges each column from all of its cells, and a second loads them.

mod cells;
mod header;
mod layout;
mod quotes;
mod records;

use std::fs::File;

use anabranch::{Error, Result, interrupt};

use self::cells::{Habits, Profile, Reading};
use self::layout::Layout;
use self::quotes::Fault;
use self::records::{Records, at_line, is_blank};
use super::Target;
use super::text::Text;
use crate::loading::Column;
use crate::{Format, excerpt};

const TOTALS: [&str; 7] = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal"];
/// How the label of a sum among the rows may end, as in a spreadsheet's "East Total".
const SUBTOTALS: [&str; 5] = ["subtotal", "sub-total", " total", "zwischensumme", " ergebnis"];
/// The share of the progress that the first pass stands for is one in this many.
const FIRST_PASS_SHARE: u64 = 4;
const LINES_PER_REPORT: u64 = 1 << 14;

/// The rows under the header.
struct Rows<'a> {
    records: Records<'a>,
    layout: &'a Layout,
    /// The first line that repeats the header.
    repeat: Option<u64>,
    /// The first line of TSV with a quoted cell that could be several rows.
    rows_in_quotes: Option<u64>,
}

impl<'a> Rows<'a> {
    fn new(text: &'a Text<'a>, layout: &'a Layout) -> Self {
        Self {
            records: Records::new(text, layout.dialect, u64::MAX),
            layout,
            repeat: None,
            rows_in_quotes: None,
        }
    }

    fn advance(&mut self) -> Result<bool> {
        let Layout { dialect, names, header, header_line } = self.layout;
        while self.records.advance()? {
            let Records { record, line, .. } = &self.records;
            if line >= header_line {
                self.records.check_quotes()?;
            }
            if line <= header_line {
                continue;
            }
            let is_header = |header: &csv::StringRecord| {
                header.len() > 1
                    && header.iter().eq(record.iter().map(|it| it.trim_start_matches('\u{feff}')))
            };
            if header.as_ref().is_some_and(is_header) {
                self.repeat.get_or_insert(*line);
                continue;
            }
            let has_rows =
                |cell: &str| cell.split_once(['\r', '\n']).is_some_and(|it| it.1.contains('\t'));
            if dialect.delimiter == b'\t'
                && record.as_slice().contains('\t')
                && record.iter().any(has_rows)
            {
                self.rows_in_quotes.get_or_insert(*line);
            }
            let (found, named) =
                (record.len(), names.iter().rposition(|it| !it.is_empty()).map_or(0, |at| at + 1));
            if found < named
                || (found > names.len() && !record.iter().skip(names.len()).all(is_blank))
            {
                return Err(at_line(
                    *line,
                    format_args!(
                        "the table has {named} columns, and this line has {found}, starting with {}; \
                     mend it, or give the delimiter or the header's line",
                        excerpt(&record[0])
                    ),
                ));
            }
            return Ok(true);
        }
        Ok(false)
    }
}

/// Its columns' profiles, and notes.
fn first_pass(
    text: &Text<'_>,
    layout: &Layout,
    target: &Target<'_>,
) -> Result<(Vec<Profile>, Vec<String>)> {
    let (mut rows, mut profiles) =
        (Rows::new(text, layout), vec![Profile::default(); layout.names.len()]);
    let first = rows.advance()?.then(|| (rows.records.record.clone(), rows.records.line));
    let (mut total, mut subtotal) = (None, None);
    while rows.advance()? {
        let Records { record, line, .. } = &rows.records;
        profiles.iter_mut().zip(record).for_each(|(profile, cell)| profile.add(cell, *line));
        let label = record[0].trim().trim_end_matches(':');
        let is_total = record.len() > 1 && TOTALS.iter().any(|it| it.eq_ignore_ascii_case(label));
        total = is_total.then(|| (*line, excerpt(label)));
        let ends_in = |end: &&str| {
            let tail = label.get(label.len().saturating_sub(end.len())..);
            tail.is_some_and(|it| it.eq_ignore_ascii_case(end))
        };
        if is_total || (record.len() > 1 && SUBTOTALS.iter().any(ends_in)) {
            subtotal.get_or_insert_with(|| (*line, excerpt(label)));
        }
        if line % LINES_PER_REPORT == 0 {
            interrupt::check()?;
            (target.progress)(text.position() / FIRST_PASS_SHARE, text.bytes)?;
        }
    }
    if let Some((record, line)) = first {
        let is_label = |cell: &str| !cell.contains(|c: char| c.is_ascii_digit());
        let odd = profiles.iter().zip(&record).find(|(profile, cell)| profile.is_broken_by(cell));
        if let Some((_, cell)) =
            odd.filter(|_| record.iter().all(is_label) && target.options.header.is_none())
        {
            return Err(at_line(
                line,
                format_args!(
                    "{} stands above numbers, as in a second header or a row of units; remove the line, or give the header's line",
                    excerpt(cell)
                ),
            ));
        }
        profiles.iter_mut().zip(&record).for_each(|(profile, cell)| profile.add(cell, line));
    }
    if let Some((line, label)) = total.filter(|_| target.options.header.is_none()) {
        return Err(at_line(
            line,
            format_args!(
                "{label} looks like a sum under the table; remove the line, or give the header's line to take it as a row"
            ),
        ));
    }
    let notes = [
        subtotal.map(|(line, label)| {
            format!("{label} on line {line} looks like a sum; it and its like are imported as rows")
        }),
        rows.rows_in_quotes.map(|line| {
            format!("the quote on line {line} makes one cell of several lines with tabs in them")
        }),
        rows.repeat
            .map(|line| format!("line {line} repeats the header; it and its like were skipped")),
    ];
    Ok((profiles, notes.into_iter().flatten().collect()))
}

pub(super) fn import(file: &File, format: Format, target: &mut Target<'_>) -> Result<u64> {
    let options = target.options;
    if let Some(mark) = options.decimal.filter(|mark| !".,".contains(*mark)) {
        return Err(Error::invalid(format!(
            "the decimal mark is a point or a comma, not {mark:?}"
        )));
    }
    let text = Text::open(file, options.encoding.as_deref(), &mut target.notes)?;
    let mut layout = Layout::find(&text, format, options, &mut target.notes)?;
    if layout.header.is_none() && target.existing.len() == layout.names.len() {
        layout.names = target.existing.iter().map(|it| it.name.clone()).collect();
    }
    let mut passed = first_pass(&text, &layout, target);
    if let Some((Fault::TextAfterQuote, line)) =
        passed.as_ref().err().and_then(Error::detail::<(Fault, u64)>)
        && layout.dialect.delimiter == b'\t'
    {
        target.notes.push(format!("quotes are read as text, as they must be on line {line}"));
        layout.dialect.has_quoting = false;
        passed = first_pass(&text, &layout, target);
    }
    let (profiles, notes) = passed?;
    target.notes.extend(notes);
    let evidence =
        [0, 1].map(|mark| profiles.iter().map(|it| it.evidence(mark)).max().unwrap_or_default());
    let habits =
        Habits { delimiter: layout.dialect.delimiter, given_mark: options.decimal, evidence };
    let (mut columns, mut readings) = (Vec::new(), Vec::new());
    for (at, (name, profile)) in layout.names.iter().zip(&profiles).enumerate() {
        if name.is_empty() && !profile.is_used {
            continue;
        }
        let name = if name.is_empty() { format!("column_{}", at + 1) } else { name.clone() };
        let declared = target.declared(&name);
        let (reading, declared) =
            profile.decide(&name, declared.as_deref(), &habits, &mut target.notes)?;
        if let Some((line, cell)) =
            profile.marked.as_ref().filter(|_| reading == Reading::Text && !options.raw)
        {
            target.notes.push(format!(
                "in column {name:?}, {cell} on line {line} and its like lose the mark that makes them text in a spreadsheet; give raw to keep it"
            ));
        }
        readings.push((at, reading, name.clone()));
        columns.push(Column { name, declared: declared.to_owned() });
    }
    let (mut rows, done) = (Rows::new(&text, &layout), text.bytes / FIRST_PASS_SHARE);
    target.load(columns, ("line", text.bytes), |hopper| {
        while rows.advance()? {
            let (Records { record, line, .. }, read) = (&rows.records, text.position());
            for (at, reading, name) in &readings {
                let cell = record.get(*at).unwrap_or_default();
                hopper.push(reading.value(cell, options.raw).map_err(|wanted| {
                    at_line(
                        *line,
                        format_args!("{} in column {name:?} is not {wanted}", excerpt(cell)),
                    )
                })?);
            }
            hopper.end_row(*line, done + read - read / FIRST_PASS_SHARE)?;
        }
        Ok(())
    })
}
