//! The relations of `pg_catalog` that describe indexes.

use anabranch::Value;

use super::definitions::{self, expression};
use super::tables::{each, integers, number};
use super::{Definition, Rows, Source, row};
use crate::Type;
use crate::schema::{Index, Object, Part, Rule, Table};

pub(super) const HEAP: i64 = 2;
const METHODS: &[(i64, &str)] = &[(403, "btree"), (405, "hash"), (2742, "gin"), (3580, "brin")];
/// The operator classes that the types have by default, and those that must be asked for.
const CLASSES: &str = "text_ops array_ops bool_ops bpchar_ops bytea_ops char_ops date_ops enum_ops \
    float4_ops float8_ops int2_ops int4_ops int8_ops interval_ops jsonb_ops name_ops numeric_ops \
    oid_ops time_ops timestamp_ops timestamptz_ops uuid_ops";
const OTHER_CLASSES: &str = "varchar_ops text_pattern_ops varchar_pattern_ops bpchar_pattern_ops";

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "pg_index",
        columns: "indexrelid oid; indrelid oid; indnatts int2; indnkeyatts int2 = column3;
            indisunique bool; indnullsnotdistinct bool = 0; indisprimary bool;
            indisexclusion bool = 0; indimmediate bool = 1; indisclustered bool = 0;
            indisvalid bool = 1; indisready bool = 1; indislive bool = 1; indisreplident bool = 0;
            indkey int2[]; indclass oid[]; indcollation oid[]; indoption int2[];
            indexprs text; indpred text",
        rows: Source::Rows(|schema| each(schema, index)),
    },
    Definition {
        name: "pg_indexes",
        columns: "schemaname name; tablename name; indexname name; tablespace name = NULL;
            indexdef text",
        rows: Source::Rows(|schema| {
            each(schema, |object, table| {
                let Part::Index(index, _) = &object.part else { return None };
                let definition = definitions::index(&object.name, table, index, &table.qualified());
                Some(row![
                    table.namespace(),
                    table.own_name(),
                    table.own_part(&object.name),
                    definition
                ])
            })
        }),
    },
    Definition {
        name: "pg_stat_user_indexes",
        columns: "relid oid; indexrelid oid; schemaname name; relname name; indexrelname name;
            idx_scan int8 = NULL; idx_tup_read int8 = NULL; idx_tup_fetch int8 = NULL",
        rows: Source::Rows(|schema| {
            each(schema, |it, table| {
                let (namespace, name) = (table.namespace(), table.own_part(&it.name));
                matches!(it.part, Part::Index(..))
                    .then(|| row![it.owner, it.oid, namespace, table.own_name(), name])
            })
        }),
    },
    Definition {
        name: "pg_am",
        columns: "oid oid; amname name; amtype char",
        rows: Source::Rows(|_| {
            let indexes = METHODS.iter().map(|&(oid, name)| row![oid, name, "i"]);
            [row![HEAP, "heap", "t"]].into_iter().chain(indexes).collect()
        }),
    },
    Definition {
        name: "pg_opclass",
        columns: "oid oid; opcmethod oid; opcname name; opcnamespace oid = 11; opcintype oid = 0;
            opcdefault bool",
        rows: Source::Rows(|_| {
            let mut rows = Rows::new();
            for &(method, name) in METHODS {
                rows.extend(
                    classes(name)
                        .map(|(oid, name, is_default)| row![oid, method, name, is_default]),
                );
            }
            rows
        }),
    },
];

pub(super) fn method(index: &Index) -> &str {
    index.note.method.as_deref().unwrap_or("btree")
}

pub(super) fn method_oid(name: &str) -> i64 {
    METHODS.iter().find(|method| method.1 == name).unwrap_or(&METHODS[0]).0
}

/// Each with its OID, and whether it is a default.
fn classes(method: &str) -> impl Iterator<Item = (i64, &'static str, bool)> {
    let lists = if method == "gin" {
        ["jsonb_ops array_ops", "jsonb_path_ops"]
    } else {
        [CLASSES, OTHER_CLASSES]
    };
    let all = lists.into_iter().zip([true, false]);
    let all =
        all.flat_map(|(list, is_default)| list.split(' ').map(move |name| (name, is_default)));
    all.zip(0x5f00_0000 + 100 * method_oid(method)..)
        .map(|((name, is_default), oid)| (oid, name, is_default))
}

/// Whether the class is a default. `None` if the method has no such class.
pub(crate) fn operator_class(method: &str, name: &str) -> Option<bool> {
    classes(method).find(|class| class.1 == name).map(|class| class.2)
}

/// An expression's type is not known here, so it counts as text.
fn class_oid(index: &Index, at: usize, kind: Option<Type>) -> i64 {
    let usual = match kind.unwrap_or(Type::Text) {
        Type::Array(_) => "array_ops".into(),
        Type::Enum(_) => "enum_ops".into(),
        Type::Varchar => "text_ops".into(),
        other => format!("{}_ops", other.facts().name),
    };
    let name = index.note.class(at).unwrap_or(&usual);
    let found = classes(method(index)).find(|class| class.1 == name);
    found.or(classes(method(index)).next()).map_or(0, |class| class.0)
}

fn index(object: &Object, table: &Table) -> Option<Vec<Value>> {
    const DESCENDING: i64 = 1;
    const NULLS_FIRST: i64 = 2;
    let Part::Index(index, constraint) = &object.part else { return None };
    let keys = || index.keys.iter().enumerate();
    let kind = |sql: &str| table.key_position(sql).map(|at| table.columns[at].shown().0);
    let computed = keys().filter(|(_, key)| kind(&key.0).is_none());
    let computed: Vec<_> = computed.map(|(_, key)| expression(&key.0)).collect();
    let option = |(at, &(_, descends)): (usize, &(String, bool))| {
        let are_nulls_first = descends != index.note.moved_nulls.contains(&at);
        i64::from(descends) * DESCENDING + i64::from(are_nulls_first) * NULLS_FIRST
    };
    Some(row![
        object.oid,
        object.owner,
        keys().len() as i64,
        index.is_unique,
        constraint.is_some_and(|at| matches!(table.constraints[at].rule, Rule::PrimaryKey(_))),
        integers(keys().map(|(_, key)| table.key_position(&key.0).map_or(0, number))),
        integers(keys().map(|(at, key)| class_oid(index, at, kind(&key.0)))),
        integers(keys().map(|(_, key)| kind(&key.0).map_or(0, super::types::collation))),
        integers(keys().map(option)),
        (!computed.is_empty()).then(|| computed.join(", ")),
        index.predicate.as_deref().map(|sql| definitions::operand(table, sql)),
    ])
}
