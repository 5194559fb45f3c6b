//! Binding a statement's parameters, stepping it, and gathering its rows.

use std::cell::RefCell;

use anabranch_store::Result;
use anabranch_store::budget::{self, Purpose};

use super::multi_row_insert::MultiRowInsert;
use crate::sql::compiler::{HintedStatement, Plan, UserConnection};
use crate::sql::inputs;
use crate::sql::permissions::Confinement;
use crate::sql::script::Observer;
use crate::sql::syntax::StatementKind;
use crate::sql::value::{Params, ROW_OVERHEAD_BYTES, RowSink, Rows, Value};

#[derive(Clone, Copy)]
pub(crate) struct Execution<'a> {
    pub connection: &'a UserConnection,
    pub plan: &'a Plan,
    /// If set, this runs in place of the plan's own text.
    pub hinted: Option<&'a HintedStatement>,
    /// The statement runs once for each.
    pub runs: &'a [Params],
    pub confinement: Option<Confinement>,
    /// For a statement that a script records or replays.
    pub observer: Option<&'a RefCell<Observer>>,
}

impl Execution<'_> {
    /// The rows go to `sink`, if there is one.
    pub fn run(self, sink: Option<&mut RowSink<'_>>) -> Result<Rows> {
        let Some(rounding) = &self.plan.rounding else {
            return self.run_text(self.hinted.map_or(self.plan.sql.as_str(), |it| &it.sql), sink);
        };
        let hinted = self.hinted.map(|it| rounding.rewrite(&it.sql));
        let run = || self.run_text(hinted.as_ref().unwrap_or(&rounding.sql), sink);
        match &rounding.triggers {
            None => run(),
            Some(triggers) => self.connection.with_stand_in_triggers(triggers, run),
        }
    }

    fn run_text(self, sql: &str, mut sink: Option<&mut RowSink<'_>>) -> Result<Rows> {
        let Self { connection, plan, hinted, runs, confinement, observer } = self;
        let mut observer = observer.map(RefCell::borrow_mut);
        if let Some(observer) = &mut observer {
            observer.rewind();
            inputs::rewind();
        }
        connection.reinstate_like();
        let (mut result, mut bytes, mut gathered) = (Rows::default(), 0, 0);
        let left =
            MultiRowInsert::of(plan, runs.len()).map(|it| it.run(connection, runs, &mut result));
        let runs = left.unwrap_or(Ok(runs)).map_err(|error| connection.explain(error))?;
        let mut statement = connection.prepare_cached(sql)?;
        let outcome = runs.iter().try_for_each(|params| {
            params.bind(&mut statement)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                budget::take_failure()?;
                let mut row_bytes = ROW_OVERHEAD_BYTES;
                let cell = |index| {
                    let value = row.get_ref(index)?;
                    row_bytes += Value::bytes_of(value);
                    budget::require(Purpose::Row, row_bytes)
                        .and_then(|()| Value::from_sqlite(value))
                };
                let width = row.as_ref().column_count();
                // Reading text can allocate, and `rusqlite` panics if that fails.
                let values: Vec<_> =
                    budget::exempt(|| (0..width).map(cell).collect::<Result<_>>())?;
                observer.iter_mut().for_each(|it| it.add(&values));
                let wants_more = match &mut sink {
                    Some(sink) => sink(values),
                    None => {
                        result.rows.push(values);
                        gathered += row_bytes;
                        budget::require_for_returning(gathered).map(|()| {
                            !confinement.is_some_and(|it| it.is_passed_by(&result, &mut bytes))
                        })
                    }
                };
                if !matches!(wants_more, Ok(true)) {
                    observer.iter_mut().for_each(|it| it.stop_early());
                    wants_more?;
                    break;
                }
            }
            drop(rows);
            budget::take_failure()?;
            if plan.writes && plan.kind.changes_rows() {
                *result.changed.get_or_insert(0) += connection.changes();
            }
            Ok(())
        });
        result.columns = match hinted {
            Some(hinted) => hinted.columns.clone(),
            None => statement.column_names().map(str::to_owned).collect(),
        };
        if plan.kind == StatementKind::Insert && result.changed > Some(0) {
            result.last_rowid = Some(connection.last_insert_rowid());
        }
        if !plan.is_cacheable {
            statement.discard();
        }
        outcome.map(|()| result).map_err(|error| connection.explain(error))
    }
}
