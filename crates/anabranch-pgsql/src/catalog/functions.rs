//! The functions that look at the schema or the session. SQLite's connections serve every session,
//! so a statement's thread holds those while it runs.

use std::cell::RefCell;
use std::sync::Arc;

use anabranch::Value;
use anabranch::dialect::Scalar;

use super::{NAMESPACES, catalog_definitions, definitions};
use crate::Type::{self, Bool, Int4, Int8, Name, Oid, Regclass, Regtype, Text};
use crate::lexer::{Reader, Syntax, quote_name};
use crate::schema::{Object, Part, Schema, Table, TableKind, no_relation, own_name};
use crate::settings::Settings;
use crate::types::text::plain;
use crate::types::{Declared, array};
use crate::{Error, Result};

/// The relations of `pg_catalog` are numbered from here.
const FIRST_CATALOG_OID: i64 = 12_000;

struct Context {
    schema: Arc<Schema>,
    settings: Settings,
}

thread_local! {
    static CONTEXT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

/// `work` can change the settings, through `set_config`.
pub(crate) fn with_session<T>(
    schema: &Arc<Schema>,
    settings: &mut Settings,
    work: impl FnOnce() -> T,
) -> T {
    CONTEXT.set(Some(Context { schema: schema.clone(), settings: settings.clone() }));
    let result = work();
    if let Some(context) = CONTEXT.take() {
        *settings = context.settings;
    }
    result
}

struct Call<'a> {
    schema: &'a Schema,
    settings: &'a mut Settings,
    arguments: &'a [Value],
}

impl Call<'_> {
    fn text(&self, at: usize) -> String {
        self.arguments.get(at).map(|value| plain(value).into_owned()).unwrap_or_default()
    }

    fn number(&self, at: usize) -> Option<i64> {
        self.arguments.get(at).and_then(|value| Int8.integer(value).ok())
    }

    /// What the first argument is the OID of, with its table.
    fn object(&self) -> Option<(&Object, &Table)> {
        let object = self.schema.objects().get(self.number(0)?)?;
        Some((object, self.schema.table_of(object)))
    }

    fn kind(&self) -> Option<Type> {
        Type::from_oid(self.number(0)?.try_into().ok()?)
    }
}

/// The name, the arguments, of which the last may be left out, and the result. If the first argument
/// is NULL, so is the result.
type Function = (&'static str, &'static [Type], Type, fn(&mut Call<'_>) -> Result<Value>);

fn user(call: &mut Call<'_>) -> Result<Value> {
    call.settings.get("session_authorization").map(Value::from)
}

/// There is one schema and one role, so all is visible and allowed.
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
    ("current_schema", &[], Name, |_| Ok("public".into())),
    ("current_schemas", &[Bool], Type::Array(&Name), |call| {
        let all = ["pg_catalog".into(), "public".into()];
        Ok(array::store(&all[usize::from(call.number(0) == Some(0))..]))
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
        let name = call.kind().map(|kind| Declared(kind, modifier.unwrap_or(-1)).to_string());
        Ok(name.unwrap_or("???".into()).into())
    }),
    ("regclassin", &[Text], Regclass, |call| {
        class_oid(call.schema, &call.text(0)).map(Value::from)
    }),
    ("to_regclass", &[Text], Regclass, |call| {
        Ok(class_oid(call.schema, &call.text(0)).ok().into())
    }),
    ("regclassout", &[Oid], Text, class_name),
    ("regtypein", &[Text], Regtype, |call| type_oid(&call.text(0)).map(Value::from)),
    ("to_regtype", &[Text], Regtype, |call| Ok(type_oid(&call.text(0)).ok().into())),
    ("regtypeout", &[Oid], Text, |call| {
        Ok(call.kind().map_or_else(|| unnamed(call), |it| it.to_string()).into())
    }),
    ("regnamespaceout", &[Oid], Text, |call| {
        let found = NAMESPACES.iter().find(|namespace| Some(namespace.0) == call.number(0));
        Ok(found.map_or_else(|| unnamed(call), |namespace| namespace.1.into()).into())
    }),
    // The catalog holds expressions as text.
    ("pg_get_expr", &[Text, Oid, Bool], Text, |call| Ok(call.text(0).into())),
    ("pg_get_constraintdef", &[Oid, Bool], Text, |call| Ok(definition(call).into())),
    ("pg_get_indexdef", &[Oid, Int4, Bool], Text, |call| Ok(definition(call).into())),
    ("pg_get_triggerdef", &[Oid, Bool], Text, |call| Ok(definition(call).into())),
    ("pg_get_viewdef", &[Regclass, Bool], Text, |call| Ok(definition(call).into())),
    ("pg_get_serial_sequence", &[Text, Text], Text, serial_sequence),
    ("pg_partition_ancestors", &[Regclass], Regclass, nothing),
    ("pg_get_partkeydef", &[Oid], Text, nothing),
    ("pg_get_ruledef", &[Oid, Bool], Text, nothing),
    ("pg_get_statisticsobjdef_columns", &[Oid], Text, nothing),
    ("pg_get_function_arguments", &[Oid], Text, nothing),
    ("pg_get_function_result", &[Oid], Text, nothing),
    ("obj_description", &[Oid, Name], Text, nothing),
    ("shobj_description", &[Oid, Name], Text, nothing),
    ("col_description", &[Oid, Int4], Text, nothing),
    ("pg_table_size", &[Regclass], Int8, nothing),
    ("pg_database_size", &[Name], Int8, nothing),
    ("pg_size_pretty", &[Int8], Text, |call| Ok(call.number(0).map(pretty_size).into())),
    ("pg_relation_is_publishable", &[Regclass], Bool, |_| Ok(false.into())),
    ("pg_table_is_visible", &[Oid], Bool, yes),
    ("pg_type_is_visible", &[Oid], Bool, yes),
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
            CONTEXT.with_borrow_mut(|context| match context {
                _ if arguments.first() == Some(&Value::Null) => Ok(Value::Null),
                Some(Context { schema, settings }) => {
                    Ok(body(&mut Call { schema, settings, arguments })?)
                }
                None => Err(Error::unsupported(format!("{name}() in this statement")).into()),
            })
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
    let words = &mut Reader::new(text, Syntax::Postgres);
    let path = words.path().ok().filter(|_| words.is_done());
    let path = path.ok_or_else(|| Error::new("42602", "invalid name syntax"))?;
    let own = own_name(&path).ok().and_then(|name| schema.objects().relation(name));
    let of_catalog = || match &path[..] {
        [.., name] if path.len() == 1 || path[0] == "pg_catalog" => catalog_definitions()
            .zip(FIRST_CATALOG_OID..)
            .find(|it| it.0.name == name)
            .map(|it| it.1),
        _ => None,
    };
    own.map(|object| object.oid).or_else(of_catalog).ok_or_else(|| no_relation(&path.join(".")))
}

fn class_name(call: &mut Call<'_>) -> Result<Value> {
    let mut catalog = catalog_definitions().zip(FIRST_CATALOG_OID..);
    let name = call.object().map(|(object, _)| object.name.as_str());
    let name = name.or_else(|| catalog.find(|it| Some(it.1) == call.number(0)).map(|it| it.0.name));
    Ok(name.map_or_else(|| unnamed(call), quote_name).into())
}

fn unnamed(call: &Call<'_>) -> String {
    if call.number(0) == Some(0) { "-".into() } else { call.text(0) }
}

fn type_oid(text: &str) -> Result<i64> {
    let named = || match text.strip_prefix('_') {
        Some(element) => Declared::parse(element).map(|it| it.0.array().oid()),
        None => Declared::parse(text).map(|it| it.0.oid()),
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
            0 => definitions::index(&object.name, table, index, call.number(2) != Some(1)),
            key => definitions::index_key(&index.keys.get(usize::try_from(key).ok()? - 1)?.0),
        },
        _ => return None,
    })
}

fn serial_sequence(call: &mut Call<'_>) -> Result<Value> {
    let (objects, name) = (call.schema.objects(), call.text(0));
    let table = objects.get(class_oid(call.schema, &name)?).ok_or_else(|| no_relation(&name))?;
    let (oid, table) = (table.oid, call.schema.table_of(table));
    let column = table.require(&call.text(1))?;
    let found =
        objects.of_table(oid).find(|it| matches!(it.part, Part::Sequence(at) if at == column));
    let schema = definitions::schema_name(table);
    Ok(found.map(|sequence| format!("{schema}.{}", quote_name(&sequence.name))).into())
}

fn pretty_size(bytes: i64) -> String {
    let (mut size, mut units) = (bytes as f64, &["bytes", "kB", "MB", "GB", "TB", "PB"][..]);
    while size.abs().round() >= 10_240.0 && units.len() > 1 {
        (size, units) = (size / 1024.0, &units[1..]);
    }
    format!("{} {}", size.round(), units[0])
}
