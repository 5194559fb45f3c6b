//! Sending a merge's writes, and saying what PostgreSQL means if it refuses.

use std::collections::HashSet;

use anabranch::lake::Refusal;
use anabranch::{Error, ErrorKind, Result, SequenceAdvance};
use anabranch_backends::{PostgresRefusal, PostgresSource, PostgresUnavailable};

use super::order::{Place, Step, order};
use super::rows::TableRows;
use super::unseen::{require_no_echo, restored_counts};
use crate::postgres::layout::Layout;
use crate::postgres::literal;

/// Of the statements of one round trip, roughly.
const BATCH_BYTES: usize = 256 << 10;

pub(super) fn write(
    source: &mut PostgresSource,
    layout: &Layout,
    tables: &[TableRows<'_>],
) -> Result<()> {
    tables.iter().try_for_each(|it| it.require_no_hidden_cascade(source, layout, tables))?;
    let steps = order(source, tables).map_err(|error| explain(error, tables, None))?;
    let Some(advance) = sequence_advance(source, tables)? else {
        return send(source, tables, &steps, "");
    };
    // No rollback takes a sequence back, so it moves only for rows that PostgreSQL is known to take.
    send(source, tables, &steps, "SAVEPOINT trial;")?;
    send(source, tables, &steps, &format!("ROLLBACK TO trial; {advance}"))
}

fn send(
    source: &mut PostgresSource,
    tables: &[TableRows<'_>],
    steps: &[Step],
    start: &str,
) -> Result<()> {
    let counts_before = restored_counts(source, tables)?;
    // Production's triggers and defaults must see the same date as for its own writers.
    let mut script = format!(
        "/* anabranch: write */ {start} SET LOCAL statement_timeout TO DEFAULT; \
         SET LOCAL TimeZone TO DEFAULT;"
    );
    let (mut written, mut first) = (HashSet::new(), 0);
    let has_parked = steps.iter().any(|it| matches!(it, Step::Park(..)));
    for next in 0..=steps.len() {
        match steps.get(next) {
            // The last row of each step's answer is its number, by which a refusal finds its row.
            Some(step) => {
                script.push_str(&format!("{};", statement(tables, step, next, has_parked)?))
            }
            None => script.push_str("SET CONSTRAINTS ALL IMMEDIATE"),
        }
        if script.len() < BATCH_BYTES && next < steps.len() {
            continue;
        }
        let mut answers = Vec::new();
        let sent = source.texts_into(&std::mem::take(&mut script), &mut answers);
        let number = |cell: &Option<String>| cell.as_ref()?.parse::<usize>().ok();
        let answered = answers.iter().filter_map(|row| number(&row[0]).zip(number(&row[1])));
        let before = written.len();
        written.extend(answered);
        if let Err(error) = sent {
            let last =
                answers.last().and_then(|row| number(&row[0])).filter(|_| written.len() > before);
            let place = match steps.get(last.map_or(first, |it| it + 1)) {
                Some(Step::Write(place) | Step::Park(place, _)) => Some(*place),
                _ => None,
            };
            return Err(explain(error, tables, place));
        }
        first = next + 1;
    }
    for (number, step) in steps.iter().enumerate() {
        let places = match step {
            Step::Write(place) => std::slice::from_ref(place),
            Step::Together(places) => places,
            Step::Park(..) => &[],
        };
        let mut missed = places.iter().enumerate().filter(|it| !written.contains(&(number, it.0)));
        missed.try_for_each(|(_, &place)| require_gone(source, tables, place))?;
    }
    require_no_echo(source, tables, steps, &counts_before)
}

/// Each row that it writes answers with `number`, and with its place in the step.
fn statement(
    tables: &[TableRows<'_>],
    step: &Step,
    number: usize,
    has_parked: bool,
) -> Result<String> {
    let of = |(table, write): Place, place: usize| {
        let statement = tables[table].statement(&tables[table].writes[write], has_parked)?;
        Ok::<_, Error>(format!("{statement} RETURNING {number}, {place}"))
    };
    match step {
        Step::Write(place) => of(*place, 0),
        Step::Park(_, parking) => Ok(format!("{parking} RETURNING {number}, 0")),
        Step::Together(places) => {
            let named = places
                .iter()
                .enumerate()
                .map(|(at, it)| Ok(format!("w{at} AS ({})", of(*it, at)?)));
            let all: Vec<_> = (0..places.len()).map(|at| format!("TABLE w{at}")).collect();
            let named = named.collect::<Result<Vec<_>>>()?;
            Ok(format!("WITH {} {}", named.join(", "), all.join(" UNION ALL ")))
        }
    }
}

/// So that production's own inserts never draw an id that the merge has used. `None` if the sequences
/// are past them all, as they are for ids that came from there.
fn sequence_advance(
    source: &mut PostgresSource,
    tables: &[TableRows<'_>],
) -> Result<Option<String>> {
    let (mut advance, mut ranges) = (SequenceAdvance::default(), Vec::new());
    for table in tables {
        for at in table.stored() {
            let column = table.columns[at].column;
            let Some(sequence) = &column.sequence else { continue };
            let changed = table.writes.iter().filter(|it| it.changes_any(&[at]));
            let ids: Vec<i64> =
                changed.filter_map(|it| it.after.as_ref()?[at].as_ref()?.parse().ok()).collect();
            let Some((&low, &high)) = ids.iter().min().zip(ids.iter().max()) else { continue };
            advance.note(&table.table.source, &column.name, low);
            advance.note(&table.table.source, &column.name, high);
            ranges.push(format!(
                "SELECT FROM pg_sequence, pg_sequence_last_value(seqrelid) reached WHERE seqrelid = {}::regclass \
                 AND CASE WHEN seqincrement > 0 THEN reached >= {high} ELSE reached <= {low} END IS NOT TRUE",
                literal(sequence)
            ));
        }
    }
    if ranges.is_empty() {
        return Ok(None);
    }
    let behind = source.texts(&ranges.join("; ")).map_err(|error| explain(error, tables, None))?;
    Ok(advance.sql().filter(|_| !behind.is_empty()))
}

/// A write that changed no row is in order only if a trigger has made the same delete before it.
fn require_gone(source: &mut PostgresSource, tables: &[TableRows<'_>], place: Place) -> Result<()> {
    let (table, write) = (&tables[place.0], &tables[place.0].writes[place.1]);
    if let (Some(row), None) = (&write.before, &write.after) {
        let select = format!("SELECT 1 FROM {} WHERE {}", table.target(), table.finds(row));
        if source.texts(&select).map_err(|error| explain(error, tables, None))?.is_empty() {
            return Ok(());
        }
    }
    let why = "PostgreSQL has skipped the row's change: a trigger there has changed the same cells for \
               another row of the merge, a trigger or a policy suppresses it, or the row is not there";
    Err(table.refused(Some(write.change), None, why.to_owned()))
}

/// `place` is the write that was being made.
pub(super) fn explain(error: Error, tables: &[TableRows<'_>], place: Option<Place>) -> Error {
    let Some(PostgresRefusal { code, message, detail, table, column, .. }) = error.detail() else {
        let is_cut_off = error.detail::<PostgresUnavailable>().is_some();
        return if is_cut_off { Error::busy(error.message()) } else { error };
    };
    match (&code[..2], code.as_str()) {
        (_, "25P03") => Error::busy(format!("PostgreSQL: {message}; nothing was merged, retry")),
        ("40", _) | (_, "55P03" | "57014") => Error::busy(format!(
            "PostgreSQL's own transactions kept the merge from its locks ({message}); nothing was \
             merged, retry"
        )),
        (_, "42501") if message.contains("row-level security") => Error::new(
            ErrorKind::PermissionDenied,
            format!("PostgreSQL: {message}; nothing was merged. Give the job's user BYPASSRLS"),
        ),
        (_, "42501") => Error::new(
            ErrorKind::PermissionDenied,
            format!(
                "PostgreSQL: {message}; nothing was merged. Grant the job's user INSERT, UPDATE and \
                 DELETE on the tables that merges change, UPDATE on those that they only read, which \
                 locking takes, and USAGE on the sequences"
            ),
        ),
        (_, "42P01" | "42703") if place.is_none() => changed_there(message),
        ("08" | "25" | "53" | "57" | "58" | "XX", _) => error.context("nothing was merged"),
        _ => {
            let named = tables.iter().find(|it| Some(&it.table.name) == table.as_ref());
            let written = tables.iter().find(|it| !it.writes.is_empty());
            let own = place.map(|it| &tables[it.0]).or(named).or(written);
            let change = match (place, named) {
                (Some((table, write)), _) => Some(tables[table].writes[write].change),
                (None, Some(TableRows { writes, .. })) if writes.len() == 1 => {
                    Some(writes[0].change)
                }
                _ => None,
            };
            let detail = detail.as_ref().map(|it| format!(" ({})", it.trim_end_matches('.')));
            Error::invalid(format!(
                "PostgreSQL refuses it: {message}{}",
                detail.unwrap_or_default()
            ))
            .with_detail(Refusal {
                sql_state: code.clone(),
                table: own.map(|it| it.table.name.clone()).unwrap_or_default(),
                change,
                column: column.clone(),
            })
        }
    }
}

pub(super) fn changed_there(what: &str) -> Error {
    Error::invalid(format!(
        "the schema in PostgreSQL has changed ({what}), so nothing was merged; run the sync job with \
         rebuild, and do the work again on a new fork"
    ))
}
