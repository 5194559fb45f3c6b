//! The relations of `pg_catalog` that do not depend on a branch's tables.

use super::{Definition, Source, row};
use crate::lexer::RESERVED;
use crate::settings;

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
    Definition {
        name: "pg_user",
        columns:
            "usename name = pg_catalog_current_user(); usesysid oid = 10; usecreatedb bool = 1;
            usesuper bool = 0; userepl bool = 0; usebypassrls bool = 0; passwd text = '********';
            valuntil timestamptz = NULL; useconfig text[] = NULL",
        rows: Source::From("(SELECT 1)"),
    },
    Definition {
        name: "pg_get_keywords",
        columns: "word text; catcode char = 'R'; barelabel bool = 0; catdesc text = 'reserved'",
        rows: Source::Rows(|_| RESERVED.split(' ').map(|word| row![word]).collect()),
    },
    empty("pg_auth_members", "roleid oid; member oid; grantor oid; admin_option bool"),
    empty("pg_extension", "oid oid; extname name; extnamespace oid; extversion text"),
    empty("pg_inherits", "inhrelid oid; inhparent oid; inhseqno int4; inhdetachpending bool"),
    empty("pg_matviews", "schemaname name; matviewname name; matviewowner name; definition text"),
    empty("pg_partitioned_table", "partrelid oid; partstrat char; partnatts int2"),
    empty(
        "pg_policy",
        "oid oid; polname name; polrelid oid; polcmd char; polpermissive bool; polroles oid[];
            polqual text; polwithcheck text",
    ),
    empty(
        "pg_policies",
        "schemaname name; tablename name; policyname name; permissive text; roles name[]; cmd text;
            qual text; with_check text",
    ),
    empty("pg_shdescription", "objoid oid; classoid oid; description text"),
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
