//! Making the tables here equal to those of a snapshot, in one commit.

use anabranch::lake::{Applied, Following};
use anabranch::{Connection, Error, ErrorKind, Result, quote_identifier as quote};
use anabranch_pgsql::Type;
use anabranch_store::{SourcePosition, encode};

use super::apply::{self, inexact};
use super::layout::{Layout, Table};
use super::replacing::{body, compare, create, holding_quantities, run, stored_key};
use super::snapshot::Snapshot;
use crate::columns::Inexact;
use crate::import::postgres::schema::{self, AsText, Object, Schema};
use crate::import::postgres::{catalog, continue_ids, copy};
use crate::loading::{columns_of, create_table};

/// What these give depends on the source's locale, so a column is not computed here with them.
pub(super) const BY_LOCALE: [&str; 3] = ["lower(", "upper(", "initcap("];

/// How the names of the types start that one computes with.
const QUANTITIES: [&str; 6] = ["numeric", "money", "date", "time", "interval", "bit"];

/// Writes the log's changes of these tables, up to the snapshot.
pub(super) type Changes<'a> = &'a dyn Fn(&mut Connection, &[Table]) -> Result<u64>;

pub(super) struct Refresh<'a> {
    pub following: &'a Following,
    pub snapshot: Snapshot,
    /// The layout and the position so far.
    pub old: Option<&'a Layout>,
    pub before: Option<&'a SourcePosition>,
    /// Without them, each table is compared.
    pub changes: Option<Changes<'a>>,
    pub may_rebuild: bool,
}

/// How a table gets the snapshot's rows.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Log,
    Compare,
    Create,
}

/// An error, with the table whose rows have caused it.
type Failure = (Option<usize>, Error);

fn find<'a>(objects: &'a [Object], name: &str) -> Option<&'a Object> {
    objects.iter().find(|it| it.name.eq_ignore_ascii_case(name))
}

fn incoming(at: usize) -> String {
    format!("temp.anabranch_incoming_{at}")
}

impl Refresh<'_> {
    /// `detail` goes into the new position.
    pub fn commit(mut self, detail: Vec<u8>) -> Result<Applied> {
        let (following, job) = (self.following, self.following.job());
        let mut as_text = self.old.map(|it| it.as_text(&self.snapshot.tables)).unwrap_or_default();
        loop {
            let (schema, layout) = self.translate(&as_text)?;
            self.claim(&layout)?;
            let mut connection = apply::connect(&following.branch())?;
            connection.set_message(Some("copy from PostgreSQL"))?;
            let (table, error) = match self.write(&mut connection, &schema, &layout) {
                Ok(rows) => {
                    let (id, lsn) = (following.add_layout(encode(&layout))?, self.snapshot.lsn);
                    let position =
                        SourcePosition { job: job.id, lsn, layout: id, detail, snapshot: lsn };
                    following.commit(&mut connection, &position)?;
                    following.set_tables(layout.tables.iter().map(Table::followed).collect())?;
                    let mut notes = layout.notes;
                    notes.retain(|it| {
                        self.may_rebuild || self.old.is_none_or(|old| !old.notes.contains(it))
                    });
                    return Ok(Applied { rows, notes, complete_at: None });
                }
                Err((Some(at), error)) => (&layout.tables[at], error),
                Err((None, error)) => return Err(error),
            };
            // Nothing else is computed as a row is written.
            let computed = table.columns.iter().find(|it| {
                it.is_generated
                    && error.kind() == ErrorKind::Sql
                    && !as_text.contains_key(&(table.name.clone(), it.name.clone()))
            });
            let column = error.detail().map(|Inexact(name)| name).or(computed.map(|it| &it.name));
            let Some(column) = column else {
                return Err(error.context(format_args!("table {}", table.source)));
            };
            let is_known = self.old.and_then(|it| it.table(&table.name)?.column(column)).is_some();
            if is_known && !self.may_rebuild {
                return Err(inexact(table, column, error.message()));
            }
            as_text.insert((table.name.clone(), column.clone()), error.message().to_owned());
        }
    }

    fn translate(&mut self, as_text: &AsText) -> Result<(Schema, Layout)> {
        let has_slot = self.following.job().has_slot();
        let Snapshot { tables, surveyed, notes, system, publication, .. } = &mut self.snapshot;
        // The log has a transaction's rows one by one, and on the way they may break such a rule.
        for table in tables.iter_mut().filter(|_| has_slot) {
            let is_deferred = |(_, rule): &mut (String, String)| {
                (rule.starts_with("UNIQUE") || rule.starts_with("PRIMARY KEY"))
                    && rule.rsplit(')').next().is_some_and(|it| it.contains("DEFERRABLE"))
            };
            notes.extend(table.constraints.extract_if(.., is_deferred).map(|(name, _)| {
                format!("the constraint {name:?} of {} is left out: it is deferrable", table.name)
            }));
        }
        for table in tables.iter_mut() {
            for column in table.columns.iter_mut().filter(|it| it.is_generated) {
                let has_failed = as_text.contains_key(&(table.name.clone(), column.name.clone()));
                column
                    .expression
                    .take_if(|it| has_failed || BY_LOCALE.iter().any(|call| it.contains(call)));
            }
        }
        let mut schema = loop {
            let (schema, known) = (schema::translate(tables, as_text)?, notes.len());
            for (table, stored) in tables.iter_mut().zip(&schema.stored).filter(|_| has_slot) {
                let lacking = (table.columns).extract_if(.., |it| {
                    it.is_generated && stored.iter().any(|own| own.0 == it.name)
                });
                notes.extend(lacking.map(|it| {
                    format!(
                        "{}.{} is left out: it cannot be computed here, and the log lacks its values",
                        table.name, it.name
                    )
                }));
            }
            if notes.len() == known {
                break schema;
            }
        };
        for (table, stored) in tables.iter().zip(&schema.stored) {
            let is_quantity = |column: &&catalog::Column| {
                stored.iter().any(|it| it.0 == column.name && it.1 == Type::Text)
                    && QUANTITIES.iter().any(|it| column.base.starts_with(it))
            };
            let quantities: Vec<_> = table.columns.iter().filter(is_quantity).collect();
            for made in schema.tables.iter_mut().filter(|it| it.name == table.name) {
                made.sql = holding_quantities(&made.sql, &quantities);
            }
        }
        let all = surveyed.iter().zip(tables.iter()).zip(&schema.stored);
        let layout = Layout {
            tables: all
                .map(|((it, table), stored)| Table::new(it, table, stored, as_text))
                .collect(),
            has_slot,
            system: system.clone(),
            publication: publication.clone(),
            objects: schema.indexes.iter().map(|it| it.name.clone()).collect(),
            notes: [&notes[..], &schema.notes].concat(),
        };
        Ok((schema, layout))
    }

    /// Makes the new tables read-only for others, before they have any rows.
    fn claim(&self, layout: &Layout) -> Result<()> {
        let mut claimed = self.following.tables()?;
        for table in &layout.tables {
            if claimed.iter().all(|it| it.name != table.name) {
                if !self.may_rebuild {
                    self.following.require_no_rows(&table.name)?;
                }
                claimed.push(table.followed());
            }
        }
        self.following.set_tables(claimed)
    }

    fn way(&self, table: &Table, wanted: &Object, existing: &[Object]) -> Way {
        let is_logged = |old: &Table| {
            old.oid == table.oid && table.fingerprint.is_logged_since(&old.fingerprint)
        };
        let old = self.old.filter(|_| self.changes.is_some()).and_then(|it| it.table(&table.name));
        match find(existing, &table.name) {
            Some(found) if found.name != wanted.name || body(&found.sql) != body(&wanted.sql) => {
                Way::Create
            }
            Some(_) if old.is_some_and(is_logged) => Way::Log,
            Some(_) => Way::Compare,
            None => Way::Create,
        }
    }

    /// Leaves the transaction open, and gives the number of rows that changed.
    fn write(
        &mut self,
        db: &mut Connection,
        schema: &Schema,
        layout: &Layout,
    ) -> Result<u64, Failure> {
        let general = |error| (None, error);
        let existing = schema::objects(db).map_err(general)?;
        let definition =
            |table: &Table| find(&schema.tables, &table.name).expect("it was translated");
        let ways: Vec<_> =
            layout.tables.iter().map(|it| self.way(it, definition(it), &existing)).collect();
        let taking = |way| {
            layout.tables.iter().enumerate().filter({
                let ways = &ways;
                move |(at, _)| ways[*at] == way
            })
        };
        // These rows wait in temporary tables, so that the branch is locked only to compare them.
        for (at, table) in taking(Way::Compare) {
            self.fetch(db, schema, at, table).map_err(|error| (Some(at), error))?;
        }
        run(db, "BEGIN IMMEDIATE").map_err(general)?;
        self.following.require_position(self.before).map_err(general)?;
        let own_indexes = self.clear_objects(db, schema, layout).map_err(general)?;
        let logged: Vec<_> = taking(Way::Log).map(|it| it.1.clone()).collect();
        let mut rows = self.changes.map_or(Ok(0), |it| it(db, &logged)).map_err(general)?;
        for (_, table) in taking(Way::Create) {
            create(db, definition(table), find(&existing, &table.name)).map_err(general)?;
        }
        for (at, table) in layout.tables.iter().enumerate() {
            let written = match ways[at] {
                Way::Log => Ok(0),
                Way::Compare => compare(db, table, &incoming(at)),
                Way::Create => self.load(db, schema, at, &format!("main.{}", quote(&table.name))),
            };
            rows += written.map_err(|error| (Some(at), error))?;
            continue_ids(db, &self.snapshot.tables[at]).map_err(general)?;
        }
        let existing = schema::objects(db).map_err(general)?;
        for object in schema.indexes.iter().filter(|it| !existing.contains(it)) {
            run(db, &object.sql).map_err(general)?;
        }
        for index in own_indexes.iter().filter(|it| find(&existing, &it.name).is_none()) {
            // It goes with a column that a rebuild has dropped.
            let _ = run(db, &index.sql);
        }
        Ok(rows)
    }

    /// Drops the job's indexes and views that are outdated. Gives the user's indexes on its tables.
    fn clear_objects(
        &self,
        db: &mut Connection,
        schema: &Schema,
        layout: &Layout,
    ) -> Result<Vec<Object>> {
        let mut others = Vec::new();
        for object in schema::objects(db)?.into_iter().filter(|it| !schema.indexes.contains(it)) {
            let is_on_ours = object.kind == "index" && layout.table(&object.table).is_some();
            let is_wanted = find(&schema.indexes, &object.name).is_some();
            let was_made = self.old.is_some_and(|it| it.objects.contains(&object.name));
            let is_replaced = is_wanted && object.kind == "view" && (was_made || self.may_rebuild);
            // A unique index could refuse the source's rows.
            let is_unique = object.sql.starts_with("CREATE UNIQUE");
            if is_replaced || (is_on_ours && (was_made || is_wanted || is_unique)) {
                run(db, &format!("DROP {} main.{}", object.kind, quote(&object.name)))?;
            } else if is_on_ours {
                others.push(object);
            }
        }
        Ok(others)
    }

    fn fetch(
        &mut self,
        db: &mut Connection,
        schema: &Schema,
        at: usize,
        table: &Table,
    ) -> Result<()> {
        let (columns, key) = (columns_of(db, &table.name)?, stored_key(db, table)?);
        run(db, "BEGIN")?;
        run(db, &create_table(&incoming(at), &columns, key))?;
        self.load(db, schema, at, &incoming(at))?;
        db.commit()
    }

    fn load(&mut self, db: &mut Connection, schema: &Schema, at: usize, into: &str) -> Result<u64> {
        let Snapshot { source, tables, .. } = &mut self.snapshot;
        let columns = columns_of(db, &tables[at].name)?;
        copy(source, db, (&tables[at], &schema.stored[at]), (into, &columns), &|_| Ok(()))
    }
}
