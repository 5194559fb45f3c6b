//! Many runs of a plain `INSERT` as a few with several rows each, which takes half the time.

use super::guard::{Act, Use};
use super::lexer::tokens;

const VALUES_PER_STATEMENT: usize = 256;

/// A statement that ends in `VALUES (?, ...)`.
pub(super) struct Grouping {
    /// Where that row starts.
    row_start: usize,
    pub width: usize,
    pub rows: usize,
}

impl Grouping {
    /// `None` if grouping could change the outcome: through a conflict clause, a trigger, or a
    /// foreign key to the table itself, which is checked only when a statement ends.
    pub fn of(sql: &str, uses: &[Use]) -> Option<Self> {
        let table = &uses.iter().find(|it| it.act == Act::Insert)?.table;
        let is_harmless = |it: &Use| {
            !it.is_nested && it.act == if it.table == *table { Act::Insert } else { Act::Read }
        };
        let mut words = tokens(sql);
        let is_plain = words.next()?.is("insert")
            && words.by_ref().find(|it| !it.is_any(&["or", "abort"]))?.is("into");
        let row = words.by_ref().skip_while(|it| !it.is("values")).nth(1)?;
        let mut width = 0;
        let is_only_marks = loop {
            width += 1;
            match (words.next()?.text, words.next()?.text) {
                ("?", ",") => {}
                ("?", ")") => break words.all(|it| it.is(";")),
                _ => break false,
            }
        };
        let selects = || tokens(sql).any(|it| it.is_any(&["select", "with"]));
        let rows = VALUES_PER_STATEMENT / width;
        (is_plain && row.is("(") && is_only_marks && rows > 1 && !selects())
            .then_some(Self { row_start: row.start, width, rows })
            .filter(|_| uses.iter().all(is_harmless))
    }

    pub fn statement(&self, sql: &str) -> String {
        let row = format!("({})", vec!["?"; self.width].join(","));
        [&sql[..self.row_start], &vec![row; self.rows].join(",")].concat()
    }
}
