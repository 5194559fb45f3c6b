//! What PostgreSQL's catalog says of the tables to copy.

use anabranch::{Error, Result, quote_identifier};
use anabranch_backends::{PostgresRow, PostgresSource};

pub(super) struct Table {
    pub name: String,
    /// With its schema, as SQL.
    pub source: String,
    pub estimated_rows: u64,
    pub columns: Vec<Column>,
    /// Each with its name. The primary key comes first.
    pub constraints: Vec<(String, String)>,
    /// Each with its name, and what follows the table's name in its definition.
    pub indexes: Vec<(String, bool, String)>,
    pub triggers: Vec<String>,
}

pub(super) struct Column {
    pub name: String,
    /// As it was declared, and with a domain replaced by its base.
    pub declared: String,
    pub base: String,
    pub base_oid: u32,
    pub is_required: bool,
    /// Its default, or what generates it.
    pub expression: Option<String>,
    pub is_generated: bool,
    /// The last id of its sequence, if it has one. It is 0 where that cannot be read.
    pub sequence: Option<i64>,
    pub collation: Option<String>,
    /// Its type, or that of its elements.
    pub enumeration: Option<Enumeration>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Enumeration {
    pub name: String,
    /// As PostgreSQL writes it, with its schema if it needs that.
    pub source: String,
    pub labels: Vec<String>,
}

/// The parent of partitions stands for them. A parent by inheritance has only its own rows.
const TABLES: &str = "
    SELECT c.oid, c.relname::text, n.nspname::text, n.nspname = current_schema() AND NOT c.relispartition,
        CASE c.relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || format('%I.%I', n.nspname, c.relname),
        greatest(c.reltuples, 0)::int8, c.relkind IN ('r', 'p')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY c.oid";

const COLUMNS: &str = "
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod),
        CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod) ELSE format_type(a.atttypid, a.atttypmod) END,
        CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE a.atttypid END,
        a.attnotnull OR t.typnotnull, pg_get_expr(d.adbin, d.adrelid), a.attgenerated <> '',
        CASE WHEN s.name IS NULL THEN NULL
            WHEN has_sequence_privilege(s.name, 'SELECT, USAGE') THEN coalesce(pg_sequence_last_value(s.name::regclass), 0)
            ELSE 0 END,
        (SELECT collname::text FROM pg_collation WHERE oid = a.attcollation AND oid <> t.typcollation),
        e.typname::text, format_type(e.oid, NULL),
        ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = e.oid ORDER BY enumsortorder)
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN pg_type e ON e.typtype = 'e' AND e.oid IN (t.oid, t.typelem, t.typbasetype)
        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
        LATERAL (SELECT pg_get_serial_sequence(a.attrelid::regclass::text, a.attname)) s (name)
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

/// Without `wanted`, the tables of the current schema. A view that is wanted becomes a table.
pub(super) fn read(
    source: &mut PostgresSource,
    wanted: &[String],
    notes: &mut Vec<String>,
) -> Result<Vec<Table>> {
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
        (chosen, views) = all.iter().filter(is_current).partition(|row| row.get(6));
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
    let mut table = |row: &PostgresRow| {
        let mut rows = |sql| source.query(sql, Some(row.get(0)));
        let column = |row: PostgresRow| Column {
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
            name: name(row),
            source: row.get(4),
            estimated_rows: row.get::<_, i64>(5) as u64,
            columns: rows(COLUMNS)?.into_iter().map(column).collect(),
            constraints: rows(CONSTRAINTS)?.iter().map(|it| (it.get(0), it.get(1))).collect(),
            indexes: rows(INDEXES)?.iter().map(|it| (it.get(0), it.get(1), it.get(2))).collect(),
            triggers: rows(TRIGGERS)?.iter().map(|it| it.get(0)).collect(),
        })
    };
    let mut tables = chosen.into_iter().map(&mut table).collect::<Result<Vec<_>>>()?;
    for table in &mut tables {
        // Unlike a key's ids, a sequence does not go on above the rows by itself.
        let numbered = table.columns.iter_mut().filter(|it| it.sequence.is_some());
        for column in numbered.filter(|it| ["smallint", "integer", "bigint"].contains(&&*it.base)) {
            let select = format!(
                "SELECT max({})::int8 FROM {}",
                quote_identifier(&column.name),
                table.source
            );
            column.sequence = column.sequence.max(source.query(&select, None)?[0].get(0));
        }
    }
    Ok(tables)
}
