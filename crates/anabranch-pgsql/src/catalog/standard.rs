//! `information_schema`.

use anabranch::Value;

use super::definitions::{default_text, expression};
use super::tables::{number, views};
use super::types::{type_name, type_namespace};
use super::{Definition, Rows, Source, namespaces, row, sequences};
use crate::Type;
use crate::schema::{Attribute, Constraint, Identity, Rule, Schema, Table, TableKind};

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "schemata",
        columns: "catalog_name name = pg_catalog_current_database(); schema_name name;
            schema_owner name = pg_catalog_current_user()",
        rows: Source::Rows(|schema| namespaces(schema).map(|name| row![name]).collect()),
    },
    Definition {
        name: "tables",
        columns: "table_catalog name = pg_catalog_current_database(); table_schema name;
            table_name name; table_type varchar;
            is_insertable_into varchar = iif(column3 = 'VIEW', 'NO', 'YES')",
        rows: Source::Rows(|schema| schema.tables().map(table).collect()),
    },
    Definition {
        name: "views",
        columns: "table_catalog name = pg_catalog_current_database(); table_schema name;
            table_name name; view_definition varchar; check_option varchar = 'NONE';
            is_updatable varchar = 'NO'",
        rows: Source::Rows(views),
    },
    Definition {
        name: "columns",
        columns: "table_catalog name = pg_catalog_current_database(); table_schema name;
            table_name name; column_name name; ordinal_position int4; column_default varchar;
            is_nullable varchar; data_type varchar; character_maximum_length int4;
            numeric_precision int4; numeric_scale int4; datetime_precision int4;
            collation_name name = NULL; domain_name name = NULL;
            udt_catalog name = pg_catalog_current_database(); udt_schema name;
            udt_name name; is_identity varchar = iif(column14 ISNULL, 'NO', 'YES');
            identity_generation varchar; identity_start varchar; identity_increment varchar;
            identity_maximum varchar; identity_minimum varchar; identity_cycle varchar = 'NO';
            is_generated varchar = iif(column19 ISNULL, 'NEVER', 'ALWAYS');
            generation_expression varchar",
        rows: Source::Rows(|schema| {
            schema.tables().flat_map(|table| columns(schema, table)).collect()
        }),
    },
    Definition {
        name: "sequences",
        columns: "sequence_catalog name = pg_catalog_current_database(); sequence_schema name;
            sequence_name name; data_type varchar; numeric_precision int4;
            numeric_precision_radix int4 = 2; numeric_scale int4 = 0; start_value varchar;
            minimum_value varchar; maximum_value varchar; increment varchar;
            cycle_option varchar = 'NO'",
        rows: Source::Rows(sequences::standard_rows),
    },
    Definition {
        name: "table_constraints",
        columns: "constraint_catalog name = pg_catalog_current_database(); constraint_schema name;
            constraint_name name; table_catalog name = pg_catalog_current_database();
            table_schema name = column1; table_name name; constraint_type varchar;
            is_deferrable varchar; initially_deferred varchar",
        rows: Source::Rows(|schema| {
            constraints(schema, |table, rule| {
                let (kind, is_deferrable, is_deferred) = match rule {
                    Rule::PrimaryKey(_) => ("PRIMARY KEY", false, false),
                    Rule::Unique(_) => ("UNIQUE", false, false),
                    Rule::Check(_) => ("CHECK", false, false),
                    Rule::ForeignKey(key) => ("FOREIGN KEY", key.is_deferrable, key.is_deferred),
                };
                vec![row![table.own_name(), kind, yes_or_no(is_deferrable), yes_or_no(is_deferred)]]
            })
        }),
    },
    Definition {
        name: "key_column_usage",
        columns: "constraint_catalog name = pg_catalog_current_database(); constraint_schema name;
            constraint_name name; table_catalog name = pg_catalog_current_database();
            table_schema name = column1; table_name name; column_name name; ordinal_position int4;
            position_in_unique_constraint int4",
        rows: Source::Rows(|schema| {
            constraints(schema, |table, rule| key_columns(schema, table, rule))
        }),
    },
    Definition {
        name: "constraint_column_usage",
        columns: "constraint_catalog name = pg_catalog_current_database(); constraint_schema name;
            constraint_name name; table_catalog name = pg_catalog_current_database();
            table_schema name; table_name name; column_name name",
        rows: Source::Rows(|schema| {
            constraints(schema, |table, rule| used_columns(schema, table, rule))
        }),
    },
    Definition {
        name: "referential_constraints",
        columns: "constraint_catalog name = pg_catalog_current_database(); constraint_schema name;
            constraint_name name; unique_constraint_catalog name = pg_catalog_current_database();
            unique_constraint_schema name; unique_constraint_name name;
            match_option varchar = 'NONE'; update_rule varchar; delete_rule varchar",
        rows: Source::Rows(|schema| {
            constraints(schema, |_, rule| {
                let Rule::ForeignKey(key) = rule else { return Vec::new() };
                let [update, delete] =
                    [&key.on_update, &key.on_delete].map(|it| it.as_deref().unwrap_or("NO ACTION"));
                vec![row![
                    schema.split(&key.table).0,
                    referred_key(schema, rule).map(|it| &*it.name),
                    update,
                    delete
                ]]
            })
        }),
    },
    Definition {
        name: "check_constraints",
        columns: "constraint_catalog name = pg_catalog_current_database(); constraint_schema name;
            constraint_name name; check_clause varchar",
        rows: Source::Rows(|schema| {
            constraints(schema, |_, rule| match rule {
                Rule::Check(condition) => vec![row![format!("({})", expression(condition))]],
                _ => Vec::new(),
            })
        }),
    },
];

fn yes_or_no(truth: bool) -> &'static str {
    if truth { "YES" } else { "NO" }
}

fn table(table: &Table) -> Vec<Value> {
    let kind = match table.kind {
        TableKind::View => "VIEW",
        _ if table.is_temporary => "LOCAL TEMPORARY",
        _ => "BASE TABLE",
    };
    row![table.namespace(), table.own_name(), kind]
}

fn columns(schema: &Schema, table: &Table) -> Rows {
    let describe = |(at, column): (usize, &Attribute)| {
        let (declared, kind) = (column.shown(), column.shown().0);
        let (precision, scale) = match kind {
            Type::Numeric => declared.precision_and_scale().unzip(),
            Type::Int2 | Type::Int4 | Type::Int8 => (Some(8 * i64::from(kind.size())), Some(0)),
            Type::Float4 => (Some(f32::MANTISSA_DIGITS.into()), None),
            Type::Float8 => (Some(f64::MANTISSA_DIGITS.into()), None),
            _ => (None, None),
        };
        let decimals = match kind {
            Type::Date => Some(0),
            Type::Time | Type::Timestamp | Type::Timestamptz | Type::Interval => {
                Some(if declared.1 < 0 { 6 } else { i64::from(declared.1) })
            }
            _ => None,
        };
        let identity = match column.identity {
            Some(Identity::Always) => Some("ALWAYS"),
            Some(Identity::ByDefault | Identity::Rowid) => Some("BY DEFAULT"),
            Some(Identity::Serial) | None => None,
        };
        let (text, is_generated) =
            (default_text(schema, table, column), column.generated.is_some());
        let sequence =
            identity.and_then(|_| schema.sequence_of(table, column)).map(|it| &it.definition);
        let data_type = match kind {
            Type::Array(_) => "ARRAY",
            Type::Enum(_) => "USER-DEFINED",
            _ => kind.facts().title,
        };
        row![
            table.namespace(),
            table.own_name(),
            &*column.name,
            number(at),
            text.clone().filter(|_| !is_generated),
            yes_or_no(!column.not_null),
            data_type,
            declared.length().filter(|_| kind.is_text()).map(|length| length as i64),
            precision,
            scale,
            decimals,
            type_namespace(kind),
            type_name(kind),
            identity,
            sequence.map(|it| it.start.to_string()),
            sequence.map(|it| it.steps.increment.to_string()),
            sequence.map(|it| it.steps.max.to_string()),
            sequence.map(|it| it.steps.min.to_string()),
            text.filter(|_| is_generated),
        ]
    };
    table.columns.iter().enumerate().filter(|it| !it.1.is_hidden).map(describe).collect()
}

/// Puts the constraint's schema and name before each of its rows.
fn constraints(schema: &Schema, rows_of: impl Fn(&Table, &Rule) -> Rows) -> Rows {
    let mut rows = Rows::new();
    for table in schema.tables() {
        for Constraint { name, rule } in &table.constraints {
            let named = |rest| [row![table.namespace(), &**name], rest].concat();
            rows.extend(rows_of(table, rule).into_iter().map(named));
        }
    }
    rows
}

/// The constraint that a foreign key points at.
fn referred_key<'a>(schema: &'a Schema, rule: &Rule) -> Option<&'a Constraint> {
    let Rule::ForeignKey(key) = rule else { return None };
    let parent = schema.get(&key.table)?;
    let referred = parent.referred(key);
    parent.constraints.iter().find(|other| {
        other.rule.key().is_some_and(|it| it.len() == referred.len())
            && referred.iter().all(|name| other.rule.uses(name))
    })
}

fn key_columns(schema: &Schema, table: &Table, rule: &Rule) -> Rows {
    let (columns, referred) = match rule {
        Rule::ForeignKey(key) => {
            (&key.columns[..], schema.get(&key.table).map(|it| it.referred(key)))
        }
        _ => (rule.key().unwrap_or_default(), None),
    };
    let unique = referred_key(schema, rule).and_then(|constraint| constraint.rule.key());
    let place = |at: usize| {
        let name = referred?.get(at)?;
        unique?.iter().position(|other| other.eq_ignore_ascii_case(name)).map(number)
    };
    columns
        .iter()
        .enumerate()
        .map(|(at, it)| row![table.own_name(), &**it, number(at), place(at)])
        .collect()
}

/// For a foreign key, those that it points at.
fn used_columns(schema: &Schema, table: &Table, rule: &Rule) -> Rows {
    let Rule::ForeignKey(key) = rule else {
        let used = table.columns.iter().filter(|column| rule.uses(&column.name));
        return used
            .map(|column| row![table.namespace(), table.own_name(), &*column.name])
            .collect();
    };
    let Some(parent) = schema.get(&key.table) else { return Vec::new() };
    parent
        .referred(key)
        .iter()
        .map(|name| row![parent.namespace(), parent.own_name(), &**name])
        .collect()
}
