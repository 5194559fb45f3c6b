//! What PostgreSQL's catalog says of the tables to copy.

use anabranch::{Error, Result, quote_identifier};
use anabranch_backends::{PostgresRow, PostgresSource};

#[derive(Clone)]
pub(crate) struct Relation {
    pub oid: u32,
    pub name: String,
    /// With its schema, as SQL. It has `ONLY` before it, if it could have heirs.
    pub source: String,
    pub estimated_rows: u64,
    /// As in `pg_class`.
    pub kind: u8,
    /// Whether tables inherit from it, whose rows a query of it includes there and not here.
    pub has_heirs: bool,
}

pub(crate) struct Table {
    pub oid: u32,
    pub name: String,
    /// As in [`Relation`].
    pub source: String,
    pub estimated_rows: u64,
    pub columns: Vec<Column>,
    /// Each with its name. The primary key comes first.
    pub constraints: Vec<(String, String)>,
    /// Each with its name, and what follows the table's name in its definition.
    pub indexes: Vec<(String, bool, String)>,
    pub triggers: Vec<String>,
}

pub(crate) struct Column {
    pub name: String,
    /// As it was declared, and with a domain replaced by its base.
    pub declared: String,
    pub base: String,
    pub base_oid: u32,
    pub is_required: bool,
    /// Its default, or what generates it.
    pub expression: Option<String>,
    pub is_generated: bool,
    /// The last id of its sequence, if it has one, and that sequence's name as SQL.
    pub sequence: Option<i64>,
    pub sequence_name: Option<String>,
    pub is_always_identity: bool,
    /// Its number in the table, and its type's id and modifier.
    pub identity: (i16, u32, i32),
    pub collation: Option<String>,
    /// Its type, or that of its elements.
    pub enumeration: Option<Enumeration>,
}

impl Column {
    /// What its default has before and after a call of `nextval`.
    pub fn around_next_value(&self) -> Option<(&str, &str)> {
        let (before, rest) = self.expression.as_ref()?.split_once("nextval('")?;
        Some((before, rest.split_once("'::regclass)")?.1))
    }

    /// Whether its values are those of a sequence, rather than computed from them.
    pub fn is_serial(&self) -> bool {
        self.sequence.is_some()
            && ["smallint", "integer", "bigint"].contains(&&*self.base)
            && self.around_next_value().is_none_or(|around| around == ("", ""))
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Enumeration {
    pub name: String,
    /// As PostgreSQL writes it, with its schema if it needs that.
    pub source: String,
    pub labels: Vec<String>,
}

/// The parent of partitions stands for them. A parent by inheritance has only its own rows.
const TABLES: &str = "
    SELECT c.oid, c.relname::text, n.nspname::text, n.nspname = current_schema() AND NOT c.relispartition,
        CASE c.relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || format('%I.%I', n.nspname, c.relname),
        greatest(c.reltuples, 0)::int8, c.relkind,
        c.relkind = 'r' AND c.relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY c.oid";

const COLUMNS: &str = "
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod),
        CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod) ELSE format_type(a.atttypid, a.atttypmod) END,
        CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE a.atttypid END,
        a.attnotnull OR t.typnotnull, pg_get_expr(d.adbin, d.adrelid), a.attgenerated <> '',
        coalesce(CASE WHEN has_sequence_privilege(s.seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(s.seqrelid) END,
            CASE WHEN s.seqstart > 0 THEN s.seqstart - 1 WHEN s.seqstart <= 0 THEN 0 END),
        (SELECT collname::text FROM pg_collation WHERE oid = a.attcollation AND oid <> t.typcollation),
        e.typname::text, format_type(e.oid, NULL),
        ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = e.oid ORDER BY enumsortorder),
        (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = s.seqrelid),
        has_sequence_privilege(s.seqrelid, 'SELECT'), a.attidentity = 'a', a.attnum, a.atttypid, a.atttypmod
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN pg_type e ON e.typtype = 'e' AND e.oid IN (t.oid, t.typelem, t.typbasetype)
        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
        LEFT JOIN pg_sequence s ON s.seqrelid = coalesce(
            (SELECT min(refobjid) FROM pg_depend JOIN pg_sequence ON seqrelid = refobjid
                WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass),
            CASE WHEN d.oid IS NULL THEN pg_get_serial_sequence(a.attrelid::regclass::text, a.attname)::regclass::oid END)
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

const CONSTRAINTS: &str = "
    SELECT conname::text, pg_get_constraintdef(oid) FROM pg_constraint
    WHERE conrelid = $1 AND contype IN ('p', 'u', 'c', 'f', 'x') AND conparentid = 0
    ORDER BY contype <> 'p', oid";

const INDEXES: &str = "
    SELECT c.relname::text, i.indisunique, substring(pg_get_indexdef(i.indexrelid) from ' USING .*')
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indrelid = $1 AND i.indisvalid AND NOT EXISTS
        (SELECT FROM pg_constraint WHERE conindid = i.indexrelid AND conrelid = $1 AND contype <> 'f')
    ORDER BY c.oid";

const TRIGGERS: &str =
    "SELECT tgname::text FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal";

/// Whether a table that the transaction has locked has got other storage since its snapshot.
const IS_REWRITTEN: &str = "
    SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'm') AND c.relfilenode <> 0
        AND c.relfilenode <> pg_relation_filenode(c.oid)";

impl Relation {
    /// With its schema, as SQL.
    pub fn qualified_name(&self) -> &str {
        self.source.trim_start_matches("ONLY ")
    }

    pub fn is_table(&self) -> bool {
        matches!(self.kind, b'r' | b'p')
    }
}

/// Locks the relations against `TRUNCATE` and `ALTER TABLE`, after which an older snapshot would
/// see them empty. False if one of those has come between the transaction's snapshot and the lock.
pub(crate) fn hold(source: &mut PostgresSource, relations: &[Relation]) -> Result<bool> {
    let reads = relations.iter().map(|it| format!("SELECT FROM {} LIMIT 0;", it.source));
    source.run_script(&reads.collect::<String>())?;
    Ok(source.query(IS_REWRITTEN, None)?.is_empty())
}

/// Without `wanted`, the tables of the current schema. A view that is wanted becomes a table.
pub(crate) fn choose(
    source: &mut PostgresSource,
    wanted: &[String],
    notes: &mut Vec<String>,
) -> Result<Vec<Relation>> {
    let all = source.query(TABLES, None)?;
    let (name, schema) =
        (|row: &PostgresRow| row.get::<_, String>(1), |row: &PostgresRow| row.get::<_, String>(2));
    let is_current = |row: &&PostgresRow| row.get::<_, Option<bool>>(3) == Some(true);
    let find = |text: &String| {
        let is_it = |row: &&PostgresRow| {
            (is_current(row) && name(row) == *text)
                || format!("{}.{}", schema(row), name(row)) == *text
        };
        all.iter()
            .find(is_it)
            .ok_or_else(|| Error::not_found(format!("PostgreSQL has no table {text:?}")))
    };
    let mut chosen = wanted.iter().map(find).collect::<Result<Vec<_>>>()?;
    if wanted.is_empty() {
        let views: Vec<_>;
        (chosen, views) = all
            .iter()
            .filter(is_current)
            .partition(|row| b"rp".contains(&(row.get::<_, i8>(6) as u8)));
        notes.extend(
            views.iter().map(|row| {
                format!("{:?} is a view or a foreign table, and is not copied", name(row))
            }),
        );
    }
    if chosen.is_empty() {
        return Err(Error::not_found(
            "PostgreSQL's current schema has no tables; name some as schema.table",
        ));
    }
    let relation = |row: &PostgresRow| Relation {
        oid: row.get(0),
        name: name(row),
        source: row.get(4),
        estimated_rows: row.get::<_, i64>(5) as u64,
        kind: row.get::<_, i8>(6) as u8,
        has_heirs: row.get(7),
    };
    notes.extend(chosen.iter().filter(|row| row.get(7)).map(|row| {
        format!(
            "{:?} has only its own rows, without those of the tables that inherit from it",
            name(row)
        )
    }));
    Ok(chosen.into_iter().map(relation).collect())
}

pub(crate) fn describe(source: &mut PostgresSource, relations: &[Relation]) -> Result<Vec<Table>> {
    let mut readable = Vec::new();
    let mut table = |relation: &Relation| {
        let mut rows = |sql| source.query(sql, Some(relation.oid));
        let columns = rows(COLUMNS)?;
        let is_readable = |row: &&PostgresRow| row.get::<_, Option<bool>>(13) == Some(true);
        readable
            .extend(columns.iter().filter(is_readable).map(|it| it.get::<_, Option<String>>(12)));
        let column = |row: PostgresRow| Column {
            sequence_name: row.get(12),
            is_always_identity: row.get(14),
            identity: (row.get(15), row.get(16), row.get(17)),
            name: row.get(0),
            declared: row.get(1),
            base: row.get(2),
            base_oid: row.get(3),
            is_required: row.get(4),
            expression: row.get(5),
            is_generated: row.get(6),
            sequence: row.get(7),
            collation: row.get(8),
            enumeration: (row.get::<_, Option<String>>(9)).map(|name| Enumeration {
                name,
                source: row.get(10),
                labels: row.get(11),
            }),
        };
        Ok(Table {
            oid: relation.oid,
            name: relation.name.clone(),
            source: relation.source.clone(),
            estimated_rows: relation.estimated_rows,
            columns: columns.into_iter().map(column).collect(),
            constraints: rows(CONSTRAINTS)?.iter().map(|it| (it.get(0), it.get(1))).collect(),
            indexes: rows(INDEXES)?.iter().map(|it| (it.get(0), it.get(1), it.get(2))).collect(),
            triggers: rows(TRIGGERS)?.iter().map(|it| it.get(0)).collect(),
        })
    };
    let mut tables = relations.iter().map(&mut table).collect::<Result<Vec<_>>>()?;
    for table in &mut tables {
        // Unlike a key's ids, a sequence does not go on above the rows by itself.
        for column in table.columns.iter_mut().filter(|it| it.sequence.is_some()) {
            if column.is_serial() {
                let select = format!(
                    "SELECT max({})::int8 FROM {}",
                    quote_identifier(&column.name),
                    table.source
                );
                column.sequence = column.sequence.max(source.query(&select, None)?[0].get(0));
            }
            // Only the sequence itself knows where it goes on after a restart.
            if let Some(name) =
                column.sequence_name.as_ref().filter(|_| readable.contains(&column.sequence_name))
            {
                let select =
                    format!("SELECT greatest(last_value, 1) - (NOT is_called)::int FROM {name}");
                column.sequence = column.sequence.max(source.query(&select, None)?[0].get(0));
            }
        }
    }
    Ok(tables)
}
