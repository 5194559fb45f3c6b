//! Aligned tables.

use std::borrow::Cow;

use anabranch::{Result, Rows, Value, interrupt};
use terminal_size::terminal_size_of;
use unicode_width::UnicodeWidthStr;

use super::{Output, note, text};

const GAP: &str = "  ";
/// No column is cut narrower than this, which keeps numbers, times and UUIDs whole.
const MIN_CUT_COLUMNS: usize = 36;
/// Longer cells stick out of their column, or one huge value would pad every row to its size.
const MAX_PADDED_COLUMNS: usize = 120;

/// Text that is safe for a terminal.
#[derive(Default)]
pub struct Cell {
    text: String,
    is_number: bool,
}

impl Cell {
    pub fn text(value: impl ToString) -> Self {
        Self { text: text::escape(&value.to_string()).into_owned(), is_number: false }
    }

    pub fn number(value: impl ToString) -> Self {
        Self { text: value.to_string(), is_number: true }
    }

    pub fn optional(value: Option<impl ToString>) -> Self {
        value.map(Self::text).unwrap_or_default()
    }

    /// For a listing, where NULL is just a blank.
    pub fn plain(value: &Value) -> Self {
        match value {
            Value::Null => Self::default(),
            Value::Text(text) => Self::text(text),
            other => Self::exact(other),
        }
    }

    /// For a query. Text is quoted where it could be taken for NULL, a blob or quoted text.
    fn exact(value: &Value) -> Self {
        match value {
            Value::Null => Self::text("NULL"),
            Value::Integer(number) => Self::number(number),
            Value::Real(number) => Self::number(format!("{number:?}")),
            Value::Blob(bytes) => Self::text(format!("x'{}'", text::hex(bytes))),
            Value::Text(text)
                if matches!(
                    text.trim_end().as_bytes(),
                    b"NULL" | [b'\'', .., b'\''] | [b'x', b'\'', .., b'\'']
                ) =>
            {
                Self::text(format!("'{}'", text.replace('\'', "''")))
            }
            Value::Text(text) => Self::text(text),
        }
    }
}

pub struct Table {
    header: Vec<Cell>,
    rows: Vec<Vec<Cell>>,
    /// The columns before this one are never cut.
    first_to_cut: usize,
}

impl Table {
    pub fn of_query(Rows { columns, rows, .. }: Rows) -> Self {
        Self {
            header: columns.iter().map(Cell::text).collect(),
            rows: rows.into_iter().map(|row| row.iter().map(Cell::exact).collect()).collect(),
            first_to_cut: 0,
        }
    }

    /// A command's own list. Columns with nothing in them are left out, and only the last of
    /// `header` can be cut, since the others hold names that people type into the next command.
    pub fn listing<const N: usize>(
        header: [&str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Self {
        let rows: Vec<_> = rows.into_iter().collect();
        let used: [bool; N] = std::array::from_fn(|column| {
            rows.is_empty() || rows.iter().any(|row| !row[column].text.is_empty())
        });
        let keep = |row: [Cell; N]| {
            row.into_iter().zip(used).filter_map(|(cell, used)| used.then_some(cell)).collect()
        };
        Self {
            header: keep(header.map(Cell::text)),
            rows: rows.into_iter().map(keep).collect(),
            first_to_cut: used[..N - 1].iter().filter(|used| **used).count(),
        }
    }

    pub fn print(&self, out: &mut Output) -> Result<()> {
        let screen = terminal_size_of(std::io::stdout()).map(|(width, _)| usize::from(width.0));
        let natural = self.natural_widths();
        let widths = match screen {
            Some(screen) => self.fit(&natural, screen),
            None => natural.iter().map(|width| MAX_PADDED_COLUMNS.min(*width)).collect(),
        };
        let rule: Vec<_> = widths.iter().map(|width| Cell::text("-".repeat(*width))).collect();
        let to_right: Vec<_> = (0..widths.len()).map(|column| self.holds_numbers(column)).collect();
        for row in [&self.header, &rule].into_iter().chain(&self.rows) {
            interrupt::check()?;
            if out.reader_left {
                break;
            }
            out.line(line(row, &widths, &to_right, screen.is_some()))?;
        }
        if screen.is_some() && widths != natural {
            out.flush()?;
            note("Long values are cut. A pipe or --json shows them whole.");
        }
        Ok(())
    }

    fn natural_widths(&self) -> Vec<usize> {
        let widest = |(column, name): (usize, &Cell)| {
            self.rows.iter().map(|row| row[column].text.width()).fold(name.text.width(), usize::max)
        };
        self.header.iter().enumerate().map(widest).collect()
    }

    /// Narrows the widest columns until the table fits the screen, or they can give no more.
    fn fit(&self, natural: &[usize], screen: usize) -> Vec<usize> {
        let (whole, rest) = natural.split_at(self.first_to_cut);
        let capped = |cap| whole.iter().copied().chain(rest.iter().map(move |w| *w.min(&cap)));
        let gaps = GAP.len() * natural.len().saturating_sub(1);
        let fits = |cap: &usize| capped(*cap).sum::<usize>() + gaps <= screen;
        capped((MIN_CUT_COLUMNS..=screen).rev().find(fits).unwrap_or(MIN_CUT_COLUMNS)).collect()
    }

    fn holds_numbers(&self, column: usize) -> bool {
        let mut cells = self.rows.iter().map(|row| &row[column]);
        cells.clone().any(|cell| cell.is_number)
            && cells.all(|cell| cell.is_number || matches!(&*cell.text, "" | "NULL"))
    }
}

fn line(row: &[Cell], widths: &[usize], to_right: &[bool], cut: bool) -> String {
    let mut line = String::new();
    // Spaces are owed until text follows, so that a line ends with its last value.
    let mut owed = 0;
    for ((cell, &width), &to_right) in row.iter().zip(widths).zip(to_right) {
        let shown = if cut { text::cut(&cell.text, width) } else { Cow::from(&cell.text) };
        let padding = width.saturating_sub(shown.width());
        let before = if to_right || cell.is_number { padding } else { 0 };
        owed += before;
        if !shown.is_empty() {
            line.extend(std::iter::repeat_n(' ', std::mem::take(&mut owed)));
            line.push_str(&shown);
        }
        owed += padding - before + GAP.len();
    }
    line
}
