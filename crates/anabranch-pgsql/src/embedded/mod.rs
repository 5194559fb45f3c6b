//! The dialect for the library's own connections and workspaces. This does for a [`Session`] what a
//! driver and the wire do together: it binds parameters, begins transactions, and gathers rows.

mod errors;
mod placeholders;
mod refusals;
mod values;

use std::time::Instant;

use anabranch::budget::{self, Budget};
use anabranch::dialect::{Report, Rules, Translator, install_translator};
use anabranch::{Connection, Params, Result, Rows, Value, interrupt};

use self::errors::with_state;
use self::placeholders::Template;
use crate::statement::Action;
use crate::{Error, Prepared, Session, Statement, Status, functions, parse};

/// What a row takes in a list, beside its values.
const ROW_OVERHEAD_BYTES: usize = 64;

/// Lets this process run PostgreSQL's dialect without a server, and replay it in merges.
pub fn install() {
    functions::install();
    install_translator(|db, connection, branch, is_watched| {
        let session = Session::embedded(db.clone(), connection, branch, is_watched)?;
        Ok(Box::new(Driver { session, budget: db.statement_budget() }))
    });
}

struct Driver {
    session: Session,
    budget: Budget,
}

fn change_count(tag: &str) -> Option<u64> {
    let (verb, count) = (tag.split(' ').next()?, tag.rsplit(' ').next()?);
    matches!(verb, "INSERT" | "UPDATE" | "DELETE").then(|| count.parse().ok())?
}

impl Driver {
    /// One call, at whose end all that is outside `BEGIN` is committed, or else none of it.
    fn request<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        budget::request(self.budget, || {
            let result = work(self).inspect_err(|_| self.session.fail());
            let committed = self.session.sync().inspect_err(|_| self.session.fail());
            self.session.forget_events();
            let result = result.and_then(|value| Ok(committed.map(|()| value)?));
            result.map_err(|error| with_state(error, self.session.connection()))
        })
    }

    fn control(&mut self, sql: &str) -> Result<()> {
        self.run_all(&parse(sql)?, Rules::default(), &mut |_| Ok(()))
    }

    fn begin_if_implicit(&mut self, rules: Rules) -> Result<()> {
        if rules.is_implicit && !self.in_transaction() { self.control("BEGIN") } else { Ok(()) }
    }

    fn run_all(
        &mut self,
        statements: &[Statement],
        rules: Rules,
        report: &mut Report<'_>,
    ) -> Result<()> {
        for (index, statement) in statements.iter().enumerate() {
            let (more, mut result) = (index + 1 < statements.len(), Gathered::default());
            self.run(statement, Vec::new(), more, rules, &mut result)?;
            report(result.rows)?;
            if more {
                interrupt::check()?;
            }
        }
        Ok(())
    }

    /// Adds its rows and its count to `result`. `more` is false only for a request's last statement.
    fn run(
        &mut self,
        statement: &Statement,
        arguments: Vec<(u32, Value)>,
        more: bool,
        rules: Rules,
        result: &mut Gathered,
    ) -> Result<()> {
        let prepared = self.session.prepare(statement, &values::types_of(&arguments)?)?;
        refusals::check(statement, &prepared, rules)?;
        let values = values::read(prepared.parameters(), arguments)?;
        // A write must not have been committed by the time that its result is refused.
        let more = more || prepared.columns().is_some() || rules.confinement.is_some();
        let count = self.gather(&prepared, values, more, rules, result)?;
        if let Some(count) = count {
            *result.rows.changed.get_or_insert(0) += count;
        }
        if rules.is_one_call && self.session.has_temporary_tables() {
            return Err(refusals::would_end_with_the_call().into());
        }
        rules.confinement.map_or(Ok(()), |limits| limits.require_few_changes(&result.rows))
    }

    /// Gives the number of rows that it changed.
    fn gather(
        &mut self,
        prepared: &Prepared,
        values: Vec<Value>,
        more: bool,
        rules: Rules,
        result: &mut Gathered,
    ) -> Result<Option<u64>> {
        let columns = prepared.columns().unwrap_or_default();
        result.rows.columns = columns.iter().map(|it| it.name.clone()).collect();
        result.rows.types = columns.iter().map(|it| it.kind.oid()).collect();
        let (is_query, mut is_cut) = (refusals::is_query(prepared), false);
        let sink = &mut |row: Vec<Value>| {
            if !is_cut {
                is_cut = !result.add(values::write(columns, row)?, rules)?;
            }
            // Only an error stops a query. It is dropped below.
            if is_cut && is_query { Err(Error::new("54000", "too many rows")) } else { Ok(()) }
        };
        let (timeout, started) = (self.session.statement_timeout(), Instant::now());
        let is_late = move || timeout.is_some_and(|limit| started.elapsed() > limit);
        let run = |session: &mut Session| session.execute(prepared, values, more, sink);
        let outcome = interrupt::also(is_late, || match &*prepared.0 {
            Action::Command { .. } => run(&mut self.session),
            _ if rules.is_unwatched => self.session.unwatched(run),
            _ => run(&mut self.session),
        });
        match outcome {
            Ok(tag) => Ok(change_count(&tag)),
            Err(_) if is_cut && is_query => Ok(None),
            Err(error) if error.code == errors::CANCELLED && is_late() => Err(errors::timed_out()),
            Err(error) => Err(error.into()),
        }
    }
}

#[derive(Default)]
struct Gathered {
    rows: Rows,
    bytes: usize,
    /// As a confinement counts them.
    shown_bytes: usize,
}

impl Gathered {
    /// False once it has all the rows that are wanted.
    fn add(&mut self, row: Vec<Value>, rules: Rules) -> Result<bool> {
        self.bytes += ROW_OVERHEAD_BYTES + row.iter().map(Value::bytes).sum::<usize>();
        rules.require_room(self.bytes)?;
        self.rows.rows.push(row);
        Ok(!rules.confinement.is_some_and(|it| it.is_passed_by(&self.rows, &mut self.shown_bytes)))
    }
}

impl Translator for Driver {
    fn connection(&mut self) -> &mut Connection {
        self.session.connection()
    }

    fn execute(&mut self, sql: &str, params: Params, rules: Rules) -> Result<Rows> {
        // Like psycopg's, these mistakes leave an open transaction as it is.
        let template = Template::read(sql, params != Params::from(()))?;
        let arguments = template.arrange(params)?;
        self.request(|this| {
            this.begin_if_implicit(rules)?;
            let mut result = Gathered::default();
            match &template.statements()?[..] {
                [only] => {
                    refusals::check_alone(only, rules)?;
                    this.run(only, arguments, false, rules, &mut result)?;
                    Ok(result.rows)
                }
                [] => Ok(result.rows),
                _ if rules.is_one_call || !arguments.is_empty() => {
                    Err(refusals::several_statements().into())
                }
                several => {
                    let mut first = None;
                    this.run_all(several, rules, &mut |rows| {
                        first.get_or_insert(rows);
                        Ok(())
                    })?;
                    Ok(first.unwrap_or_default())
                }
            }
        })
    }

    fn execute_many(
        &mut self,
        sql: &str,
        rows: &mut dyn Iterator<Item = Result<Params>>,
        rules: Rules,
    ) -> Result<Rows> {
        let template = Template::read(sql, true)?;
        self.request(|this| {
            this.begin_if_implicit(rules)?;
            let [statement] = &template.statements()?[..] else {
                return Err(refusals::several_statements().into());
            };
            refusals::check_alone(statement, rules)?;
            let mut result = Gathered::default();
            result.rows.changed = Some(0);
            for params in rows {
                this.run(statement, template.arrange(params?)?, true, rules, &mut result)?;
                interrupt::check()?;
            }
            Ok(result.rows)
        })
    }

    fn execute_script(
        &mut self,
        script: &str,
        report: Option<&mut Report<'_>>,
        rules: Rules,
    ) -> Result<()> {
        let is_unwatched = rules.is_unwatched || report.is_none();
        let (each, joins) =
            (Rules { is_unwatched, is_one_call: false, ..rules }, self.in_transaction());
        let result = self.request(|this| {
            match report {
                Some(report) => this.run_all(&parse(script)?, each, report)?,
                None => this.run_all(&parse(script)?, each, &mut |_| Ok(()))?,
            }
            if rules.is_one_call && this.in_transaction() {
                return Err(refusals::unfinished_script().into());
            }
            Ok(())
        });
        if result.is_err() && !joins {
            self.end(false)?;
        }
        result
    }

    fn in_transaction(&self) -> bool {
        self.session.status() != Status::Idle
    }

    fn end(&mut self, commits: bool) -> Result<()> {
        if !self.in_transaction() {
            return Ok(());
        }
        self.request(|this| this.control(if commits { "COMMIT" } else { "ROLLBACK" }))
    }
}
