//! Which commit last wrote a row.
//!
//! Nothing is stored per row. From the head, the search goes to whichever parent has the same row,
//! so it passes through merges into the forks where the work was done.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anabranch_store::{
    BranchView, Commit, CommitId, Error, ErrorKind, Result, Snapshot, interrupt,
};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::diff::bag::{Digest, digest};
use crate::diff::pairing::{TablePair, pair_up};
use crate::diff::schema::{Schema, Table};
use crate::diff::{Comparison, Row};
use crate::rights::{Object, Privilege, Rights};
use crate::sql::Value;

/// After this many rows, it pays to learn once which keys each commit has changed.
const ROWS_BEFORE_DIFFS: usize = 4;
const MAX_KEYS_PER_COMMIT: usize = 4096;
const MAX_KNOWN_STEPS: usize = 1 << 18;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Blame {
    pub commit: Arc<Commit>,
    /// Those that it changed, of the ones that were asked about.
    pub columns: Vec<String>,
    /// The merge that brought it to the branch, if it was made elsewhere.
    pub merge: Option<CommitId>,
    /// False if the data before it has expired, so that the writer is it or an earlier commit.
    pub is_exact: bool,
}

/// One table at a branch's head, ready to be asked about its rows.
pub(crate) struct Blamer {
    context: Context,
    rights: Rights,
    head: Snapshot,
    pub table: Arc<Table>,
    /// Those that the caller may read.
    columns: Vec<usize>,
    asked: usize,
    /// From a commit and a parent to the keys that differ, if those are few.
    changed: HashMap<(CommitId, CommitId), Option<HashSet<Digest>>>,
}

/// Cells that are being followed, and how far they have got.
struct Trace {
    commit: Arc<Commit>,
    columns: Vec<usize>,
    merge: Option<CommitId>,
}

/// What a parent has of a row.
enum Earlier {
    Expired,
    /// The traced columns that are the same there.
    Same(Vec<usize>),
}

impl Blamer {
    pub fn new(context: &Context, view: &BranchView, name: &str) -> Result<Self> {
        let (rights, head) = (context.caller.on(view)?, view.main()?);
        let schema = context.readers.open(&head.volume)?.schema.clone();
        let table = schema
            .table(name)
            .ok_or_else(|| Error::not_found(format!("there is no table {name:?}")))?;
        if !schema.is_own(&rights, table) {
            rights.require(Privilege::Read, Object::part_of(&table.name))?;
            let mut keys = table.key.iter().map(|(column, _)| table.object(&table.names[*column]));
            keys.try_for_each(|key| rights.require(Privilege::Read, key))?;
        }
        if table.key.is_empty() {
            return Err(Error::invalid(format!(
                "table {name:?} has no primary key to follow a row by"
            )));
        }
        rights.note_read(&view.name, &table.name, None);
        let is_readable = |at: &usize| schema.is_readable(&rights, table, &table.names[*at]);
        let columns = (0..table.names.len()).filter(is_readable).collect();
        Ok(Self {
            context: context.clone(),
            rights,
            head,
            table: table.clone(),
            columns,
            asked: 0,
            changed: HashMap::new(),
        })
    }

    /// The keys of the rows at the head, or of just the one.
    pub fn keys(&self, only: Option<&Row>) -> Result<Vec<Row>> {
        let (table, mut keys) = (&self.table, Vec::new());
        let params = only.map(|key| table.key_values(key)).transpose()?.unwrap_or_default();
        let select = table.select(&only.map_or_else(|| "1".to_owned(), |_| table.key_condition()));
        self.context.readers.open(&self.head.volume)?.scan(&select, &params, |record| {
            keys.extend(table.key_row(&record.values));
            interrupt::check().map(|()| true)
        })?;
        Ok(keys)
    }

    /// Newest first. There are several only if a merge combined cells from both of its sides.
    pub fn blame(&mut self, key: &Row, column: Option<&str>) -> Result<Vec<Blame>> {
        let (table, key) = (self.table.clone(), self.table.key_values(key)?);
        let found = self.context.readers.open(&self.head.volume)?.by_key(&table, &key)?;
        let row = found
            .ok_or_else(|| Error::not_found(format!("table {:?} has no such row", table.name)))?
            .values;
        let mut columns = self.columns.clone();
        if let Some(name) = column {
            let unknown =
                || Error::not_found(format!("table {:?} has no column {name:?}", table.name));
            let at = table.column(name).ok_or_else(unknown)?;
            (!columns.contains(&at))
                .then(|| self.rights.require(Privilege::Read, table.object(name)))
                .transpose()?;
            columns = vec![at];
        }
        self.asked += 1;
        let (mut traces, mut writers) =
            (vec![Trace { commit: self.head.commit.clone(), columns, merge: None }], Vec::new());
        while let Some(trace) = traces.pop() {
            interrupt::check()?;
            writers.extend(self.step(trace, &row, &mut traces)?);
        }
        writers.sort_by_key(|it: &Blame| std::cmp::Reverse(it.commit.time));
        Ok(writers)
    }

    /// Passes the trace on to parents, or else names its commit.
    fn step(
        &mut self,
        trace: Trace,
        row: &[Value],
        traces: &mut Vec<Trace>,
    ) -> Result<Option<Blame>> {
        let Trace { commit, columns, merge } = trace;
        let (mut shares, mut is_exact) = (Vec::new(), true);
        for (place, parent) in commit.sources().enumerate() {
            let merge = merge.or((place > 0).then_some(commit.id));
            match self.earlier(commit.id, parent, row, &columns)? {
                Earlier::Expired => is_exact = false,
                Earlier::Same(same) if same == columns => {
                    traces.push(Trace {
                        commit: self.context.store.commit(parent)?,
                        columns,
                        merge,
                    });
                    return Ok(None);
                }
                Earlier::Same(same) => shares.push((parent, same, merge)),
            }
        }
        let count = |column: &usize| shares.iter().filter(|share| share.1.contains(column)).count();
        let own: Vec<_> = columns
            .iter()
            .filter(|it| count(it) == 0)
            .map(|at| self.table.names[*at].clone())
            .collect();
        if !own.is_empty() {
            return Ok(Some(Blame {
                commit: self.rights.shown(commit),
                columns: own,
                merge,
                is_exact,
            }));
        }
        // Each side is followed for the cells that not all sides have.
        let mut left: Vec<_> =
            columns.iter().copied().filter(|it| count(it) < shares.len()).collect();
        for (parent, same, merge) in &shares {
            let columns: Vec<_> = left.extract_if(.., |it| same.contains(it)).collect();
            let commit = self.context.store.commit(*parent)?;
            traces.extend((!columns.is_empty()).then_some(Trace {
                commit,
                columns,
                merge: *merge,
            }));
        }
        Ok(None)
    }

    fn data_of(&self, commit: CommitId) -> Result<Option<Snapshot>> {
        match self.context.store.snapshot(commit) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// The table as `schema` has it, which may be under another name.
    fn counterpart(&self, schema: &Schema) -> Result<Option<TablePair>> {
        let labels: Vec<_> = schema.tables.iter().map(|it| (it.id, it.name.as_str())).collect();
        let found = pair_up(&labels, &[(self.table.id, &self.table.name)])[0];
        Ok(found.map(|at| TablePair::of(&schema.tables[at], &self.table)).transpose()?.flatten())
    }

    fn earlier(
        &mut self,
        commit: CommitId,
        parent: CommitId,
        row: &[Value],
        columns: &[usize],
    ) -> Result<Earlier> {
        let key = self.table.key_of(row).expect("the row was found by its key");
        if self.asked > ROWS_BEFORE_DIFFS && self.changed.len() < MAX_KNOWN_STEPS {
            let known = (!self.changed.contains_key(&(commit, parent)))
                .then(|| self.changed_keys(commit, parent));
            if let (Entry::Vacant(entry), Some(keys)) =
                (self.changed.entry((commit, parent)), known)
            {
                entry.insert(keys?);
            }
        }
        if self
            .changed
            .get(&(commit, parent))
            .and_then(Option::as_ref)
            .is_some_and(|keys| !keys.contains(&digest(key.iter())))
        {
            return Ok(Earlier::Same(columns.to_vec()));
        }
        let Some(data) = self.data_of(parent)? else { return Ok(Earlier::Expired) };
        let reading = self.context.readers.open(&data.volume)?;
        let Some(pair) = self.counterpart(&reading.schema)? else {
            return Ok(Earlier::Same(Vec::new()));
        };
        let found =
            pair.from.as_ref().map(|table| reading.by_key(table, &key)).transpose()?.flatten();
        let is_same = |at: &usize| {
            found.as_ref().is_some_and(|it| pair.old_value(&it.values, *at).is_same(&row[*at]))
        };
        Ok(Earlier::Same(columns.iter().copied().filter(is_same).collect()))
    }

    fn changed_keys(&self, commit: CommitId, parent: CommitId) -> Result<Option<HashSet<Digest>>> {
        let Some((older, newer)) = self.data_of(parent)?.zip(self.data_of(commit)?) else {
            return Ok(None);
        };
        if older.volume.schema_id() != newer.volume.schema_id() {
            return Ok(None);
        }
        let comparison = Comparison::new(&self.context.readers, &older.volume, &newer.volume)?;
        let Some(at) = comparison.pairs.iter().position(|pair| pair.table().id == self.table.id)
        else {
            return Ok(None);
        };
        let (table, mut keys) = (comparison.pairs[at].table(), HashSet::new());
        for change in comparison.rows(at)? {
            keys.extend(
                change?.after.and_then(|it| table.key_of(&it.values)).map(|key| digest(key.iter())),
            );
            if keys.len() > MAX_KEYS_PER_COMMIT {
                return Ok(None);
            }
        }
        Ok(Some(keys))
    }
}
