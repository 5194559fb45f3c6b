//! The functions that look at the schema or the session.

use anabranch::Value;
use anabranch::dialect::Scalar;

use super::call::{Body, Call};
use super::{
    FIRST_CATALOG_OID, catalog_definitions, catalog_oid, definitions, namespaces, sequences,
};
use crate::Type::{self, Bool, Int4, Int8, Name, Oid, Regclass, Regtype, Text};
use crate::schema::{
    Part, Schema, Subject, TableKind, enum_of, namespace_oid, no_relation, path_in,
};
use crate::types::text::plain;
use crate::types::{Declared, array};
use crate::{Error, Result};

/// The name, the arguments, of which the last may be left out, and the result. If the first argument
/// is NULL, so is the result.
type Function = (&'static str, &'static [Type], Type, Body);

fn user(call: &mut Call<'_>) -> Result<Value> {
    call.settings.get("session_authorization").map(Value::from)
}

/// For what is always visible, and for rights that only tables have.
fn yes(_: &mut Call<'_>) -> Result<Value> {
    Ok(true.into())
}

/// For what cannot exist here, or is not known.
fn nothing(_: &mut Call<'_>) -> Result<Value> {
    Ok(Value::Null)
}

const FUNCTIONS: &[Function] = &[
    ("version", &[], Text, |call| {
        let version = call.settings.get("server_version")?;
        Ok(format!("PostgreSQL {version} (Anabranch {})", env!("CARGO_PKG_VERSION")).into())
    }),
    ("current_database", &[], Name, |call| Ok(call.settings.database().into())),
    ("current_catalog", &[], Name, |call| Ok(call.settings.database().into())),
    ("current_schema", &[], Name, |call| Ok(call.schema.path().first().cloned().into())),
    ("current_schemas", &[Bool], Type::Array(&Name), |call| {
        let implicit = (call.number(0) != Some(0)).then_some("pg_catalog");
        let all = implicit.into_iter().chain(call.schema.path().iter().map(String::as_str));
        Ok(array::store(&all.map(Value::from).collect::<Vec<_>>()))
    }),
    ("current_user", &[], Name, user),
    ("current_role", &[], Name, user),
    ("session_user", &[], Name, user),
    ("pg_get_userbyid", &[Oid], Name, user),
    ("pg_backend_pid", &[], Int4, |call| Ok(call.settings.session_number().into())),
    ("pg_is_in_recovery", &[], Bool, |_| Ok(false.into())),
    ("pg_encoding_to_char", &[Int4], Name, |it| {
        Ok(if it.number(0) == Some(6) { "UTF8" } else { "" }.into())
    }),
    ("current_setting", &[Text, Bool], Text, |call| match call.settings.get(&call.text(0)) {
        Err(_) if call.number(1) == Some(1) => Ok(Value::Null),
        value => value.map(Value::from),
    }),
    ("set_config", &[Text, Text, Bool], Text, set_config),
    ("format_type", &[Oid, Int4], Text, |call| {
        let modifier = call.number(1).and_then(|it| it.try_into().ok()).filter(|it| *it >= 0);
        let name =
            call.kind().map(|kind| call.schema.shown_type(Declared(kind, modifier.unwrap_or(-1))));
        Ok(name.unwrap_or("???".into()).into())
    }),
    ("regclassin", &[Text], Regclass, |call| {
        class_oid(call.schema, &call.text(0)).map(Value::from)
    }),
    ("to_regclass", &[Text], Regclass, |call| {
        Ok(class_oid(call.schema, &call.text(0)).ok().into())
    }),
    ("regclassout", &[Oid], Text, class_name),
    ("regtypein", &[Text], Regtype, |call| type_oid(call.schema, &call.text(0)).map(Value::from)),
    ("to_regtype", &[Text], Regtype, |call| Ok(type_oid(call.schema, &call.text(0)).ok().into())),
    ("regtypeout", &[Oid], Text, |call| {
        Ok(call
            .kind()
            .map_or_else(|| unnamed(call), |it| call.schema.shown_type(Declared(it, -1)))
            .into())
    }),
    ("regnamespaceout", &[Oid], Text, |call| {
        Ok(namespace(call).map_or_else(|| unnamed(call), crate::lexer::quote_name).into())
    }),
    // The catalog holds expressions as text.
    ("pg_get_expr", &[Text, Oid, Bool], Text, |call| Ok(call.text(0).into())),
    ("pg_get_constraintdef", &[Oid, Bool], Text, |call| Ok(definition(call).into())),
    ("pg_get_indexdef", &[Oid, Int4, Bool], Text, |call| Ok(definition(call).into())),
    ("pg_get_triggerdef", &[Oid, Bool], Text, |call| Ok(definition(call).into())),
    ("pg_get_viewdef", &[Regclass, Bool], Text, |call| Ok(definition(call).into())),
    ("pg_get_serial_sequence", &[Text, Text], Text, sequences::serial_sequence),
    ("nextval", &[Regclass], Int8, sequences::next_value),
    ("currval", &[Regclass], Int8, sequences::current_value),
    ("lastval", &[], Int8, sequences::latest_value),
    ("setval", &[Regclass, Int8, Bool], Int8, sequences::set_value),
    ("pg_sequence_last_value", &[Regclass], Int8, sequences::last_value),
    ("pg_partition_ancestors", &[Regclass], Regclass, nothing),
    ("pg_get_partkeydef", &[Oid], Text, nothing),
    ("pg_get_ruledef", &[Oid, Bool], Text, nothing),
    ("pg_get_statisticsobjdef_columns", &[Oid], Text, nothing),
    ("pg_get_function_arguments", &[Oid], Text, nothing),
    ("pg_get_function_result", &[Oid], Text, nothing),
    ("obj_description", &[Oid, Name], Text, description),
    ("shobj_description", &[Oid, Name], Text, nothing),
    ("col_description", &[Oid, Int4], Text, |call| Ok(column_description(call).into())),
    ("pg_table_size", &[Regclass], Int8, nothing),
    ("pg_database_size", &[Name], Int8, nothing),
    ("pg_size_pretty", &[Int8], Text, |call| Ok(call.number(0).map(pretty_size).into())),
    ("pg_relation_is_publishable", &[Regclass], Bool, |_| Ok(false.into())),
    ("pg_table_is_visible", &[Oid], Bool, |call| {
        Ok(call.relation().is_none_or(|name| call.schema.is_visible(name)).into())
    }),
    ("pg_type_is_visible", &[Oid], Bool, |call| {
        Ok(call.kind().map(|kind| call.schema.is_type_visible(kind)).into())
    }),
    ("pg_function_is_visible", &[Oid], Bool, yes),
    ("pg_collation_is_visible", &[Oid], Bool, yes),
    ("has_database_privilege", &[Text, Text, Text], Bool, yes),
    ("has_schema_privilege", &[Text, Text, Text], Bool, yes),
];

/// The types of a function's arguments, of which the last may be left out, and of its result.
pub(crate) fn function(name: &str) -> Option<(&'static [Type], Type)> {
    FUNCTIONS.iter().find(|function| function.0 == name).map(|function| (function.1, function.2))
}

pub(crate) fn scalars() -> Vec<Scalar> {
    let scalar = |&(name, _, _, body): &Function| Scalar {
        name: format!("pg_catalog_{name}"),
        is_deterministic: false,
        call: Box::new(move |arguments| {
            if arguments.first() == Some(&Value::Null) {
                return Ok(Value::Null);
            }
            let outside = || Err(Error::unsupported(format!("{name}() in this statement")));
            Ok(Call::run(body, arguments).unwrap_or_else(outside)?)
        }),
    };
    FUNCTIONS.iter().map(scalar).collect()
}

fn set_config(call: &mut Call<'_>) -> Result<Value> {
    let (name, is_local) = (call.text(0), call.number(2) == Some(1));
    if name.to_ascii_lowercase().starts_with("transaction_") {
        return Err(Error::new("25001", "a transaction's mode must be set before any query"));
    }
    let value = call.arguments.get(1).filter(|value| **value != Value::Null).map(plain);
    call.settings.set(&name, value.as_deref(), is_local)?;
    call.settings.get(&name).map(Value::from)
}

fn class_oid(schema: &Schema, text: &str) -> Result<i64> {
    if let Ok(oid) = text.parse::<u32>() {
        return Ok(oid.into());
    }
    let path = path_in(text)?;
    let own = schema.find_name(&path).and_then(|name| schema.address(&Subject::Relation(name)));
    let of_catalog = || match &path[..] {
        [.., name] if path.len() == 1 || path[0] == "pg_catalog" => catalog_oid(name),
        _ => None,
    };
    own.map(|address| address.1).or_else(of_catalog).ok_or_else(|| no_relation(&path.join(".")))
}

fn class_name(call: &mut Call<'_>) -> Result<Value> {
    let mut catalog = catalog_definitions().zip(FIRST_CATALOG_OID..);
    let name = call.relation().map(|name| call.schema.shown_name(name));
    let name =
        name.or_else(|| Some(catalog.find(|it| Some(it.1) == call.number(0))?.0.name.into()));
    Ok(name.unwrap_or_else(|| unnamed(call)).into())
}

fn namespace<'a>(call: &Call<'a>) -> Option<&'a str> {
    namespaces(call.schema).find(|name| Some(namespace_oid(name)) == call.number(0))
}

/// Our OIDs differ between the catalogs too, so the catalog's name is not needed.
fn description(call: &mut Call<'_>) -> Result<Value> {
    let subject = match call.object() {
        Some((object, table)) if matches!(object.part, Part::Constraint(_)) => {
            Some(Subject::Constraint(table.name.clone(), object.name.clone()))
        }
        _ => (call.relation().map(|name| Subject::Relation(name.into())))
            .or_else(|| {
                call.kind()
                    .filter(|it| it.element().is_none())
                    .and_then(enum_of)
                    .map(|it| Subject::Type(it.0))
            })
            .or_else(|| namespace(call).map(|name| Subject::Schema(name.into()))),
    };
    Ok(subject.and_then(|subject| call.schema.comment(&subject)).into())
}

fn column_description(call: &Call<'_>) -> Option<String> {
    let (_, table) = call.object().filter(|it| matches!(it.0.part, Part::Table))?;
    let subject = match usize::try_from(call.number(1)?).ok()?.checked_sub(1) {
        Some(at) => Subject::Column(table.name.clone(), table.columns.get(at)?.name.clone()),
        None => Subject::Relation(table.name.clone()),
    };
    call.schema.comment(&subject).map(str::to_owned)
}

fn unnamed(call: &Call<'_>) -> String {
    if call.number(0) == Some(0) { "-".into() } else { call.text(0) }
}

fn type_oid(schema: &Schema, text: &str) -> Result<i64> {
    let named = || match text.strip_prefix('_') {
        Some(element) => schema.find_type(element).map(|it| it.0.array().oid()),
        None => schema.find_type(text).map(|it| it.0.oid()),
    };
    let oid = text.parse().or_else(|_| named()).map(i64::from);
    oid.map_err(|_| Error::new("42704", format!("type \"{text}\" does not exist")))
}

fn definition(call: &Call<'_>) -> Option<String> {
    let (object, table) = call.object()?;
    Some(match &object.part {
        Part::Table if table.kind == TableKind::View => definitions::view(table),
        Part::Constraint(at) => definitions::constraint(call.schema, &table.constraints[*at].rule),
        Part::Trigger(at) => table.triggers[*at].1.clone(),
        Part::Index(index, _) => match call.number(1).unwrap_or(0) {
            0 if call.number(2) == Some(1) => {
                definitions::index(&object.name, table, index, &call.schema.shown_name(&table.name))
            }
            0 => definitions::index(&object.name, table, index, &table.qualified()),
            key => definitions::operand(table, &index.keys.get(usize::try_from(key).ok()? - 1)?.0),
        },
        _ => return None,
    })
}

fn pretty_size(bytes: i64) -> String {
    let (mut size, mut units) = (bytes as f64, &["bytes", "kB", "MB", "GB", "TB", "PB"][..]);
    while size.abs().round() >= 10_240.0 && units.len() > 1 {
        (size, units) = (size / 1024.0, &units[1..]);
    }
    format!("{} {}", size.round(), units[0])
}
