//! The relations of `pg_catalog` that describe a branch's tables.

use anabranch::Value;

use super::definitions::{self, default_text, expression};
use super::indexes::{HEAP, method, method_oid};
use super::types::collation;
use super::{Definition, Rows, Source, catalog_oid, namespaces, row};
use crate::Type;
use crate::schema::{
    Attribute, Comment, ForeignKey, Identity, Object, Part, Rule, Schema, Sequence, Table,
    TableKind, namespace_oid,
};
use crate::types::{Declared, array};

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "pg_class",
        columns: "oid oid; relname name; relnamespace oid; reltype oid = 0; reloftype oid = 0;
            relowner oid = 10; relam oid; reltablespace oid = 0; relpages int4 = 0;
            reltuples float4 = -1.0; reltoastrelid oid = 0; relhasindex bool; relisshared bool = 0;
            relpersistence char; relkind char; relnatts int2; relchecks int2; relhasrules bool = 0;
            relhastriggers bool; relhassubclass bool = 0; relrowsecurity bool = 0;
            relforcerowsecurity bool = 0; relispopulated bool = 1; relreplident char = 'd';
            relispartition bool = 0; relacl text[] = NULL; reloptions text[] = NULL;
            relpartbound text = NULL",
        rows: Source::Rows(|schema| {
            let sequence = |it: &Sequence| {
                let persistence = if it.namespace == crate::schema::TEMPORARY { "t" } else { "p" };
                row![
                    it.oid,
                    &*it.own_name,
                    namespace_oid(&it.namespace),
                    0_i64,
                    false,
                    persistence,
                    "S",
                    3_i64,
                    0_i64,
                    false
                ]
            };
            let mut rows = each(schema, |object, table| class(schema, object, table));
            rows.extend(schema.sequences().map(sequence));
            rows
        }),
    },
    Definition {
        name: "pg_attribute",
        columns: "attrelid oid; attname name; atttypid oid; attstattarget int4 = -1; attlen int2;
            attnum int2; attndims int4; atttypmod int4; attstorage char; attcompression char = '';
            attnotnull bool; atthasdef bool; atthasmissing bool = 0; attidentity char;
            attgenerated char; attisdropped bool = 0; attislocal bool = 1; attinhcount int4 = 0;
            attcollation oid; attacl text[] = NULL; attoptions text[] = NULL;
            attfdwoptions text[] = NULL",
        rows: Source::Rows(attributes),
    },
    Definition {
        name: "pg_attrdef",
        columns: "oid oid; adrelid oid; adnum int2; adbin text",
        rows: Source::Rows(|schema| {
            each(schema, |object, table| {
                let Part::Default(at) = object.part else { return None };
                Some(row![
                    object.oid,
                    object.owner,
                    number(at),
                    default_text(schema, table, &table.columns[at])?
                ])
            })
        }),
    },
    Definition {
        name: "pg_constraint",
        columns: "oid oid; conname name; connamespace oid; contype char; condeferrable bool;
            condeferred bool; convalidated bool = 1; conrelid oid; contypid oid = 0;
            conindid oid; conparentid oid = 0; confrelid oid; confupdtype char; confdeltype char;
            confmatchtype char = iif(column4 = 'f', 's', ' '); conislocal bool = 1;
            coninhcount int4 = 0; connoinherit bool = column4 <> 'c'; conkey int2[]; confkey int2[];
            conbin text",
        rows: Source::Rows(|schema| {
            each(schema, |object, table| constraint(schema, object, table))
        }),
    },
    Definition {
        name: "pg_trigger",
        columns: "oid oid; tgrelid oid; tgparentid oid = 0; tgname name; tgenabled char = 'O';
            tgisinternal bool = 0; tgconstraint oid = 0",
        rows: Source::Rows(|schema| {
            each(schema, |it, _| {
                matches!(it.part, Part::Trigger(_)).then(|| row![it.oid, it.owner, &*it.name])
            })
        }),
    },
    Definition {
        name: "pg_tables",
        columns: "schemaname name; tablename name; tableowner name = pg_catalog_current_user();
            tablespace name = NULL; hasindexes bool; hasrules bool = 0; hastriggers bool;
            rowsecurity bool = 0",
        rows: Source::Rows(|schema| {
            let tables = schema.tables().filter(|table| table.kind != TableKind::View);
            tables
                .map(|it| {
                    row![it.namespace(), it.own_name(), has_index(it), has_triggers(schema, it)]
                })
                .collect()
        }),
    },
    Definition {
        name: "pg_views",
        columns: "schemaname name; viewname name; viewowner name = pg_catalog_current_user();
            definition text",
        rows: Source::Rows(views),
    },
    Definition {
        name: "pg_namespace",
        columns: "oid oid; nspname name; nspowner oid = 10; nspacl text[] = NULL",
        rows: Source::Rows(|schema| {
            namespaces(schema).map(|it| row![namespace_oid(it), it]).collect()
        }),
    },
    Definition {
        name: "pg_description",
        columns: "objoid oid; classoid oid; objsubid int4; description text",
        rows: Source::Rows(|schema| {
            let describe = |comment: &Comment| {
                let (catalog, oid, column) = schema.address(&comment.on)?;
                Some(row![oid, catalog_oid(catalog), column, &*comment.text])
            };
            schema.comments().filter_map(describe).collect()
        }),
    },
];

pub(super) fn each(schema: &Schema, row: impl Fn(&Object, &Table) -> Option<Vec<Value>>) -> Rows {
    schema.objects().iter().filter_map(|object| row(object, schema.table_of(object))).collect()
}

pub(super) fn views(schema: &Schema) -> Rows {
    let views = schema.tables().filter(|table| table.kind == TableKind::View);
    views.map(|it| row![it.namespace(), it.own_name(), definitions::view(it)]).collect()
}

/// Columns count from 1.
pub(super) fn number(position: usize) -> i64 {
    position as i64 + 1
}

pub(super) fn oid(kind: Type) -> i64 {
    kind.oid().into()
}

pub(super) fn integers(numbers: impl Iterator<Item = i64>) -> Value {
    array::store(&numbers.map(Value::Integer).collect::<Vec<_>>())
}

fn namespace(table: &Table) -> i64 {
    namespace_oid(table.namespace())
}

fn has_index(table: &Table) -> bool {
    !table.indexes.is_empty() || table.constraints.iter().any(|it| it.rule.key().is_some())
}

/// PostgreSQL keeps foreign keys by triggers, and psql looks for the keys only if there are some.
fn has_triggers(schema: &Schema, table: &Table) -> bool {
    !table.triggers.is_empty()
        || table.constraints.iter().any(|it| matches!(it.rule, Rule::ForeignKey(_)))
        || !schema.references_to(&table.name).is_empty()
}

fn class(schema: &Schema, object: &Object, table: &Table) -> Option<Vec<Value>> {
    let (kind, access, width) = match &object.part {
        Part::Table if table.kind == TableKind::View => ("v", 0, table.columns.len()),
        Part::Table => ("r", HEAP, table.columns.len()),
        Part::Index(index, _) => ("i", method_oid(method(index)), index.keys.len()),
        _ => return None,
    };
    let (is_table, persistence) =
        (object.oid == object.owner, if table.is_temporary { "t" } else { "p" });
    let checks =
        table.constraints.iter().filter(|it| is_table && matches!(it.rule, Rule::Check(_)));
    Some(row![
        object.oid,
        table.own_part(&object.name),
        namespace(table),
        access,
        is_table && has_index(table),
        persistence,
        kind,
        width as i64,
        checks.count() as i64,
        is_table && has_triggers(schema, table),
    ])
}

fn attributes(schema: &Schema) -> Rows {
    let mut rows = Rows::new();
    for object in schema.objects().iter() {
        let table = schema.table_of(object);
        let mut add =
            |(at, column): (usize, &Attribute)| rows.push(attribute(schema, object, at, column));
        match &object.part {
            Part::Table => {
                table.columns.iter().enumerate().filter(|it| !it.1.is_hidden).for_each(add)
            }
            Part::Index(index, _) => index.keys.iter().enumerate().for_each(|(at, key)| {
                let column = table.key_position(&key.0).map(|at| &table.columns[at]);
                let plain = column.map(|column| Attribute::of_type(&column.name, column.shown()));
                add((at, &plain.unwrap_or_else(|| Attribute::new("expr", ""))));
            }),
            _ => {}
        }
    }
    rows
}

fn attribute(schema: &Schema, object: &Object, at: usize, column: &Attribute) -> Vec<Value> {
    let Declared(kind, modifier) = column.shown();
    let identity = match column.identity {
        Some(Identity::Always) => "a",
        Some(Identity::ByDefault | Identity::Rowid) => "d",
        Some(Identity::Serial) | None => "",
    };
    row![
        object.oid,
        &*column.name,
        oid(kind),
        i64::from(kind.size()),
        number(at),
        kind.element().is_some(),
        i64::from(modifier),
        if kind.size() < 0 { "x" } else { "p" },
        column.not_null,
        default_text(schema, schema.table_of(object), column).is_some(),
        identity,
        if column.generated.is_some() { "s" } else { "" },
        collation(kind),
    ]
}

/// The OID of the index that makes the columns unique which a foreign key points at.
fn referred_index(schema: &Schema, key: &ForeignKey) -> Option<i64> {
    let (owner, parent) = (schema.objects().relation(&key.table)?, schema.get(&key.table)?);
    let wanted: Vec<_> = parent.referred(key).iter().map(|name| parent.position(name)).collect();
    let fits = |object: &&Object| {
        let Part::Index(index, _) = &object.part else { return false };
        let is_whole =
            index.is_unique && index.predicate.is_none() && index.keys.len() == wanted.len();
        is_whole && index.keys.iter().all(|key| wanted.contains(&parent.key_position(&key.0)))
    };
    schema.objects().of_table(owner.oid).find(fits).map(|index| index.oid)
}

fn constraint(schema: &Schema, object: &Object, table: &Table) -> Option<Vec<Value>> {
    let Part::Constraint(at) = object.part else { return None };
    let numbers = |table: &Table, names: &[String]| {
        integers(names.iter().filter_map(|name| table.position(name)).map(number))
    };
    let rule = &table.constraints[at].rule;
    let (kind, columns, key, check) = match rule {
        Rule::PrimaryKey(columns) => ("p", columns.clone(), None, None),
        Rule::Unique(columns) => ("u", columns.clone(), None, None),
        Rule::ForeignKey(key) => ("f", key.columns.clone(), Some(key), None),
        Rule::Check(sql) => {
            let names = table.columns.iter().map(|column| column.name.clone());
            ("c", names.filter(|name| rule.uses(name)).collect(), None, Some(expression(sql)))
        }
    };
    let action = |action: Option<&Option<String>>| match action.map(Option::as_deref) {
        None => " ",
        Some(Some("CASCADE")) => "c",
        Some(Some("RESTRICT")) => "r",
        Some(Some("SET NULL")) => "n",
        Some(Some("SET DEFAULT")) => "d",
        Some(_) => "a",
    };
    let mut siblings = schema.objects().of_table(object.owner);
    let index = siblings.find(|it| matches!(it.part, Part::Index(_, Some(of)) if of == at));
    Some(row![
        object.oid,
        &*object.name,
        namespace(table),
        kind,
        key.is_some_and(|key| key.is_deferrable),
        key.is_some_and(|key| key.is_deferred),
        object.owner,
        index.map(|it| it.oid).or_else(|| referred_index(schema, key?)).unwrap_or(0),
        key.and_then(|key| schema.objects().relation(&key.table)).map_or(0, |parent| parent.oid),
        action(key.map(|key| &key.on_update)),
        action(key.map(|key| &key.on_delete)),
        numbers(table, &columns),
        key.and_then(|key| schema.get(&key.table).map(|it| numbers(it, it.referred(key)))),
        check,
    ])
}
