//! Queries and changes of rows.

use std::borrow::Cow;
use std::sync::Arc;

use anabranch::Value;
use anabranch::budget::{self, Purpose};

use super::cache::{self, MAX_ATTEMPTS, is_schema_change};
use super::{RowSink, Session, Status};
use crate::schema::Schema;
use crate::statement::{Query, Source};
use crate::translate::Verb;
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

    /// What a read-only transaction would refuse it as.
    fn write(&self) -> Option<&'static str> {
        match self.translation.verb {
            Verb::Select => self.translation.locks.then_some("SELECT FOR UPDATE"),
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
            Some(what) if is_alone && !query.translation.locks => self.allow_write(what)?,
            Some(what) => self.begin_writing(what)?,
            None if is_alone => {}
            None => self.begin_reading()?,
        }
        let (now, mut attempts) = (self.transaction().started_at, 1);
        let (mut id, mut schema) = self.schemas.last_seen(&mut self.connection)?;
        if schema.serial != query.schema {
            (id, schema) = self.schemas.current(&mut self.connection)?;
        }
        loop {
            let query = self.for_schema(query, &schema)?;
            let (translation, mut found) = (&query.translation, 0);
            let bound = translation.bind(&query.source, values.clone(), now)?;
            if self.is_on_a_fork {
                self.connection.set_watching(self.settings.is_watching())?;
                self.connection.set_original(Some((
                    query.source.written.as_ref().unwrap_or(&query.source.text).clone(),
                    values.clone().into(),
                )))?;
            }
            let outcome = catalog::with_session(&schema, &mut self.settings, || {
                self.connection.on_schema(id, |connection| {
                    connection.stream(&translation.sql, bound, &mut |row| {
                        found += 1;
                        budget::require(Purpose::Row, row.iter().map(bytes_to_send).sum())?;
                        Ok(sink(row).map(|()| true)?)
                    })
                })
            });
            if self.is_on_a_fork {
                self.connection.set_original(None)?;
            }
            match outcome {
                Ok(rows) => return Ok(rows.changed.unwrap_or(found)),
                Err(error) if is_schema_change(&error) && attempts < MAX_ATTEMPTS => attempts += 1,
                Err(error) => {
                    return Err(schema.explain(error.into(), translation.target.as_deref()));
                }
            }
            // Under the lock, the schema holds still.
            query.write().map(|what| self.begin_writing(what)).transpose()?;
            (id, schema) = self.schemas.current(&mut self.connection)?;
        }
    }

    /// Translates it again if it was prepared for another schema. The client knows its types.
    fn for_schema<'a>(&mut self, query: &'a Query, schema: &Schema) -> Result<Cow<'a, Query>> {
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
