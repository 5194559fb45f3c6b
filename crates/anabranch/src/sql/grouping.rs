//! Many runs of a plain `INSERT` as a few with several rows each, which takes half the time.

use rusqlite::types::Assign;
use rusqlite::{Connection, ToSql, ffi};

use super::guard::{Act, Use};
use super::lexer::tokens;
use super::{Params, Rows, Value};
use crate::Result;

const VALUES_PER_STATEMENT: usize = 256;

/// A statement that ends in `VALUES (?, ...)`.
pub(super) struct Grouping {
    /// Where that row starts.
    row_start: usize,
    width: usize,
    rows: usize,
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

    /// Gives the runs that are left.
    pub fn run<'a>(
        &self,
        db: &Connection,
        sql: &str,
        mut runs: &'a [Params],
        result: &mut Rows,
    ) -> Result<&'a [Params]> {
        if runs.len() < self.rows {
            return Ok(runs);
        }
        let row = format!("({})", vec!["?"; self.width].join(","));
        let sql = [&sql[..self.row_start], &vec![row; self.rows].join(",")].concat();
        let mut statement = db.prepare_cached(&sql)?;
        let fits = |params: &Params| params.positional().is_some_and(|it| it.len() == self.width);
        while let Some((group, rest)) = runs.split_at_checked(self.rows)
            && group.iter().all(fits)
        {
            for (value, at) in group.iter().filter_map(Params::positional).flatten().zip(1..) {
                statement.raw_bind_parameter(at, Uncopied(value))?;
            }
            *result.changed.get_or_insert(0) += statement.raw_execute()? as u64;
            runs = rest;
        }
        Ok(runs)
    }
}

/// Only for a cached statement that is dropped before the value, which clears its parameters.
struct Uncopied<'a>(&'a Value);

#[allow(unsafe_code)]
impl ToSql for Uncopied<'_> {
    fn to_sql(&self, target: Assign<'_>) -> rusqlite::Result<()> {
        match self.0 {
            // SAFETY: the text outlives its binding, as above.
            Value::Text(text) => unsafe { target.assign_text(text, ffi::SQLITE_STATIC()) },
            other => other.to_sql(target),
        }
    }
}
