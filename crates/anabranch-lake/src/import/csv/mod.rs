//! CSV and TSV. A first pass judges each column from all of its cells, and a second loads them.

mod cells;
mod layout;
mod quotes;
mod records;

use std::fs::File;

use anabranch::{Error, Result, interrupt};

use self::cells::{Habits, Profile};
use self::layout::{Layout, unspaced};
use self::records::{Records, at_line, is_blank};
use super::Target;
use super::text::Text;
use crate::loading::Column;
use crate::{Format, excerpt};

const TOTALS: [&str; 7] = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal"];
/// The share of the progress that the first pass stands for is one in this many.
const FIRST_PASS_SHARE: u64 = 4;
const LINES_PER_REPORT: u64 = 1 << 14;

/// The rows under the header.
struct Rows<'a> {
    records: Records<'a>,
    layout: &'a Layout,
    /// The first line that repeats the header.
    repeat: Option<u64>,
}

impl<'a> Rows<'a> {
    fn new(text: &Text<'a>, layout: &'a Layout) -> Self {
        Self {
            records: Records::with_quoting(text.read(), layout.delimiter, layout.has_quoting),
            layout,
            repeat: None,
        }
    }

    fn advance(&mut self) -> Result<bool> {
        let Layout { names, header, header_line, .. } = self.layout;
        while self.records.advance()? {
            let Records { record, line, .. } = &self.records;
            if line <= header_line {
                continue;
            }
            let is_header = |header: &csv::StringRecord| {
                header.len() > 1
                    && header.as_slice() == record.as_slice().trim_start_matches('\u{feff}')
            };
            if header.as_ref().is_some_and(is_header) {
                self.repeat.get_or_insert(*line);
                continue;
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

/// Whether quotes enclose cells. Many programs write TSV in which they are plain text.
fn has_quoting(found: &quotes::Oddities, layout: &Layout, notes: &mut Vec<String>) -> Result<bool> {
    match (layout.delimiter, found.text_after_quote, found.rows_in_quotes) {
        (b'\t', Some(line), _) => {
            notes.push(format!("quotes are read as text, as they must be on line {line}"))
        }
        (_, Some(line), _) => {
            return Err(at_line(
                line,
                "a quoted cell goes on after its closing quote; a quote inside one is written twice, as in \"5\"\" disk\"",
            ));
        }
        (b'\t', _, Some(line)) => notes.push(format!(
            "the quote on line {line} makes one cell of several lines with tabs in them"
        )),
        _ => {}
    }
    Ok(found.text_after_quote.is_none())
}

/// Its columns' profiles, and the first line that repeats the header.
fn first_pass(
    text: &Text<'_>,
    layout: &Layout,
    target: &Target<'_>,
) -> Result<(Vec<Profile>, Option<u64>)> {
    let (mut rows, mut profiles) =
        (Rows::new(text, layout), vec![Profile::default(); layout.names.len()]);
    let first = rows.advance()?.then(|| (rows.records.record.clone(), rows.records.line));
    let mut total = None;
    while rows.advance()? {
        let Records { record, line, .. } = &rows.records;
        profiles.iter_mut().zip(record).for_each(|(profile, cell)| profile.add(cell, *line));
        let label = record[0].trim().trim_end_matches(':');
        let is_total = record.len() > 1 && TOTALS.iter().any(|it| it.eq_ignore_ascii_case(label));
        total = is_total.then(|| (*line, excerpt(label)));
        if line % LINES_PER_REPORT == 0 {
            interrupt::check()?;
            (target.progress)(rows.records.progress() / FIRST_PASS_SHARE, text.bytes)?;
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
    Ok((profiles, rows.repeat))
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
    let (quotes, mut profiles) = std::thread::scope(|scope| {
        let scan = scope.spawn(|| quotes::scan(text.read(), layout.delimiter, layout.header_line));
        let profiles = first_pass(&text, &layout, target);
        (scan.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), profiles)
    });
    if !has_quoting(&quotes?, &layout, &mut target.notes)? {
        layout.has_quoting = false;
        profiles = first_pass(&text, &layout, target);
    }
    let (profiles, repeat) = profiles?;
    let note = |line| format!("line {line} repeats the header; it and its like were skipped");
    target.notes.extend(repeat.map(note));
    let proven = [0, 1].map(|mark| profiles.iter().any(|it| it.proves(mark)));
    let habits = Habits { delimiter: layout.delimiter, given_mark: options.decimal, proven };
    let (mut columns, mut readings) = (Vec::new(), Vec::new());
    for (at, (name, profile)) in layout.names.iter().zip(&profiles).enumerate() {
        if name.is_empty() && !profile.is_used {
            continue;
        }
        let name = if name.is_empty() { format!("column_{}", at + 1) } else { name.clone() };
        let declared = target.declared(&name);
        let (reading, declared) =
            profile.decide(&name, declared.as_deref(), &habits, &mut target.notes)?;
        readings.push((at, reading, name.clone()));
        columns.push(Column { name, declared: declared.to_owned() });
    }
    let (mut rows, done) = (Rows::new(&text, &layout), text.bytes / FIRST_PASS_SHARE);
    let is_spaced = layout.is_spaced;
    target.load(columns, ("line", text.bytes), move |hopper| {
        while rows.advance()? {
            let (Records { record, line, .. }, read) = (&rows.records, rows.records.progress());
            for (at, reading, name) in &readings {
                let cell = record.get(*at).unwrap_or_default();
                let cell = if is_spaced { unspaced(cell) } else { cell };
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
