//! What statements have read of the followed tables: rows by their keys, or else whole tables.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::diff::schema::{Schema, Table};
use crate::sql::script::{Run, Step};
use crate::sql::{Constant, Params, RowFilter, Value, row_filters};

/// Beyond this, one lock on the table is quicker for both sides.
pub(super) const MAX_LOCKED_ROWS: usize = 10_000;

#[derive(Default)]
pub(super) struct TableReads {
    pub keys: Vec<Vec<Value>>,
    pub is_scanned: bool,
    pub moves_keys: bool,
    pub computed: BTreeSet<String>,
}

/// By the table's name in lower case.
pub(super) fn reads_of<'a>(
    steps: impl Iterator<Item = &'a Step>,
    schema: &Schema,
    is_followed: impl Fn(&str) -> bool,
) -> BTreeMap<String, TableReads> {
    let (mut reads, mut known) = (BTreeMap::<_, TableReads>::new(), HashMap::new());
    let mut seen = HashSet::new();
    for step in steps.filter(|step| {
        step.footprint().is_some_and(|footprint| footprint.tables().any(|it| is_followed(it)))
    }) {
        let statement =
            step.run().map(|run| &run.statement).filter(|it| seen.insert(it.sql.as_str()));
        for (name, column) in statement.iter().flat_map(|it| &it.updated) {
            if statement.is_some_and(|it| it.dialect.is_none() && it.computes(column)) {
                reads.entry(name.clone()).or_default().computed.insert(column.clone());
            }
            let is_key = |table: &Table| {
                table.key.iter().any(|(at, _)| table.names[*at].eq_ignore_ascii_case(column))
            };
            if schema.table(name).is_some_and(|it| is_key(it)) {
                reads.entry(name.clone()).or_default().moves_keys = true;
            }
        }
        let filters = step.run().filter(|run| shows_what_it_reads(run)).and_then(|run| {
            let sql = run.statement.sql.as_str();
            Some((run, known.entry(sql).or_insert_with(|| row_filters(sql)).as_ref()?))
        });
        let Some((run, filters)) = filters else {
            for name in step.summary().into_iter().flat_map(|it| it.reads.into_keys()) {
                reads.entry(name).or_default().is_scanned = true;
            }
            continue;
        };
        // Any other table in its footprint is there for a foreign key, which PostgreSQL checks.
        for filter in filters {
            let Some(table) = schema.table(&filter.table) else { continue };
            let read = reads.entry(filter.table.clone()).or_default();
            for params in &run.params {
                match keys_of(table, filter, params).filter(|_| read.keys.len() < MAX_LOCKED_ROWS) {
                    Some(keys) => read.keys.extend(keys),
                    None => read.is_scanned = true,
                }
            }
        }
    }
    reads.retain(|name, _| is_followed(name));
    reads
}

/// Views and triggers read more than the text says, and so does a constraint that had an effect.
fn shows_what_it_reads(run: &Run) -> bool {
    let statement = &run.statement;
    let meets_constraints =
        run.outcome.error.is_some() || (statement.writes() && statement.has_conflict_clause);
    !(meets_constraints
        || statement.has_nested_accesses
        || statement.is_commit()
        || statement.is_definition)
}

fn keys_of(table: &Table, filter: &RowFilter, params: &Params) -> Option<Vec<Vec<Value>>> {
    let mut keys = vec![Vec::new()];
    for (column, _) in &table.key {
        let is_it = |name: &str| name.eq_ignore_ascii_case(&table.names[*column]);
        let (_, constants) = filter.columns.iter().find(|it| is_it(&it.0))?;
        if keys.len() * constants.len() > MAX_LOCKED_ROWS {
            return None;
        }
        let values = constants.iter().map(|it| value_of(it, params)).collect::<Option<Vec<_>>>()?;
        let longer = |key: &Vec<Value>| -> Vec<Vec<Value>> {
            values.iter().map(|value| [key, std::slice::from_ref(value)].concat()).collect()
        };
        keys = keys.iter().flat_map(longer).collect();
    }
    (!table.key.is_empty()).then_some(keys)
}

fn value_of(constant: &Constant, params: &Params) -> Option<Value> {
    match (constant, params) {
        (Constant::Integer(number), _) => Some(Value::Integer(*number)),
        (Constant::Text(text), _) => Some(Value::Text(text.clone())),
        (Constant::Parameter(number, _), Params::Positional(values)) => {
            values.get(number.checked_sub(1)?).cloned()
        }
        (Constant::Parameter(_, name), Params::Named(values)) => {
            values.iter().find(|it| it.0 == *name).map(|it| it.1.clone())
        }
        (Constant::Parameter(..), Params::Typed(_)) => None,
    }
}
