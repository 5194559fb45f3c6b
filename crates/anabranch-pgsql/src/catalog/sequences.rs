//! The relations that describe sequences, and the functions that use them.

use anabranch::Value;
use anabranch::dialect::sequences::{self, Drawn, Numbers, SequenceEnded};

use super::call::Call;
use super::tables::oid;
use super::{Definition, Rows, Source, catalog_oid, row};
use crate::schema::{Identity, Schema, Sequence, Subject, largest_id, no_relation, qualified};
use crate::{Error, Result, Type};

/// What a session has done with sequences. No rollback undoes it.
#[derive(Default)]
pub(crate) struct SequenceUse {
    /// The last value of each, the latest last.
    drawn: Vec<Drawn>,
    /// What `setval` has asked for in the running statement: a name, a value, and whether that is used.
    pub moves: Vec<(String, i64, bool)>,
}

impl SequenceUse {
    pub(super) fn note(&mut self, new: Drawn) {
        self.drawn.retain(|old| (&old.name, old.is_key) != (&new.name, new.is_key));
        self.drawn.push(new);
    }
}

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "pg_sequence",
        columns: "seqrelid oid; seqtypid oid; seqstart int8; seqincrement int8; seqmax int8;
            seqmin int8; seqcache int8; seqcycle bool = 0",
        rows: Source::Rows(|schema| {
            let describe = |it: &Sequence| {
                let (own, steps) = (&it.definition, &it.definition.steps);
                row![
                    it.oid,
                    oid(own.kind()),
                    own.start,
                    steps.increment,
                    steps.max,
                    steps.min,
                    own.cache
                ]
            };
            schema.sequences().map(describe).collect()
        }),
    },
    Definition {
        name: "pg_sequences",
        columns:
            "schemaname name; sequencename name; sequenceowner name = pg_catalog_current_user();
            data_type regtype; start_value int8; min_value int8; max_value int8; increment_by int8;
            cycle bool = 0; cache_size int8;
            last_value int8 = pg_catalog_pg_sequence_last_value(column9)",
        rows: Source::Rows(|schema| {
            let describe = |it: &Sequence| {
                let (own, steps) = (&it.definition, &it.definition.steps);
                let numbers =
                    row![own.start, steps.min, steps.max, steps.increment, own.cache, it.oid];
                [row![&*it.namespace, &*it.own_name, oid(own.kind())], numbers].concat()
            };
            schema.sequences().map(describe).collect()
        }),
    },
    Definition {
        name: "pg_depend",
        columns:
            "classid oid; objid oid; objsubid int4 = 0; refclassid oid = column1; refobjid oid;
            refobjsubid int4; deptype char",
        rows: Source::Rows(|schema| {
            let describe = |sequence: &Sequence| {
                let (table, column) = sequence.definition.owner.clone()?;
                let (_, table, column) = schema.address(&Subject::Column(table, column))?;
                let how = if is_identity(schema, sequence) { "i" } else { "a" };
                Some(row![catalog_oid("pg_class"), sequence.oid, table, column, how])
            };
            schema.sequences().filter_map(describe).collect()
        }),
    },
];

fn is_identity(schema: &Schema, sequence: &Sequence) -> bool {
    let column = sequence.definition.owner.as_ref().and_then(|(table, name)| {
        schema.get(table).and_then(|table| table.columns.get(table.position(name)?))
    });
    column.and_then(|it| it.identity).is_some_and(|identity| identity != Identity::Serial)
}

/// For `information_schema`, which leaves out those of identity columns.
pub(super) fn standard_rows(schema: &Schema) -> Rows {
    let describe = |it: &Sequence| {
        let (own, steps) = (&it.definition, &it.definition.steps);
        let bits = 8 * i64::from(own.kind().size());
        let numbers =
            [own.start, steps.min, steps.max, steps.increment].map(|it| it.to_string().into());
        [row![&*it.namespace, &*it.own_name, own.kind().to_string(), bits], numbers.into()].concat()
    };
    schema.sequences().filter(|it| !is_identity(schema, it)).map(describe).collect()
}

/// A sequence that is read as a table.
pub(crate) fn state(sequence: &Sequence) -> super::Relation {
    let (oid, position) = (sequence.oid, sequence.definition.steps.position);
    let sql = format!(
        "SELECT ifnull(own, {position}) AS last_value, 0 AS log_cnt, own NOTNULL AS is_called \
         FROM (SELECT pg_catalog_pg_sequence_last_value({oid}) AS own)"
    );
    let columns =
        vec![("last_value", Type::Int8), ("log_cnt", Type::Int8), ("is_called", Type::Bool)];
    super::Relation { columns, sql }
}

impl<'a> Call<'a> {
    fn sequence(&self) -> Result<&'a Sequence> {
        let found = self.schema.sequences().find(|it| Some(it.oid) == self.number(0));
        let name =
            || self.object().map_or_else(|| self.text(0), |it| it.1.own_part(&it.0.name).into());
        found.ok_or_else(|| Error::new("42809", format!("\"{}\" is not a sequence", name())))
    }

    /// A sequence is set once the statement has run, so that statement cannot go on with it.
    fn settled_sequence(&self, function: &str) -> Result<&'a Sequence> {
        let sequence = self.sequence()?;
        if self.settings.sequences().moves.iter().any(|it| it.0 == sequence.name) {
            let name = &sequence.own_name;
            return Err(Error::unsupported(format!(
                "{function} after setval of \"{name}\" in one statement"
            )));
        }
        Ok(sequence)
    }

    fn require_writable(&self, function: &str) -> Result<()> {
        if self.settings.is_read_only() {
            let message = format!("cannot execute {function}() in a read-only transaction");
            return Err(Error::new("25006", message));
        }
        Ok(())
    }

    /// With what the running statement has drawn so far.
    fn used(&self) -> std::sync::MutexGuard<'_, SequenceUse> {
        let mut used = self.settings.sequences();
        sequences::watch_draws(true).into_iter().for_each(|drawn| used.note(drawn));
        used
    }
}

fn drawn(sequence: &Sequence, value: i64) -> Drawn {
    let (Numbers::OfSequence(name) | Numbers::OfKey(name)) = sequence.numbers();
    Drawn { name: name.to_ascii_lowercase(), is_key: sequence.is_key, value }
}

pub(super) fn next_value(call: &mut Call<'_>) -> Result<Value> {
    let sequence = call.settled_sequence("nextval")?;
    call.require_writable("nextval")?;
    Ok(sequences::next_value(sequence.numbers(), largest_id(sequence.definition.kind()))?.into())
}

pub(super) fn last_value(call: &mut Call<'_>) -> Result<Value> {
    let sequence = call.settled_sequence("reading a sequence")?;
    if sequence.namespace == crate::schema::TEMPORARY {
        return Ok(Value::Null);
    }
    Ok(sequences::last_value(sequence.numbers())?.into())
}

pub(super) fn current_value(call: &mut Call<'_>) -> Result<Value> {
    let sequence = call.sequence()?;
    let (wanted, used) = (drawn(sequence, 0), call.used());
    let found = used.drawn.iter().find(|it| (&it.name, it.is_key) == (&wanted.name, wanted.is_key));
    found.map(|it| it.value.into()).ok_or_else(|| {
        let name = &sequence.own_name;
        Error::new(
            "55000",
            format!("currval of sequence \"{name}\" is not yet defined in this session"),
        )
    })
}

pub(super) fn latest_value(call: &mut Call<'_>) -> Result<Value> {
    let latest = call.used().drawn.last().map(|it| it.value.into());
    latest.ok_or_else(|| Error::new("55000", "lastval is not yet defined in this session"))
}

pub(super) fn set_value(call: &mut Call<'_>) -> Result<Value> {
    if call.arguments.len() < 2 {
        return Err(Error::new("42883", "setval takes a sequence and a value"));
    }
    let Some(value) = call.number(1).filter(|_| !call.arguments.contains(&Value::Null)) else {
        return Ok(Value::Null);
    };
    let (sequence, is_called) = (call.sequence()?, call.number(2) != Some(0));
    call.require_writable("setval")?;
    let (name, min, max) =
        (&sequence.own_name, sequence.definition.steps.min, sequence.definition.steps.max);
    if !(min..=max).contains(&value) {
        let message = format!(
            "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
        );
        return Err(Error::new("22003", message));
    }
    let mut used = call.used();
    used.moves.retain(|other| other.0 != sequence.name);
    used.moves.push((sequence.name.clone(), value, is_called));
    if is_called {
        // It changes `currval`, but does not make this the sequence that `lastval` is about.
        let new = drawn(sequence, value);
        match used.drawn.iter_mut().find(|it| (&it.name, it.is_key) == (&new.name, new.is_key)) {
            Some(old) => *old = new,
            None => used.drawn.insert(0, new),
        }
    }
    Ok(value.into())
}

pub(super) fn serial_sequence(call: &mut Call<'_>) -> Result<Value> {
    let path = crate::schema::path_in(&call.text(0))?;
    let object = call.schema.find_relation(&path);
    let Some(table) = object.map(|object| call.schema.table_of(object)) else {
        return call
            .schema
            .find_name(&path)
            .map(|_| Value::Null)
            .ok_or_else(|| no_relation(&path.join(".")));
    };
    let column = &table.columns[table.require(&call.text(1))?];
    Ok(call
        .schema
        .sequence_of(table, column)
        .map(|it| qualified(&it.namespace, &it.own_name))
        .into())
}

/// Whether the engine's error is that of a sequence with no value left.
pub(crate) fn has_ended(error: &anabranch::Error) -> bool {
    error.detail::<SequenceEnded>().is_some()
}
