//! Queries and changes of rows.

use std::borrow::Cow;
use std::sync::Arc;

use anabranch::Value;
use anabranch::budget::{self, Purpose};
use anabranch::dialect::{Noting, SchemaId};

use super::cache::{self, MAX_ATTEMPTS, is_schema_change};
use super::{RowSink, Session, Status};
use crate::advisory;
use crate::schema::Schema;
use crate::statement::{Query, Source};
use crate::translate::{HandedOn, Locking, Verb};
use crate::{Error, Result, Type, catalog};

/// With its text, in a buffer that grows by doubling.
fn bytes_to_send(value: &Value) -> usize {
    value.bytes() * if let Value::Blob(_) = value { 6 } else { 3 }
}

impl Query {
    /// The command's tag, without its count.
    pub(super) fn tag(&self) -> &'static str {
        match self.translation.verb {
            Verb::Select => "SELECT",
            Verb::Insert => "INSERT 0",
            Verb::Update => "UPDATE",
            Verb::Delete => "DELETE",
        }
    }

    /// Whether SQLite has done all of it when its one statement ends.
    fn is_one_plain_write(&self) -> bool {
        self.translation.locking == Locking::None
            && matches!(&self.translation.steps[..], [only] if !only.may_repeat)
    }

    /// What a read-only transaction would refuse it as.
    fn write(&self) -> Option<&'static str> {
        match self.translation.verb {
            Verb::Select if self.translation.steps.len() > 1 => Some("SELECT"),
            Verb::Select => {
                (self.translation.locking != Locking::None).then_some("SELECT FOR UPDATE")
            }
            _ => Some(self.tag().trim_end_matches(" 0")),
        }
    }
}

impl Session {
    pub(super) fn schema(&mut self) -> Result<Arc<Schema>> {
        Ok(self.schemas.current(&mut self.connection)?.1)
    }

    pub(super) fn query(&mut self, source: Arc<Source>, given: &[Option<Type>]) -> Result<Query> {
        let schema = self.schema()?;
        cache::translate(source, given, &schema, &mut self.connection)
    }

    /// The query inside another command, which takes its rows.
    pub(super) fn reading_query(
        &mut self,
        text: &str,
        given: &[Option<Type>],
        command: &str,
    ) -> Result<Query> {
        let query = self.query(Arc::new(Source::of(text)), given)?;
        if query.translation.columns.is_none() {
            return Err(Error::unsupported(format!(
                "{command} of a statement that returns no rows"
            )));
        }
        Ok(query)
    }

    /// Returns how many rows it found or changed.
    pub(super) fn run(
        &mut self,
        query: &Query,
        values: Vec<Value>,
        more: bool,
        sink: &mut RowSink<'_>,
    ) -> Result<u64> {
        let is_alone = !more && self.status() == Status::Idle && !self.connection.in_transaction();
        match query.write() {
            _ if query.changes_branches => {
                self.require_no_transaction("a fork, merge or discard")?
            }
            // SQLite's own transaction of one statement will do.
            Some(what)
                if is_alone && query.is_one_plain_write() && !self.settings.keeps_snapshot() =>
            {
                self.allow_write(what)?
            }
            Some(what) if query.translation.locking == Locking::Branch => {
                self.begin_writing(what)?
            }
            Some(what) => self.begin_writing_rows(what)?,
            None if is_alone => {}
            None => self.begin_reading()?,
        }
        let mut attempts = 1;
        let (mut id, mut schema) = self.schemas.last_seen(&mut self.connection)?;
        if schema.serial != query.schema {
            (id, schema) = self.schemas.current(&mut self.connection)?;
        }
        loop {
            let query = self.for_schema(query, &schema)?;
            query.translation.require_values(&values)?;
            if self.is_on_a_fork {
                self.connection.set_watching(self.settings.is_watching())?;
                self.connection.set_original(Some((
                    query.source.written.as_ref().unwrap_or(&query.source.text).clone(),
                    values.clone().into(),
                )))?;
            }
            let outcome = self.run_steps(&query, &values, (id, &schema), sink);
            if self.is_on_a_fork {
                self.connection.set_original(None)?;
            }
            match outcome {
                Err(error) if is_schema_change(&error) && attempts < MAX_ATTEMPTS => attempts += 1,
                outcome => return Ok(outcome?),
            }
            // Beside a writer, the schema holds still.
            query.write().map(|what| self.begin_writing_rows(what)).transpose()?;
            (id, schema) = self.schemas.current(&mut self.connection)?;
        }
    }

    fn run_steps(
        &mut self,
        query: &Query,
        values: &[Value],
        (id, schema): (SchemaId, &Arc<Schema>),
        sink: &mut RowSink<'_>,
    ) -> anabranch::Result<u64> {
        let (translation, now) = (&query.translation, self.transaction().started_at);
        let (mut earlier, mut count, mut bytes) = (HandedOn::default(), 0, 0);
        let waiting = (self.lock_wait(), query.write().is_some());
        for (index, step) in translation.steps.iter().enumerate() {
            let (bound, mut found) = (step.bind(&query.source, values.to_vec(), now, &earlier)?, 0);
            let mut noting = Noting {
                locks_rows: translation.locking == Locking::Rows,
                continues: index > 0,
                wants_changes: step.place.is_some(),
                finds_repeats: step.may_repeat,
                ..Noting::default()
            };
            let mut take = |row: Vec<Value>| {
                found += 1;
                let row_bytes = row.iter().map(bytes_to_send).sum();
                let Some(place) = step.place else {
                    budget::require(Purpose::Row, row_bytes)?;
                    return Ok(sink(row).map(|()| true)?);
                };
                bytes += row_bytes;
                earlier.add_row(place, &row);
                budget::require(Purpose::Work, bytes).map(|()| true)
            };
            let stream = |it: &mut anabranch::Connection| it.stream(&step.sql, bound, &mut take);
            let outcome = advisory::lend(&mut self.advisory, waiting, || {
                catalog::with_session(schema, &mut self.settings, || {
                    self.connection
                        .on_schema(id, |connection| connection.noting(&mut noting, stream))
                })
            });
            let rows = outcome.map_err(|error| match is_schema_change(&error) {
                true if index == 0 => error,
                _ => schema.explain(error.into(), step.target.as_deref()).into(),
            })?;
            if noting.has_repeat {
                let message = "ON CONFLICT DO UPDATE command cannot affect row a second time";
                return Err(Error::new("21000", message).into());
            }
            earlier.add_changes(&translation.written, noting.changes);
            count = if step.place.is_none() { rows.changed.unwrap_or(found) } else { count };
        }
        Ok(count)
    }

    /// Translates it again if it was prepared for another schema. The client knows its types.
    pub(super) fn for_schema<'a>(
        &mut self,
        query: &'a Query,
        schema: &Schema,
    ) -> Result<Cow<'a, Query>> {
        if query.schema == schema.serial {
            return Ok(Cow::Borrowed(query));
        }
        let given: Vec<_> = query.translation.parameters.iter().copied().map(Some).collect();
        let fresh = cache::translate(query.source.clone(), &given, schema, &mut self.connection)?;
        if fresh.translation.columns != query.translation.columns {
            let error = Error::new("0A000", "cached plan must not change result type");
            // Drivers know by this name that they should prepare the statement again.
            return Err(error.edit(|report| report.routine = Some("RevalidateCachedQuery")));
        }
        Ok(Cow::Owned(fresh))
    }
}
