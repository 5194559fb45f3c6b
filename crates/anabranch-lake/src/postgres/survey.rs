//! Which tables a job is to follow now, whether it can, and whether their definitions have changed.

use anabranch::{Direction, Error, ErrorKind, Result, SyncJob};
use anabranch_backends::{PostgresRow, PostgresSource};
use serde::{Deserialize, Serialize};

use crate::import::postgres::catalog::{self, Relation};

/// Tables of this name are ours.
const OWN_PREFIX: &str = "anabranch_";

/// It reads only catalogs, so it takes no lock on a table, and sees what the snapshot sees.
const SURVEY: &str = "
    WITH RECURSIVE part (root, oid) AS (
        SELECT c.oid, inhrelid FROM pg_class c JOIN pg_inherits ON inhparent = c.oid
        WHERE c.oid = ANY ($1::oid[]) AND c.relkind = 'p'
        UNION ALL SELECT root, inhrelid FROM part JOIN pg_inherits ON inhparent = part.oid)
    SELECT
        concat_ws('|', c.relnamespace, c.relreplident, a.types, p.files,
            (SELECT concat(u.xmin, ':', r.oid) FROM pg_publication u
                LEFT JOIN pg_publication_rel r ON (r.prpubid, r.prrelid) = (u.oid, c.oid) WHERE u.pubname = $2)),
        concat_ws('|', a.required, c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
            ARRAY(SELECT oid FROM pg_attrdef WHERE adrelid = c.oid ORDER BY 1),
            ARRAY(SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND convalidated ORDER BY 1),
            ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid AND indisvalid ORDER BY 1)),
        c.relfilenode, coalesce(a.versions, ''),
        ARRAY(SELECT attname::text FROM unnest(k.indkey::int2[]) WITH ORDINALITY u (number, place)
            JOIN pg_attribute ON (attrelid, attnum) = (c.oid, number) WHERE place <= k.indnkeyatts ORDER BY place),
        CASE
            WHEN c.relkind NOT IN ('r', 'p') THEN 'view'
            WHEN c.relpersistence <> 'p' OR p.has_unlogged THEN 'unlogged'
            WHEN c.relkind = 'p' AND (k.indisprimary IS NOT TRUE OR c.relreplident NOT IN ('d', 'f') OR p.has_other_identity)
                THEN 'partitions'
            WHEN c.relreplident = 'n' OR (c.relreplident = 'd' AND k.indisprimary IS NOT TRUE) OR (c.relreplident = 'i'
                AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident AND indisvalid)) THEN 'identity'
            WHEN a.generated && k.indkey::int2[] OR (c.relreplident = 'f' AND a.generated IS NOT NULL
                AND current_setting('server_version_num')::int >= 180000) THEN 'generated'
            WHEN EXISTS (SELECT FROM part WHERE part.oid = c.oid) THEN 'partition'
        END,
        c.oid
    FROM pg_class c
        CROSS JOIN LATERAL (
            SELECT string_agg(concat_ws(':', attnum, attname, atttypid, atttypmod, attgenerated,
                    (SELECT array_agg(enumlabel ORDER BY enumsortorder) FROM pg_type t
                        JOIN pg_enum ON enumtypid IN (t.oid, t.typelem, t.typbasetype) WHERE t.oid = atttypid)),
                    ',' ORDER BY attnum) AS types,
                string_agg(concat(attnotnull, attidentity), ',' ORDER BY attnum) AS required,
                string_agg(xmin::text, ',' ORDER BY attnum) AS versions,
                array_agg(attnum) FILTER (WHERE attgenerated <> '') AS generated
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
        CROSS JOIN LATERAL (
            SELECT string_agg(l.relfilenode::text, ',' ORDER BY l.oid) AS files,
                bool_or(l.relkind <> 'r' OR l.relpersistence <> 'p') AS has_unlogged,
                bool_or(l.relreplident NOT IN ('d', 'f')) AS has_other_identity
            FROM part JOIN pg_class l ON l.oid = part.oid WHERE part.root = c.oid AND l.relkind <> 'p') p
        LEFT JOIN LATERAL (
            SELECT * FROM pg_index WHERE indrelid = c.oid AND indimmediate AND (indisprimary OR indisreplident)
            ORDER BY NOT indisprimary LIMIT 1) k ON true
    WHERE c.oid = ANY ($1::oid[])";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    /// What can change rows without a word in the log: columns, labels of enums, partitions, and
    /// the publication.
    content: String,
    /// Defaults, constraints and indexes.
    rules: String,
    /// `ALTER COLUMN ... USING` changes both of these, even if it keeps the type.
    file: u32,
    column_versions: String,
}

impl Fingerprint {
    /// Whether the log has every change of the rows between the two.
    pub fn is_logged_since(&self, old: &Self) -> bool {
        self.content == old.content
            && (self.file == old.file || self.column_versions == old.column_versions)
    }

    pub fn is_as(&self, old: &Self) -> bool {
        self.is_logged_since(old) && self.rules == old.rules
    }
}

pub(super) struct Surveyed {
    pub relation: Relation,
    pub fingerprint: Fingerprint,
    /// The primary key, or else the index that is its replica identity.
    pub key: Vec<String>,
    /// Why the log cannot keep it up to date.
    obstacle: Option<String>,
}

pub(super) fn relations(tables: &[Surveyed]) -> Vec<Relation> {
    tables.iter().map(|it| it.relation.clone()).collect()
}

pub(super) fn named_tables(job: &SyncJob) -> Option<&[String]> {
    let Direction::FromPostgres { tables, .. } = &job.direction else { return None };
    tables.as_deref()
}

pub(super) fn survey(
    source: &mut PostgresSource,
    job: &SyncJob,
    publication: &str,
    notes: &mut Vec<String>,
) -> Result<Vec<Surveyed>> {
    let named = named_tables(job);
    let chosen = catalog::choose(source, named.unwrap_or_default(), notes);
    let mut chosen = chosen.map_err(|error| match error.kind() {
        ErrorKind::NotFound if named.is_some() => Error::not_found(format!(
            "{}; define the job with the tables that it has",
            error.message()
        )),
        _ => error,
    })?;
    chosen.retain(|it| named.is_some() || !it.name.starts_with(OWN_PREFIX));
    chosen.sort_by_key(|it| it.name.to_ascii_lowercase());
    chosen.dedup_by_key(|it| it.oid);
    if let Some([a, b]) = chosen.array_windows().find(|[a, b]| a.name.eq_ignore_ascii_case(&b.name))
    {
        return Err(Error::invalid(format!(
            "{} and {} would have the same name here; follow them into different branches",
            a.qualified_name(),
            b.qualified_name()
        )));
    }
    if let Some(parent) = chosen.iter().find(|it| it.has_heirs && named.is_none()) {
        return Err(Error::invalid(format!(
            "other tables inherit from {}, and here a query of it would lack their rows; name the \
             job's tables, with it if its own rows are enough",
            parent.qualified_name()
        )));
    }
    let oids: Vec<_> = chosen.iter().map(|it| it.oid.to_string()).collect();
    let oids = format!("{{{}}}", oids.join(","));
    let rows = source.query_with(SURVEY, &[Some(&oids), Some(publication)])?;
    let surveyed = |relation: Relation| {
        let row: &PostgresRow = rows.iter().find(|row| row.get::<_, u32>(6) == relation.oid)?;
        let (content, rules, file, column_versions) =
            (row.get(0), row.get(1), row.get(2), row.get(3));
        let fingerprint = Fingerprint { content, rules, file, column_versions };
        Some(Surveyed { relation, fingerprint, key: row.get(4), obstacle: row.get(5) })
    };
    Ok(chosen.into_iter().filter_map(surveyed).collect())
}

impl Surveyed {
    /// Why it cannot be followed through the log, and what to do.
    pub fn refusal(&self) -> Option<Error> {
        let name = self.relation.qualified_name();
        let cause = match self.obstacle.as_deref()? {
            "view" => "is a view or a foreign table, which has no log".to_owned(),
            "unlogged" => "is unlogged, or has a partition that is unlogged or foreign".to_owned(),
            "partitions" => "is partitioned, so it needs a primary key, and that as the replica \
                             identity of each partition"
                .to_owned(),
            "identity" => format!(
                "has no key or replica identity, and PostgreSQL would refuse to update it once it is \
                 published; give it a primary key, or run ALTER TABLE {name} REPLICA IDENTITY FULL"
            ),
            "generated" => "has a generated column in its key or replica identity".to_owned(),
            _ => "is a partition of another of the job's tables".to_owned(),
        };
        let advice = "To do without, name the other tables, or sync with the mode snapshot";
        Some(Error::new(ErrorKind::Constraint, format!("table {name} {cause}. {advice}")))
    }
}
