//! Many runs of a plain `INSERT` as a few with several rows each, which takes half the time.

use anabranch_store::Result;
use rusqlite::types::Assign;
use rusqlite::{Connection, ToSql, ffi};

use super::authorizer::{Act, Use};
use super::lexer::tokens;
use super::{Params, Rows, Value};

const VALUES_PER_STATEMENT: usize = 256;

/// A statement that ends in `VALUES (?, ...)`.
pub(super) struct Grouping {
    /// Where that row starts.
    row_start: usize,
    table: String,
    schema: &'static str,
    width: usize,
    rows: usize,
}

impl Grouping {
    /// `None` if the statement does more than add rows to one table, as with a trigger.
    pub fn of(sql: &str, uses: &[Use]) -> Option<Self> {
        let Use { table, is_temporary, .. } = uses.iter().find(|it| it.act == Act::Insert)?;
        let schema = if *is_temporary { "temp" } else { "main" };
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
            .then(|| Self { row_start: row.start, table: table.clone(), schema, width, rows })
            .filter(|_| uses.iter().all(is_harmless))
    }

    /// SQLite counts the foreign keys that a whole statement breaks and mends. So rows must not be
    /// able to mend any: by being a parent, or by replacing an earlier row.
    fn could_change_the_outcome(&self, db: &Connection) -> Result<bool> {
        let schema = self.schema;
        let select = format!(
            "SELECT 1 FROM {schema}.sqlite_schema s WHERE type = 'table' AND (
                (name = ?1 COLLATE NOCASE AND instr(lower(sql), 'conflict'))
                OR (instr(lower(sql), 'references') AND EXISTS (
                    SELECT 1 FROM pragma_foreign_key_list(s.name, '{schema}')
                    WHERE \"table\" = ?1 COLLATE NOCASE)))"
        );
        Ok(db.prepare_cached(&select)?.exists([&self.table])?)
    }

    /// Gives the runs that are left. The last always is, so that `changes()` tells of it alone.
    pub fn run<'a>(
        &self,
        db: &Connection,
        sql: &str,
        mut runs: &'a [Params],
        result: &mut Rows,
    ) -> Result<&'a [Params]> {
        if runs.len() <= self.rows || self.could_change_the_outcome(db)? {
            return Ok(runs);
        }
        let row = format!("({})", vec!["?"; self.width].join(","));
        let sql = [&sql[..self.row_start], &vec![row; self.rows].join(",")].concat();
        let mut statement = db.prepare_cached(&sql)?;
        let fits = |params: &Params| params.positional().is_some_and(|it| it.len() == self.width);
        while let Some((group, rest)) = runs.split_at_checked(self.rows)
            && !rest.is_empty()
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
