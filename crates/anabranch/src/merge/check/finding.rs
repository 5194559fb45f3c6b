//! What is stale, as a conflict that says what changed and what to do.

use std::collections::BTreeSet;

use anabranch_store::ErrorKind;

use super::history::{Placed, Program};
use super::replayed::Difference;
use crate::merge::conflict::{Conflict, ConflictKind, STALE_ADVICE, Side};
use crate::rights::{Object, Privilege, Rights};
use crate::sql::script::{Outcome, Run, Step};
use crate::sql::{Footprint, Params, RecordedStatement, Value};

const HIDDEN: &str = "The role may not read all that the statement or its writer could, so it is left out; an admin sees it.";
const SHOWN_SQL_BYTES: usize = 2000;
const SHOWN_PARAMETERS: usize = 20;

pub(super) struct Finding {
    conflict: Conflict,
    /// By which it is accepted. Rows that differ are corrected instead.
    pub fingerprint: Option<u64>,
    /// Of a write: the tables in which a conflict about a whole row tells the same, and better.
    pub excused_by_rows_in: BTreeSet<String>,
    /// What it tells of. `None` if that is not known by today's names.
    reveals: Option<Footprint>,
    /// The roles whose values it shows. A parameter or a literal can come from anything that they read.
    writers: BTreeSet<Option<String>>,
}

fn count(number: u64) -> String {
    format!("{number} row{}", if number == 1 { "" } else { "s" })
}

/// As data, and in words that can follow "it".
fn shown(outcome: &Outcome, width: usize) -> (Side, String) {
    match (&outcome.error, outcome.changed) {
        (Some((_, message)), _) => {
            (Side::Value(message.as_str().into()), format!("fails with \"{message}\""))
        }
        _ if outcome.is_unseen => (Side::Absent, "succeeds".to_owned()),
        (_, Some(changed)) if width == 0 => {
            (Side::Value(Value::Integer(changed as i64)), format!("changes {}", count(changed)))
        }
        _ => {
            let rows: Vec<_> = outcome.sample().chunks(width.max(1)).map(<[_]>::to_vec).collect();
            let more = match outcome.rows.saturating_sub(rows.len() as u64) {
                0 => String::new(),
                _ if outcome.is_cut => " and more".to_owned(),
                more => format!(" and {more} more"),
            };
            let rows = Side::Rows(rows);
            let words = format!("gives {rows}{more}");
            (rows, words)
        }
    }
}

impl Finding {
    fn new(placed: Option<&Placed>, step: Option<&Step>, table: &str, what: &str) -> Self {
        let mut conflict =
            Conflict::new(ConflictKind::Stale, table, format!("{what} {STALE_ADVICE}"));
        conflict.origin = placed.map(|it| it.origin().clone()).unwrap_or_default();
        if let Some(Run { statement, params, original, .. }) = step.and_then(Step::run) {
            let (sql, params) = original
                .as_deref()
                .map_or((&statement.sql, params.first()), |it| (&it.0, Some(&it.1)));
            conflict.sql = Some(sql[..sql.floor_char_boundary(SHOWN_SQL_BYTES)].trim().to_owned());
            let values: Vec<_> = match params {
                Some(Params::Positional(values)) => values.iter().collect(),
                Some(Params::Named(values)) => values.iter().map(|it| &it.1).collect(),
                Some(Params::Typed(_)) | None => Vec::new(),
            };
            conflict.parameters =
                values.into_iter().take(SHOWN_PARAMETERS).map(Value::shortened).collect();
        }
        let mut reveals = step.and_then(Step::footprint).cloned().unwrap_or_default();
        for table in &reveals.writes.clone() {
            let set =
                step.and_then(Step::run).map(|run| &run.statement.updated[..]).unwrap_or_default();
            let set: Vec<_> =
                set.iter().filter(|it| it.0 == *table).map(|it| it.1.clone()).collect();
            let is_whole = set.is_empty()
                || conflict
                    .sql
                    .as_ref()
                    .is_none_or(|sql| !sql.to_ascii_lowercase().starts_with("update"));
            reveals
                .read(table)
                .extend(set.into_iter().chain(is_whole.then(|| Footprint::ALL.to_owned())));
        }
        Self {
            conflict,
            fingerprint: step.map(Step::fingerprint),
            excused_by_rows_in: BTreeSet::new(),
            reveals: Some(reveals),
            writers: placed
                .zip(step.and_then(Step::run))
                .map(|it| it.0.block.role.clone())
                .into_iter()
                .collect(),
        }
    }

    pub fn of_outcome(
        placed: &Placed,
        step: &Step,
        now: &Outcome,
        compiled: Option<&RecordedStatement>,
        has_other_names: bool,
    ) -> Self {
        let Run { statement, outcome: then, .. } =
            step.run().expect("only a statement has an outcome");
        let width = statement.columns.len();
        let width_now = compiled.map_or(width, |it| it.columns.len().min(width));
        let ((base, was), (target, is)) = (shown(then, width), shown(now, width_now));
        let what = match base == target {
            true => format!("It {is}, which differ from what it gave beyond those shown here."),
            false => format!("On the data that it saw it {was}, and on the current data it {is}."),
        };
        let footprint = &statement.footprint;
        let table = footprint.writes.iter().chain(footprint.reads.keys()).next();
        let mut finding =
            Self::new(Some(placed), Some(step), table.map_or("", String::as_str), &what);
        (finding.conflict.base, finding.conflict.target) = (base, target);
        finding.excused_by_rows_in = footprint.writes.clone();
        // A broken foreign key is reported for the table that has the key.
        if matches!(now.error, Some((ErrorKind::Constraint, _))) {
            finding.excused_by_rows_in.extend(footprint.reads.keys().cloned());
        }
        finding.reveals.take_if(|_| has_other_names);
        finding
            .reveals
            .iter_mut()
            .zip(compiled)
            .for_each(|(reveals, now)| reveals.add(&now.footprint));
        finding
    }

    pub fn of_usage(placed: &Placed, step: &Step, table: &str, column: Option<&String>) -> Self {
        let what = "The target has changed this since the work used it, and the work cannot be replayed to see whether that matters. It may be too large, convert a column, or use a temporary table or a function of your own.";
        let mut finding = Self::new(Some(placed), Some(step), table, what);
        finding.conflict.column = column.cloned();
        finding.excused_by_rows_in =
            step.footprint().map(|it| it.writes.clone()).unwrap_or_default();
        finding
    }

    /// It names the last statement that can have written there.
    pub fn of_rows(difference: &Difference, program: &Program, has_other_names: bool) -> Self {
        let Difference { tables: [replayed, merged], rows, columns, .. } = difference;
        let name = replayed.name.to_ascii_lowercase();
        let cell =
            columns.first().map(|[at, _]| (name.clone(), replayed.names[*at].to_ascii_lowercase()));
        let steps = program
            .placed()
            .flat_map(|placed| placed.checked_steps().map(move |step| (placed, step)));
        let writers =
            steps.filter(|it| it.1.footprint().is_some_and(|it| it.writes.contains(&name)));
        let likelihood = |step: &Step| {
            let statement = step.run().map(|run| &run.statement);
            let sets_it =
                statement.zip(cell.as_ref()).is_some_and(|(it, cell)| it.updated.contains(cell));
            (sets_it, statement.is_some_and(|it| !it.is_plain_insert() && !it.is_commit()))
        };
        let writer = writers.max_by_key(|it| likelihood(it.1));

        let side = |index: usize| match (&rows[index], columns.first()) {
            (Some(record), Some(at)) => Side::Value(record.values[at[index]].shortened()),
            (row, _) => row
                .as_ref()
                .map(|it| {
                    difference.tables[index].row(it.values.iter().map(Value::shortened).collect())
                })
                .into(),
        };
        let (target, base) = (side(0), side(1));
        let what = format!(
            "Merging its rows would leave {base} here, but running it on the current data would leave {target}."
        );
        let mut finding =
            Self::new(writer.map(|it| it.0), writer.map(|it| it.1), &merged.name, &what);
        let (table, record) = difference.either();
        let column = columns.first().map(|[_, at]| merged.names[*at].clone());
        finding.conflict = Conflict {
            key: table.key_row(&record.values),
            column,
            base,
            target,
            ..finding.conflict
        };
        // The value may have come from anything that any statement has read.
        finding.reveals.take_if(|_| has_other_names);
        let authors = program.placed().filter(|it| it.checked_steps().any(|it| it.run().is_some()));
        finding.writers.extend(authors.map(|it| it.block.role.clone()));
        if let Some(reveals) = &mut finding.reveals {
            reveals.add(&program.summary());
            reveals.read(&name).insert(Footprint::ALL.to_owned());
        }
        Self { fingerprint: None, ..finding }
    }

    /// Without what the viewer may not read.
    pub fn shown_to(self, viewer: Option<&Rights>) -> Conflict {
        let Self { mut conflict, reveals, writers, .. } = self;
        let Some(rights) = viewer.filter(|it| !it.is_full()) else { return conflict };
        let may_read = |object| rights.allows(Privilege::Read, object);
        let may_read_table = |(table, columns): (&String, &BTreeSet<String>)| {
            let may_read_column = |column: &String| {
                column != Footprint::ALL
                    && rights.allows(Privilege::Read, Object::column(table, column))
            };
            rights.allows(Privilege::Read, Object::table(table))
                || (rights.allows(Privilege::Read, Object::part_of(table))
                    && columns.iter().all(may_read_column))
        };
        let thread = conflict.origin.thread.clone();
        let may_read_thread = thread.as_ref().is_none_or(|it| may_read(Object::thread(it)));
        if may_read_thread
            && writers.iter().all(|role| rights.reads_as_much_as(role.as_deref()))
            && reveals
                .map_or(may_read(Object::Everything), |it| it.reads.iter().all(may_read_table))
        {
            return conflict;
        }
        let table = std::mem::take(&mut conflict.table);
        let table =
            if rights.allows(Privilege::Read, Object::part_of(&table)) { &table } else { "" };
        let origin = if may_read_thread { conflict.origin } else { Default::default() };
        Conflict {
            origin,
            ..Conflict::new(ConflictKind::Stale, table, format!("{HIDDEN} {STALE_ADVICE}"))
        }
    }
}
