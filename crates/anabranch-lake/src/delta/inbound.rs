//! Syncing a table from Delta.
//!
//! A run is one commit. It goes by the source's change data feed only while the table is exactly as
//! the last run left it. After a crash, a reset or any doubt it compares all rows by key.

use anabranch::lake::{Run, Worker};
use anabranch::{
    Branch, CommitId, Connection, Error, ErrorKind, Result, SyncJob, SyncMode, Value,
    quote_identifier as quote,
};
use anabranch_store::{decode, encode};
use delta_kernel::arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::source::{NoFeed, Source};
use super::storage::{Folder, unusable};
use super::unity::Unity;
use crate::columns::{Affinity, Inexact, Reader, values_of};
use crate::loading::{Column, Load, columns_of, create_table, find_key, quoted_list};

/// The source's rows wait here, so that the branch is locked only while they are applied.
const INCOMING: &str = "temp.anabranch_incoming";
const VERSION: &str = "anabranch_version";
const IS_NEW: &str = "anabranch_is_new";

#[derive(Serialize, Deserialize)]
struct Memo {
    source: String,
    version: u64,
    /// A commit at which the table was that version.
    head: CommitId,
}

pub(super) struct Inbound {
    folder: Folder,
    last: Option<Source>,
    table: String,
    key: Vec<String>,
    mode: SyncMode,
}

/// One attempt to bring the table to the source's version.
struct Pull<'a> {
    connection: Connection,
    source: &'a Source,
    name: &'a str,
    /// The same as SQL.
    table: String,
    key: &'a [String],
    readers: Vec<Reader>,
    columns: Vec<Column>,
}

fn is_untouched(branch: &Branch, table: &str, [from, to]: [CommitId; 2]) -> Result<bool> {
    let compare = || {
        let diff = branch.at(to)?.diff(from)?.only(vec![table.to_owned()])?;
        Ok(diff.schema()?.iter().all(|it| it.kind == "index")
            && diff.rows()?.next().transpose()?.is_none())
    };
    match if from == to { Ok(true) } else { compare() } {
        Err::<_, Error>(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        compared => compared,
    }
}

impl Inbound {
    pub fn open(job: &SyncJob, table: &str, key: &[String]) -> Result<Self> {
        let folder = match &job.catalog {
            Some(catalog) => Unity::new(&catalog.url)?.open_source(&job.location)?,
            None => Folder::open(&job.location, None)?,
        };
        Ok(Self { folder, last: None, table: table.to_owned(), key: key.to_vec(), mode: job.mode })
    }

    /// Gives the number of rows that changed. `seen` is the version that the table is known to be.
    fn pull(
        &self,
        branch: &Branch,
        source: &Source,
        seen: Option<u64>,
        may_rebuild: bool,
    ) -> Result<u64> {
        let (schema, mut as_text, mut seen) =
            (source.schema()?, Vec::new(), seen.filter(|_| source.has_feed()));
        loop {
            let mut connection = branch.connect()?;
            connection.set_message(Some(&format!(
                "sync {} to version {}",
                self.table,
                source.snapshot.version()
            )))?;
            let existing = columns_of(&mut connection, &self.table)?;
            let is_text = |name: &String| {
                let kept = existing
                    .iter()
                    .any(|it| it.name == *name && it.declared.starts_with("NUMERIC TEXT"));
                kept || as_text.contains(name)
            };
            let readers: Vec<_> =
                schema.fields().iter().map(|it| Reader::new(it, is_text(it.name()))).collect();
            let columns = readers
                .iter()
                .map(|it| Column { name: it.name.clone(), declared: it.declared.clone() })
                .collect();
            let (table, key) = (format!("main.{}", quote(&self.table)), &self.key);
            let mut pull =
                Pull { connection, source, name: &self.table, table, key, readers, columns };
            let error = match pull.run(&existing, seen, may_rebuild) {
                Ok(rows) => return Ok(rows),
                Err(error) => error,
            };
            match (error.detail::<Inexact>(), error.detail::<NoFeed>()) {
                (Some(Inexact(name)), _)
                    if may_rebuild || existing.iter().all(|it| it.name != *name) =>
                {
                    as_text.push(name.clone())
                }
                (Some(_), _) => {
                    return Err(Error::new(
                        ErrorKind::Constraint,
                        format!("{error}; sync with rebuild to keep the column as text"),
                    ));
                }
                (_, Some(NoFeed)) if seen.take().is_some() => {}
                _ => return Err(error),
            }
        }
    }
}

impl Worker for Inbound {
    fn run(&mut self, run: &mut dyn Run) -> Result<()> {
        let source = match self.last.take() {
            Some(last) if last.is_newest()? => last,
            _ => Source::open(&self.folder)?,
        };
        let (branch, version) = (run.branch(), source.snapshot.version());
        let (mut head, mut rows) = (branch.head()?, 0);
        let memo = (!run.memo().is_empty()).then(|| decode::<Memo>(run.memo())).transpose()?;
        let seen = match memo {
            _ if run.may_rebuild() || self.mode == SyncMode::Snapshot => None,
            Some(memo) if memo.source == source.id() && memo.version <= version => {
                is_untouched(&branch, &self.table, [memo.head, head])?.then_some(memo.version)
            }
            _ => None,
        };
        if seen != Some(version) {
            rows = self.pull(&branch, &source, seen, run.may_rebuild())?;
            head = branch.head()?;
        }
        let memo = Memo { source: source.id().to_owned(), version, head };
        run.report(version.to_string(), rows, encode(&memo));
        self.last = Some(source);
        Ok(())
    }
}

impl Pull<'_> {
    fn sql(&mut self, sql: &str) -> Result<u64> {
        Ok(self.connection.execute(sql, ())?.changed.unwrap_or(0))
    }

    /// What keeps the table from taking the source's rows as it is.
    fn obstacle(&mut self, existing: &[Column]) -> Result<Option<String>> {
        let find = |name: &str| self.columns.iter().find(|it| it.name.eq_ignore_ascii_case(name));
        let change = existing.iter().find_map(|Column { name, declared }| match find(name) {
            None => Some(format!("the source has no column {name:?}")),
            Some(new) if Affinity::of(&new.declared) != Affinity::of(declared) => {
                Some(format!("column {name:?} is {declared}, but {} in the source", new.declared))
            }
            Some(_) => None,
        });
        let info = self
            .connection
            .execute(&format!("PRAGMA main.table_info({})", quote(self.name)), ())?;
        let own = info
            .rows
            .iter()
            .zip(existing)
            .filter(|it| it.0[5] != Value::Integer(0))
            .map(|it| &it.1.name);
        let own: Vec<_> = own.collect();
        let is_same = own.len() == self.key.len()
            && own.iter().all(|own| self.key.iter().any(|it| it.eq_ignore_ascii_case(own)));
        Ok(change.or_else(|| {
            (!is_same).then(|| format!("the table's primary key is not {}", quoted_list(self.key)))
        }))
    }

    fn run(&mut self, existing: &[Column], seen: Option<u64>, may_rebuild: bool) -> Result<u64> {
        let (key, table) = (find_key(&self.columns, self.key)?, self.table.clone());
        let obstacle = if existing.is_empty() { None } else { self.obstacle(existing)? };
        if let Some(why) = obstacle.as_ref().filter(|_| !may_rebuild) {
            return Err(Error::new(
                ErrorKind::Constraint,
                format!("{why}; sync with rebuild to make the table anew"),
            ));
        }
        if existing.is_empty() || obstacle.is_some() {
            // Otherwise the drop would cascade to other tables.
            self.sql("PRAGMA foreign_keys = OFF")?;
            self.sql("BEGIN IMMEDIATE")?;
            self.sql(&format!("DROP TABLE IF EXISTS {table}"))?;
            self.sql(&create_table(&table, &self.columns, self.key))?;
            let rows = self.load_rows(&table, &key)?;
            return self.connection.commit().map(|()| rows);
        }
        let is_added =
            |it: &&Column| !existing.iter().any(|own| own.name.eq_ignore_ascii_case(&it.name));
        let added = self.columns.iter().filter(is_added);
        let added: Vec<_> = added
            .map(|it| format!("ALTER TABLE {table} ADD {} {}", quote(&it.name), it.declared))
            .collect();
        let seen = seen.filter(|_| added.is_empty());
        self.sql("BEGIN")?;
        match seen {
            Some(seen) => self.load_changes(seen, &key)?,
            None => {
                self.sql(&create_table(INCOMING, &self.columns, self.key))?;
                self.load_rows(INCOMING, &key).map_err(|error| match error.kind() {
                    ErrorKind::Constraint => Error::new(
                        error.kind(),
                        error.message().replace(&INCOMING["temp.".len()..], self.name),
                    ),
                    _ => error,
                })?;
            }
        }
        self.connection.commit()?;
        self.sql("BEGIN IMMEDIATE")?;
        self.sql("PRAGMA defer_foreign_keys = ON")?;
        added.iter().try_for_each(|sql| self.sql(sql).map(drop))?;
        let rows = if seen.is_some() { self.apply_changes()? } else { self.apply_rows()? };
        self.connection.commit().map(|()| rows)
    }

    fn values(readers: &[Reader], batch: &RecordBatch) -> Result<Vec<Vec<Value>>> {
        let column = |reader: &Reader| {
            let missing = || {
                unusable(format_args!("column {:?} is missing", reader.name)).with_detail(NoFeed)
            };
            reader.read(batch.column_by_name(&reader.name).ok_or_else(missing)?)
        };
        readers.iter().map(column).collect()
    }

    fn load_rows(&mut self, table: &str, key: &[usize]) -> Result<u64> {
        let Self { connection, source, readers, columns, .. } = self;
        let load = Load { table, columns, key, unit: "the source's row" };
        load.run(connection, &|_| Ok(()), |hopper| {
            let mut count = 0;
            source
                .each_batch(|batch| hopper.push_columns(Self::values(readers, &batch)?, &mut count))
        })
    }

    fn load_changes(&mut self, seen: u64, key: &[usize]) -> Result<()> {
        let own = [VERSION, IS_NEW]
            .map(|name| Column { name: name.to_owned(), declared: "INTEGER".to_owned() });
        let order: Vec<_> =
            own.iter().map(|it| it.name.clone()).chain(self.key.iter().cloned()).collect();
        let columns = [&self.columns[..], &own].concat();
        self.sql(&(create_table(INCOMING, &columns, &order) + " WITHOUT ROWID"))?;
        let Self { connection, source, readers, .. } = self;
        let load = Load { table: INCOMING, columns: &columns, key, unit: "change" };
        let loaded = load.run(connection, &|_| Ok(()), |hopper| {
            let mut count = 0;
            source.each_change(seen, |batch| {
                let (mut columns, kinds) = (Self::values(readers, &batch)?, values_of(&batch["_change_type"])?);
                let is_new = |it| matches!(it, Value::Text(kind) if kind == "insert" || kind == "update_postimage");
                columns.push(values_of(&batch["_commit_version"])?);
                columns.push(kinds.into_iter().map(|it| is_new(it).into()).collect());
                hopper.push_columns(columns, &mut count)
            })
        });
        // A key that was null or doubled on the way may be fine by now.
        loaded.map(drop).map_err(|it| {
            if it.kind() == ErrorKind::Constraint { it.with_detail(NoFeed) } else { it }
        })
    }

    /// Inserts or updates the incoming rows that meet `condition`.
    fn upsert(&self, condition: &str) -> String {
        let (table, all) = (&self.table, quoted_list(self.columns.iter().map(|it| &it.name)));
        let others = self
            .columns
            .iter()
            .filter(|it| !self.key.iter().any(|key| key.eq_ignore_ascii_case(&it.name)));
        let others: Vec<_> = others.map(|it| quote(&it.name)).collect();
        let (old, new) = (
            others.join(", "),
            others.iter().map(|it| format!("excluded.{it}")).collect::<Vec<_>>().join(", "),
        );
        let action = match others.is_empty() {
            true => "NOTHING".to_owned(),
            false => format!("UPDATE SET ({old}) = ({new}) WHERE ({old}) IS NOT ({new})"),
        };
        format!(
            "INSERT INTO {table} ({all}) SELECT {all} FROM {INCOMING} WHERE {condition} ON CONFLICT ({}) DO {action}",
            quoted_list(self.key)
        )
    }

    /// Whether the row called `this` has a twin, by key, in `other`.
    fn has_twin(&self, other: &str, condition: &str) -> String {
        let equal: String =
            self.key.iter().map(|it| format!(" AND twin.{0} = this.{0}", quote(it))).collect();
        format!("EXISTS (SELECT 1 FROM {other} twin WHERE {condition}{equal})")
    }

    fn apply_rows(&mut self) -> Result<u64> {
        let delete = format!(
            "DELETE FROM {} AS this WHERE NOT {}",
            self.table,
            self.has_twin(INCOMING, "true")
        );
        Ok(self.sql(&delete)? + self.sql(&self.upsert("true"))?)
    }

    fn apply_changes(&mut self) -> Result<u64> {
        let [old, new] = [0, 1].map(|is_new| format!("{VERSION} = ?1 AND {IS_NEW} = {is_new}"));
        let (table, key) = (&self.table, quoted_list(self.key));
        let doubled = format!(
            "SELECT 1 FROM {INCOMING} this WHERE {new} AND NOT {} AND {} LIMIT 1",
            self.has_twin(INCOMING, &old),
            self.has_twin(table, "true")
        );
        let delete = format!(
            "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {INCOMING} this WHERE {old} AND NOT {})",
            self.has_twin(INCOMING, &new)
        );
        let (writes, mut rows) = ([delete, self.upsert(&new)], 0);
        for version in self
            .connection
            .execute(&format!("SELECT DISTINCT {VERSION} FROM {INCOMING} ORDER BY 1"), ())?
            .rows
        {
            if !self.connection.execute(&doubled, version.clone())?.rows.is_empty() {
                return Err(unusable("a key is doubled").with_detail(NoFeed));
            }
            for sql in &writes {
                rows += self.connection.execute(sql, version.clone())?.changed.unwrap_or(0);
            }
        }
        Ok(rows)
    }
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Memo>("DeltaMemo");
}
