//! A mirror or a history during one round: its schema is brought in line, rows are added, and all of
//! it is one commit.

use std::sync::Arc;

use anabranch::lake::TableShape;
use anabranch::{Change, CommitId, Error, ErrorKind, Result, Row, Timestamp, Value};
use delta_kernel::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};

use super::fields::{Field, arrow_schema, kind_for, type_name};
use super::history::{is_old_image, live_rows};
use super::mirror;
use super::storage::{Folder, kernel_failed, unusable};
use super::table::{Table, snapshot_of};
use crate::columns::{Kind, build, plain, values_of};
use crate::excerpt;

/// Properties of each table.
pub(super) const JOB: &str = "anabranch.job";
pub(super) const SOURCE: &str = "anabranch.table";
pub(super) const SOURCE_ID: &str = "anabranch.tableId";
const TAKEN_OVER: &str = "anabranch.takenOverAt";

struct Image {
    op: &'static str,
    commit: CommitId,
    time: Timestamp,
}

pub(super) struct Sink {
    pub table: Table,
    is_history: bool,
    /// The id of its transactions, the last one's version, and the last `_seq`.
    app: String,
    pub mark: Option<i64>,
    seq: i64,
    source: String,
    key: Vec<usize>,
    /// Whether a value may change a column's declared type.
    may_widen: bool,
    /// By field, the name that its column had before this round.
    earlier_names: Vec<String>,
    images: Vec<Image>,
    columns: Vec<Vec<Value>>,
    /// For old and for new images: the last one's columns, and the field of each.
    layouts: [(Arc<[String]>, Vec<usize>); 2],
}

fn incompatible(what: String) -> Error {
    Error::new(
        ErrorKind::Constraint,
        format!("{what}; sync with rebuild to let the Delta tables follow"),
    )
}

impl Sink {
    pub fn open(folder: Folder, job: u64, is_history: bool) -> Result<Self> {
        let (app, snapshot) = (format!("anabranch/{job:016x}"), snapshot_of(&folder)?);
        let last = |app: &str| {
            let found = snapshot.as_ref().map(|it| it.get_app_id_version(app, &*folder.engine));
            found.transpose().map(Option::flatten).map_err(kernel_failed)
        };
        // Another job's history goes on where that one ended.
        let (mark, seq) = (last(&app)?, if is_history { last("anabranch/seq")? } else { None });
        let mut table = match &snapshot {
            Some(snapshot) => Table::of(folder, snapshot)?,
            None => Table::new(folder),
        };
        if snapshot.is_some() && table.property(JOB).is_none() {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                "it is a Delta table that no sync has made; move it away",
            ));
        }
        table.metadata["configuration"][JOB] = format!("{job:016x}").into();
        // Without its mark, only a rebuild writes to it, and that makes it ours again.
        let is_edited = std::mem::take(&mut table.is_edited);
        let mark = mark.filter(|_| !is_edited);
        if is_edited {
            // So that a rebuild commits, even if it has no row to write.
            table.metadata["configuration"][TAKEN_OVER] =
                table.version.map(|it| it.to_string()).into();
        }
        let (source, key, earlier_names, images, columns, layouts) = Default::default();
        let seq = seq.unwrap_or(0);
        Ok(Self {
            table,
            is_history,
            app,
            mark,
            seq,
            source,
            key,
            may_widen: false,
            earlier_names,
            images,
            columns,
            layouts,
        })
    }

    fn own_fields(&self) -> usize {
        if self.is_history { Field::of_history().len() } else { 0 }
    }

    /// Begins a round. True if a mirror's rows no longer follow from the changes alone.
    pub fn align(&mut self, shape: &TableShape, may_rebuild: bool) -> Result<bool> {
        let (name, own) = (&shape.name, Field::of_history());
        if let Some(clash) = shape
            .columns
            .iter()
            .find(|it| own.iter().any(|own| own.name.eq_ignore_ascii_case(&it.name)))
        {
            return Err(Error::invalid(format!(
                "a history has a column {:?} of its own; rename that of table {name:?}",
                clash.name
            )));
        }
        let (is_free, id) = (may_rebuild || self.table.files.is_empty(), format!("{:x}", shape.id));
        let mut is_stale = self.table.property(SOURCE_ID).is_some_and(|it| it != id);
        let mut old: Vec<_> =
            self.table.fields.iter().skip(self.own_fields()).cloned().map(Some).collect();
        let mut take = |is_it: &dyn Fn(&Field) -> bool| {
            old.iter_mut().find_map(|it| it.take_if(|it| is_it(it)))
        };
        let by_id = shape
            .columns
            .iter()
            .map(|column| take(&|it| it.source.as_ref().is_some_and(|it| it.0 == column.id)));
        let by_id: Vec<_> = by_id.collect();
        let (mut fields, mut earlier, mut problem) = (Vec::new(), Vec::new(), None);
        for (column, found) in shape.columns.iter().zip(by_id) {
            let (mut field, found) = (
                Field::of(column),
                found.or_else(|| take(&|it| it.name.eq_ignore_ascii_case(&column.name))),
            );
            match found.as_ref().map(|old| (old, old.source.as_ref())) {
                None | Some((_, None)) => is_stale |= column.has_default,
                Some((old, _)) if old.name != column.name => {
                    problem = Some(format!(
                        "column {:?} of table {name:?} is now {:?}",
                        old.name, column.name
                    ));
                }
                Some((_, Some((_, declared)))) if kind_for(declared) != field.kind => {
                    problem = Some(format!(
                        "column {:?} of table {name:?} is no longer {declared}",
                        column.name
                    ));
                }
                Some((_, Some((id, _)))) => is_stale |= *id != column.id,
            }
            field.kind = found.as_ref().map_or(field.kind, |old| old.kind);
            earlier.push(found.map_or_else(|| column.name.clone(), |old| old.name));
            fields.push(field);
        }
        for dropped in old.into_iter().flatten() {
            if dropped.source.is_some() {
                problem = Some(format!("column {:?} of table {name:?} is gone", dropped.name));
            }
            // A history keeps what the column held, under another name if its own is taken.
            let mut free = dropped.name.clone();
            while fields.iter().any(|it| it.name.eq_ignore_ascii_case(&free)) {
                free.push_str("_dropped");
            }
            earlier.push(dropped.name.clone());
            fields.push(Field { name: free, source: None, ..dropped });
        }
        if let Some(problem) = problem.as_ref().filter(|_| !is_free) {
            return Err(incompatible(problem.clone()));
        }
        is_stale |= problem.is_some() || may_rebuild;
        if is_stale && !self.is_history {
            self.start_over(shape);
        } else {
            let own = &own[..self.own_fields()];
            fields.splice(..0, own.iter().cloned());
            earlier.splice(..0, own.iter().map(|it| it.name.clone()));
            if fields.iter().zip(&earlier).any(|(field, earlier)| field.name != *earlier) {
                self.rename(&fields, &earlier)?;
            }
            (self.table.fields, self.earlier_names) = (fields, earlier);
        }
        let settings = &mut self.table.metadata["configuration"];
        (settings[SOURCE], settings[SOURCE_ID]) = (name.as_str().into(), id.into());
        (self.source, self.key, self.may_widen) = (name.clone(), shape.key.clone(), is_free);
        self.layouts = Default::default();
        Ok(is_stale)
    }

    /// Empties a mirror.
    pub fn start_over(&mut self, shape: &TableShape) {
        self.table.files.clear();
        self.table.fields = shape.columns.iter().map(Field::of).collect();
        self.earlier_names = shape.columns.iter().map(|it| it.name.clone()).collect();
        self.may_widen = true;
    }

    fn rename(&mut self, fields: &[Field], earlier: &[String]) -> Result<()> {
        let stored = fields
            .iter()
            .zip(earlier)
            .map(|(field, name)| Field { name: name.clone(), ..field.clone() });
        let (stored, schema) = (arrow_schema(&stored.collect::<Vec<_>>()), arrow_schema(fields));
        (0..self.table.files.len()).rev().try_for_each(|file| {
            let columns =
                self.table.files[file].read(&self.table.folder, &stored)?.columns().to_vec();
            self.table
                .replace(file, &RecordBatch::try_new(schema.clone(), columns).map_err(unusable)?)
        })
    }

    pub fn push(&mut self, change: Change, commit: CommitId, time: Timestamp) -> Result<()> {
        let ops = match (&change.before, &change.after) {
            (Some(_), Some(_)) => ["update_preimage", "update_postimage"],
            _ => ["delete", "insert"],
        };
        for (side, (row, op)) in [change.before, change.after].into_iter().zip(ops).enumerate() {
            row.map(|row| self.push_image(side, row, Image { op, commit, time })).transpose()?;
        }
        Ok(())
    }

    /// Gives a history a delete for each row that it leads to. The mirror cannot tell those, since
    /// it may be ahead, behind, edited or gone.
    pub fn delete_all(&mut self, commit: CommitId, time: Timestamp) -> Result<()> {
        let (files, schema) = (self.table.files.clone(), self.table.schema());
        let live = live_rows(&self.table, &self.key)?;
        for (file, rows) in files.iter().zip(live).filter(|it| !it.1.is_empty()) {
            let batch = file.read(&self.table.folder, &schema)?;
            self.columns = vec![Vec::new(); self.own_fields()];
            for column in &batch.columns()[self.own_fields()..] {
                let values = values_of(column)?;
                self.columns.push(rows.iter().map(|row| values[*row].clone()).collect());
            }
            self.images = rows.iter().map(|_| Image { op: "delete", commit, time }).collect();
            self.flush()?;
        }
        Ok(())
    }

    fn push_image(
        &mut self,
        side: usize,
        Row { columns: names, values }: Row,
        image: Image,
    ) -> Result<()> {
        self.columns.resize_with(self.table.fields.len(), Vec::new);
        if !Arc::ptr_eq(&self.layouts[side].0, &names) {
            let places =
                names.iter().map(|name| self.field_of(name, side == 0)).collect::<Result<_>>()?;
            self.layouts[side] = (names, places);
        }
        for (value, field) in values.into_iter().zip(&self.layouts[side].1) {
            self.columns[*field].resize(self.images.len(), Value::Null);
            self.columns[*field].push(value);
        }
        self.images.push(image);
        Ok(())
    }

    fn field_of(&self, column: &str, is_old: bool) -> Result<usize> {
        let earlier = self.earlier_names.iter().position(|it| is_old && it == column);
        let found = earlier.or_else(|| {
            self.table.fields.iter().position(|it| it.name.eq_ignore_ascii_case(column))
        });
        found.ok_or_else(|| {
            incompatible(format!("it has no column for {column:?} of table {:?}", self.source))
        })
    }

    /// Rewrites the files with a wider type for one field.
    fn widen(&mut self, at: usize, misfit: &Value) -> Result<()> {
        let Field { name, kind, source } = self.table.fields[at].clone();
        if let Some((_, declared)) =
            source.filter(|it| !self.may_widen && kind_for(&it.1) != Kind::Unset)
        {
            let (value, kind, table) = (excerpt(&plain(misfit)), type_name(kind), &self.source);
            return Err(incompatible(format!(
                "column {name:?} of table {table:?} is {declared}, which is {kind} in Delta, but has held {value}"
            )));
        }
        let (mut fields, mut files) = (self.table.fields.clone(), Vec::new());
        fields[at].kind = kind.wider(misfit);
        while files.len() < self.table.files.len() {
            let mut columns = self.table.read(files.len())?.columns().to_vec();
            match build(fields[at].kind, &values_of(&columns[at])?) {
                Ok(column) => columns[at] = column,
                Err(stored) => {
                    (fields[at].kind, files) = (fields[at].kind.wider(stored), Vec::new());
                    continue;
                }
            }
            files.push(
                self.table.stage(
                    &RecordBatch::try_new(arrow_schema(&fields), columns).map_err(unusable)?,
                )?,
            );
        }
        (self.table.fields, self.table.files) = (fields, files.into_iter().flatten().collect());
        Ok(())
    }

    /// Moves the rows that it has been given into files.
    pub fn flush(&mut self) -> Result<()> {
        let (images, columns) =
            (std::mem::take(&mut self.images), std::mem::take(&mut self.columns));
        if images.is_empty() {
            return Ok(());
        }
        let mut arrays: Vec<ArrayRef> = Vec::new();
        if self.is_history {
            let commits = images.chunk_by(|a, b| a.commit == b.commit);
            let commits =
                commits.flat_map(|run| std::iter::repeat_n(run[0].commit.to_string(), run.len()));
            let times = TimestampMicrosecondArray::from_iter_values(
                images.iter().map(|it| it.time.micros()),
            );
            arrays.push(Arc::new(StringArray::from_iter_values(images.iter().map(|it| it.op))));
            arrays.push(Arc::new(commits.map(Some).collect::<StringArray>()));
            arrays.push(Arc::new(times.with_data_type(self.table.fields[2].kind.arrow())));
            arrays.push(Arc::new(Int64Array::from_iter_values(
                self.seq + 1..=self.seq + images.len() as i64,
            )));
            self.seq += images.len() as i64;
        }
        for (at, mut values) in columns.into_iter().enumerate().skip(self.own_fields()) {
            values.resize(images.len(), Value::Null);
            while arrays.len() == at {
                match build(self.table.fields[at].kind, &values) {
                    Ok(array) => arrays.push(array),
                    Err(misfit) => self.widen(at, misfit)?,
                }
            }
        }
        let batch = RecordBatch::try_new(self.table.schema(), arrays).map_err(unusable)?;
        if self.is_history {
            return self.table.append(&batch);
        }
        let is_old: Vec<_> = images.iter().map(|it| is_old_image(it.op)).collect();
        mirror::apply(&mut self.table, &batch, &is_old, &self.key)
    }

    pub fn commit(&mut self, mark: i64) -> Result<()> {
        let marks = [(self.app.as_str(), mark), ("anabranch/seq", self.seq)];
        let (operation, marks) =
            if self.is_history { ("WRITE", &marks[..]) } else { ("MERGE", &marks[..1]) };
        if self.table.commit(operation, marks, true)? {
            self.mark = Some(mark);
            self.table.tidy()?;
        }
        Ok(())
    }
}
