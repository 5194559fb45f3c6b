//! The relations of `pg_catalog` that do not depend on a branch's tables.

use super::tables::oid;
use super::{Definition, NAMESPACES, Rows, Source, row};
use crate::types::SCALARS;
use crate::{Type, settings};

pub(super) const HEAP: i64 = 2;
pub(super) const BTREE: i64 = 403;
const DEFAULT_COLLATION: i64 = 100;

const fn empty(name: &'static str, columns: &'static str) -> Definition {
    Definition { name, columns, rows: Source::Empty }
}

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "pg_database",
        columns: "oid oid = 16384 + row_number() OVER (ORDER BY created_at, name);
            datname name = name; datdba oid = 10; encoding int4 = 6; datlocprovider char = 'c';
            datistemplate bool = 0; datallowconn bool = 1; datconnlimit int4 = -1;
            dattablespace oid = 1663; datcollate text = 'C'; datctype text = 'C';
            daticulocale text = NULL; datacl text[] = NULL",
        rows: Source::From("system.branches"),
    },
    Definition {
        name: "pg_namespace",
        columns: "oid oid; nspname name; nspowner oid = 10; nspacl text[] = NULL",
        rows: Source::Rows(|_| NAMESPACES.iter().map(|&(oid, name)| row![oid, name]).collect()),
    },
    Definition {
        name: "pg_type",
        columns: "oid oid; typname name; typnamespace oid = 11; typowner oid = 10; typlen int2;
            typtype char = 'b'; typcategory char; typisdefined bool = 1; typdelim char = ',';
            typrelid oid = 0; typelem oid; typarray oid; typnotnull bool = 0; typbasetype oid = 0;
            typtypmod int4 = -1; typndims int4 = 0; typcollation oid; typdefault text = NULL;
            typacl text[] = NULL",
        rows: Source::Rows(|_| types()),
    },
    Definition {
        name: "pg_am",
        columns: "oid oid; amname name; amtype char",
        rows: Source::Rows(|_| vec![row![HEAP, "heap", "t"], row![BTREE, "btree", "i"]]),
    },
    Definition {
        name: "pg_collation",
        columns: "oid oid; collname name; collnamespace oid = 11; collowner oid = 10",
        rows: Source::Rows(|_| vec![row![DEFAULT_COLLATION, "default"], row![950_i64, "C"]]),
    },
    Definition {
        name: "pg_tablespace",
        columns: "oid oid = 1663; spcname name = 'pg_default'; spcowner oid = 10",
        rows: Source::From("(SELECT 1)"),
    },
    Definition {
        name: "pg_roles",
        columns: "rolname name = pg_catalog_current_user(); rolsuper bool = 0; rolinherit bool = 1;
            rolcreaterole bool = 0; rolcreatedb bool = 1; rolcanlogin bool = 1;
            rolreplication bool = 0; rolconnlimit int4 = -1; rolvaliduntil timestamptz = NULL;
            rolbypassrls bool = 0; oid oid = 10",
        rows: Source::From("(SELECT 1)"),
    },
    Definition {
        name: "pg_settings",
        columns: "name text; setting text = pg_catalog_current_setting(column1)",
        rows: Source::Rows(|_| settings::names().map(|name| row![name]).collect()),
    },
    empty("pg_auth_members", "roleid oid; member oid; grantor oid; admin_option bool"),
    empty("pg_description", "objoid oid; classoid oid; objsubid int4; description text"),
    empty("pg_enum", "oid oid; enumtypid oid; enumsortorder float4; enumlabel name"),
    empty("pg_extension", "oid oid; extname name; extnamespace oid; extversion text"),
    empty("pg_inherits", "inhrelid oid; inhparent oid; inhseqno int4; inhdetachpending bool"),
    empty("pg_matviews", "schemaname name; matviewname name; matviewowner name; definition text"),
    empty("pg_opclass", "oid oid; opcmethod oid; opcname name; opcintype oid; opcdefault bool"),
    empty("pg_partitioned_table", "partrelid oid; partstrat char; partnatts int2"),
    empty(
        "pg_policy",
        "oid oid; polname name; polrelid oid; polcmd char; polpermissive bool; polroles oid[];
            polqual text; polwithcheck text",
    ),
    empty("pg_proc", "oid oid; proname name; pronamespace oid; prokind char; prorettype oid"),
    empty("pg_publication", "oid oid; pubname name; puballtables bool"),
    empty("pg_publication_namespace", "oid oid; pnpubid oid; pnnspid oid"),
    empty("pg_publication_rel", "oid oid; prpubid oid; prrelid oid; prqual text; prattrs int2[]"),
    empty("pg_range", "rngtypid oid; rngsubtype oid; rngmultitypid oid; rngcollation oid"),
    empty("pg_rewrite", "oid oid; rulename name; ev_class oid; ev_enabled char"),
    empty(
        "pg_statistic_ext",
        "oid oid; stxrelid oid; stxname name; stxnamespace oid; stxstattarget int4; stxkind text[]",
    ),
];

pub(super) fn collation(kind: Type) -> i64 {
    if kind.facts().kind.is_text() { DEFAULT_COLLATION } else { 0 }
}

/// As in `pg_type`.
pub(super) fn type_name(kind: Type) -> String {
    format!("{}{}", if kind.element().is_some() { "_" } else { "" }, kind.facts().name)
}

fn types() -> Rows {
    let describe = |kind: Type| {
        let category = match kind {
            Type::Array(_) => "A",
            Type::Bool => "B",
            Type::Interval => "T",
            _ if kind.is_number() => "N",
            _ if kind.is_text() => "S",
            _ if kind.is_moment() || kind == Type::Time => "D",
            _ => "U",
        };
        let (element, array) = kind.element().map_or((0, oid(kind.array())), |it| (oid(it), 0));
        row![
            oid(kind),
            type_name(kind),
            i64::from(kind.size()),
            category,
            element,
            array,
            collation(kind)
        ]
    };
    SCALARS.iter().flat_map(|facts| [facts.kind, facts.kind.array()]).map(describe).collect()
}
