//! The patch for PostgreSQL, whose foreign keys stay on and so decide the order of the rows.

use anabranch_store::Result;

use super::statements::label;
use super::{Dialect, Patch, SequenceAdvance};
use crate::diff::change::Op;
use crate::diff::rows::RowChange;
use crate::sql::{Value, last_drawn_by, quote_identifier as quote};

const START: &str = "BEGIN;
SET CONSTRAINTS ALL DEFERRED;
CREATE TEMP TABLE anabranch_guard (what text, matched bigint CONSTRAINT \"the database no longer has the patch's old values\" CHECK (matched = 1)) ON COMMIT DROP;
CREATE FUNCTION pg_temp.anabranch_same(anyelement, anyelement) RETURNS boolean STABLE LANGUAGE sql
  AS 'SELECT CASE WHEN $1::text = $2::text THEN true ELSE to_jsonb($1) = to_jsonb($2) END';";
const END: &str = "DROP FUNCTION pg_temp.anabranch_same;
COMMIT;";

impl Patch<'_> {
    /// Rows that others refer to are deleted last, so that nothing cascades or dangles. The rest
    /// go first, to free their unique values.
    pub(super) fn postgres(&mut self, pairs: Vec<usize>) -> Result<()> {
        let pairs = self.parents_first(pairs);
        let is_parent =
            |pair: usize| (0..self.comparison.pairs.len()).any(|child| self.refers(child, pair));
        let (parents, leaves): (Vec<usize>, Vec<usize>) =
            pairs.iter().rev().partition(|&&pair| is_parent(pair));
        (self.write)(START)?;
        self.advance_sequences(&pairs)?;
        leaves.into_iter().try_for_each(|pair| self.each_row(pair, |op| op == Op::Delete))?;
        pairs.iter().try_for_each(|&pair| self.each_row(pair, |op| op != Op::Delete))?;
        parents.into_iter().try_for_each(|pair| self.each_row(pair, |op| op == Op::Delete))?;
        (self.write)(END)
    }

    /// Only PostgreSQL knows which columns have sequences, so it is told of every integer.
    fn advance_sequences(&mut self, pairs: &[usize]) -> Result<()> {
        let mut advance = SequenceAdvance::default();
        for &index in pairs {
            let pair = &self.comparison.pairs[index];
            let (table, name) = (pair.table(), quote(&pair.table().name));
            let mut is_written = vec![false; table.columns.len()];
            for change in self.comparison.rows(index)? {
                let RowChange { before, after: Some(after) } = change? else { continue };
                for column in pair.stored_columns() {
                    let (value, old) = (&after.values[column], before.as_ref());
                    if old.is_some_and(|old| pair.old_value(&old.values, column).is_same(value)) {
                        continue;
                    }
                    is_written[column] = true;
                    if let Value::Integer(number) = value {
                        advance.note(&name, &table.names[column], *number);
                    }
                }
            }
            for (column, _) in table.columns.iter().zip(is_written).filter(|it| it.1) {
                if let Some((default, store)) =
                    column.default.as_ref().zip(self.diff.readers.store.as_ref())
                    && let Some(last) = last_drawn_by(default, &self.comparison.sides[1], store)?
                {
                    advance.note_drawn(&name, &column.name, last);
                }
            }
        }
        advance.sql().map_or(Ok(()), |sql| (self.write)(&sql))
    }

    fn parents_first(&self, mut waiting: Vec<usize>) -> Vec<usize> {
        let mut ordered = Vec::new();
        while !waiting.is_empty() {
            let waits = |pair: usize| {
                waiting.iter().any(|&other| other != pair && self.refers(pair, other))
            };
            let next = waiting.iter().position(|&pair| !waits(pair)).unwrap_or(0);
            ordered.push(waiting.remove(next));
        }
        ordered
    }

    fn refers(&self, child: usize, parent: usize) -> bool {
        let [child, parent] = [child, parent].map(|pair| self.comparison.pairs[pair].table());
        child.references.iter().any(|reference| reference.parent.eq_ignore_ascii_case(&parent.name))
    }

    fn each_row(&mut self, index: usize, wanted: fn(Op) -> bool) -> Result<()> {
        let pair = &self.comparison.pairs[index];
        for change in self.comparison.rows(index)? {
            let RowChange { before, after } = change?;
            let (before, after) = (before.as_ref(), after.as_ref());
            if wanted(Op::of(before, after)) {
                let statement = Dialect::Postgres.statement(pair, before, after)?;
                let what = Dialect::Postgres.literal(&label(pair, before, after).into())?;
                (self.write)(&format!(
                    "WITH changed AS ({statement} RETURNING 1) INSERT INTO anabranch_guard SELECT {what}, count(*) FROM changed;"
                ))?;
            }
        }
        Ok(())
    }
}
