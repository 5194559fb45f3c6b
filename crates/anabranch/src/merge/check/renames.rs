//! Giving tables and columns the names that a statement knows them by.

use crate::diff::schema::Schema;
use crate::sql::quote_identifier as quote;

/// What renames the things in `now` to their names in `wanted`. Each goes by way of a spare name, since
/// two may have changed places, and one that is in the way keeps that.
fn renames(
    now: &[(u64, &str)],
    wanted: &[(u64, &str)],
    statement: &dyn Fn(&str, &str) -> String,
) -> Vec<String> {
    let new_name = |(id, name): &(u64, &str)| {
        wanted.iter().find(|it| it.0 == *id && !it.1.eq_ignore_ascii_case(name)).map(|it| it.1)
    };
    let (mut first, mut second) = (Vec::new(), Vec::new());
    for thing @ (id, name) in now {
        let is_in_the_way =
            || now.iter().filter_map(new_name).any(|it| it.eq_ignore_ascii_case(name));
        let spare = format!("anabranch_{id}");
        if (new_name(thing).is_some() || is_in_the_way()) && *name != spare {
            first.push(statement(name, &spare));
        }
        second.extend(new_name(thing).map(|new| statement(&spare, new)));
    }
    [first, second].concat()
}

pub(super) fn statements(now: &Schema, wanted: &Schema) -> Vec<String> {
    let mut statements = Vec::new();
    for table in &now.tables {
        let Some(own) = wanted.tables.iter().find(|it| it.id == table.id) else { continue };
        let [now, wanted] = [table, own]
            .map(|it| it.columns.iter().map(|it| (it.id, it.name.as_str())).collect::<Vec<_>>());
        statements.extend(renames(&now, &wanted, &|old, new| {
            format!(
                "ALTER TABLE main.{} RENAME COLUMN {} TO {}",
                quote(&table.name),
                quote(old),
                quote(new)
            )
        }));
    }
    let [now, wanted] = [now, wanted]
        .map(|it| it.tables.iter().map(|it| (it.id, it.name.as_str())).collect::<Vec<_>>());
    statements.extend(renames(&now, &wanted, &|old, new| {
        format!("ALTER TABLE main.{} RENAME TO {}", quote(old), quote(new))
    }));
    statements
}
