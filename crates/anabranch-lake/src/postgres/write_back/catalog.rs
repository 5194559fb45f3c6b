//! What PostgreSQL's catalog says of a table's keys, which decide the locks and the order of writes.

use anabranch::Result;
use anabranch_backends::PostgresSource;

pub(super) struct Facts {
    /// Changes with any of the rest.
    pub signature: String,
    pub columns: Vec<ColumnFacts>,
    pub unique_keys: Vec<UniqueKey>,
    /// Its own, and those of other tables that refer to it.
    pub foreign_keys: Vec<ForeignKey>,
}

pub(super) struct ColumnFacts {
    pub name: String,
    pub declared: String,
    pub is_required: bool,
    pub has_default: bool,
    /// `typcategory`, or `u` for a UUID.
    pub category: String,
}

/// One that is checked at each row.
pub(super) struct UniqueKey {
    /// All that decide whether two rows clash.
    pub columns: Vec<String>,
    /// If it is partial or has expressions: SQL that gives a row's entry, or NULL if it has none.
    pub entry: Option<String>,
    pub is_exclusion: bool,
}

pub(super) struct ForeignKey {
    pub child: u32,
    pub columns: Vec<String>,
    pub parent: u32,
    pub parent_columns: Vec<String>,
    /// As SQL.
    pub child_name: String,
    pub parent_name: String,
    /// Whether deleting a parent changes its children.
    pub spreads_deletes: bool,
    pub may_lock_parent: bool,
    pub spreads_updates: bool,
}

const COLUMNS: &str = "
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod), a.attnotnull OR t.typnotnull,
        a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL,
        CASE t.typname WHEN 'uuid' THEN 'u' ELSE t.typcategory::text END
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped";

const UNIQUE_KEYS: &str = "
    SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = $1 AND attnum > 0
            AND (attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                OR (NOT is_plain AND attnum IN (SELECT refobjsubid FROM pg_depend
                    WHERE classid = 'pg_class'::regclass AND objid = i.indexrelid AND refobjid = $1)))),
        CASE WHEN NOT is_plain THEN format('CASE WHEN %s AND ROW(%2$s) IS NOT NULL THEN ROW(%2$s)::text END',
            coalesce('(' || pg_get_expr(i.indpred, $1) || ')', 'true'),
            (SELECT string_agg(pg_get_indexdef(i.indexrelid, n, false), ', ') FROM generate_series(1, i.indnkeyatts) n)) END,
        i.indisexclusion
    FROM pg_index i, LATERAL (SELECT i.indexprs IS NULL AND i.indpred IS NULL) p (is_plain)
    WHERE i.indrelid = $1 AND (i.indisunique OR i.indisexclusion) AND i.indimmediate";

const FOREIGN_KEYS: &str = "
    SELECT c.conrelid, ARRAY(SELECT attname::text FROM unnest(c.conkey) WITH ORDINALITY k (n, place)
            JOIN pg_attribute ON (attrelid, attnum) = (c.conrelid, n) ORDER BY place),
        c.confrelid, ARRAY(SELECT attname::text FROM unnest(c.confkey) WITH ORDINALITY k (n, place)
            JOIN pg_attribute ON (attrelid, attnum) = (c.confrelid, n) ORDER BY place),
        c.conrelid::regclass::text, c.confrelid::regclass::text, c.confdeltype IN ('c', 'n', 'd'),
        has_table_privilege(c.confrelid, 'SELECT') AND has_any_column_privilege(c.confrelid, 'UPDATE'),
        c.confupdtype IN ('c', 'n', 'd')
    FROM pg_constraint c WHERE c.contype = 'f' AND $1 IN (c.conrelid, c.confrelid) AND c.conparentid = 0";

/// An expression. A foreign key has triggers on both of its tables.
pub(super) fn signature_of(oid: u32) -> String {
    let of = |catalog, column| format!("ARRAY(SELECT xmin FROM {catalog} WHERE {column} = {oid})");
    let parts =
        [of("pg_attribute", "attrelid"), of("pg_index", "indrelid"), of("pg_trigger", "tgrelid")];
    format!("({})::text", parts.join(" || "))
}

impl Facts {
    pub fn read(source: &mut PostgresSource, oid: u32) -> Result<Self> {
        // First, so that a change in between is noticed later.
        let signature = source.texts(&format!("SELECT {}", signature_of(oid)))?.concat().pop();
        let mut rows = |sql| source.query(sql, Some(oid));
        let columns = rows(COLUMNS)?.into_iter().map(|row| ColumnFacts {
            name: row.get(0),
            declared: row.get(1),
            is_required: row.get(2),
            has_default: row.get(3),
            category: row.get(4),
        });
        let unique_keys = rows(UNIQUE_KEYS)?.into_iter().map(|row| UniqueKey {
            columns: row.get(0),
            entry: row.get(1),
            is_exclusion: row.get(2),
        });
        let foreign_keys = rows(FOREIGN_KEYS)?.into_iter().map(|row| ForeignKey {
            child: row.get(0),
            columns: row.get(1),
            parent: row.get(2),
            parent_columns: row.get(3),
            child_name: row.get(4),
            parent_name: row.get(5),
            spreads_deletes: row.get(6),
            may_lock_parent: row.get(7),
            spreads_updates: row.get(8),
        });
        Ok(Self {
            signature: signature.flatten().unwrap_or_default(),
            columns: columns.collect(),
            unique_keys: unique_keys.collect(),
            foreign_keys: foreign_keys.collect(),
        })
    }

    pub fn column(&self, name: &str) -> Option<&ColumnFacts> {
        self.columns.iter().find(|it| it.name == name)
    }
}
