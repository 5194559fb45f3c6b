//! Reading a volume's schema from SQLite.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::Connection;

use super::schema::{Column, Content, Object, Reference, Schema, Storage, Table, all};
use crate::sql::{Catalog, TableDefinition, VirtualTableDefinition, quote_identifier, vectors};

impl Schema {
    pub fn read(db: &Connection, catalog: Catalog) -> Result<Self> {
        let entries: Vec<(String, String, String, u32, String)> = all(
            db,
            "SELECT type, name, tbl_name, rootpage, sql FROM main.sqlite_schema
             WHERE sql NOT NULL AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' ORDER BY rowid",
            [],
        )?;
        let kinds: HashMap<String, String> =
            all(db, "SELECT name, type FROM pragma_table_list WHERE schema = 'main'", [])?
                .into_iter()
                .collect();
        let vectors: Vec<_> = entries
            .iter()
            .filter(|entry| entry.3 == 0 && entry.0 == "table" && is_vectors(&entry.4))
            .collect();
        // The owner of a shadow table, and the ending of its name.
        let shadow = |name: &str| {
            let mut endings = vectors.iter().filter_map(|entry| {
                Some((entry.1.as_str(), name.strip_prefix(&entry.1)?.strip_prefix('_')?))
            });
            let found = endings.find(|(_, ending)| vectors::is_shadow_ending(ending));
            let found = found.or_else(|| {
                name.rsplit_once('_')
                    .filter(|_| kinds.get(name).is_some_and(|kind| kind == "shadow"))
            });
            found.map(|(owner, ending)| (owner.to_owned(), ending.to_owned()))
        };
        let kind_of = |name: &str| {
            shadow(name)
                .map_or_else(|| kinds.get(name).map_or("table", String::as_str), |_| "shadow")
        };
        let (mut tables, mut objects) = (Vec::new(), Vec::new());
        for (kind, name, table, root, sql) in entries.iter().cloned() {
            let storage = match (kind.as_str(), kind_of(&table)) {
                (_, "shadow") => continue,
                ("table", "virtual") => {
                    let shadows = entries.iter().filter_map(|entry| {
                        let (owner, ending) = shadow(&entry.1)?;
                        (owner == name).then_some((ending, entry.3))
                    });
                    virtual_storage(&sql, shadows.collect())
                }
                ("table", _) => Storage::Tree { root },
                _ => {
                    objects.push(Object { kind, name, table, sql });
                    continue;
                }
            };
            tables.push(Arc::new(read_table(db, &catalog, name, sql, storage)?));
        }
        let is_own = |name: &String| name.starts_with("sqlite_") && name != "sqlite_schema";
        Ok(Self {
            tables,
            objects,
            catalog,
            bookkeeping: kinds.keys().filter(|name| is_own(name)).cloned().collect(),
        })
    }
}

fn is_vectors(sql: &str) -> bool {
    VirtualTableDefinition::read(sql).module == "vec0"
}

fn virtual_storage(sql: &str, shadows: Vec<(String, u32)>) -> Storage {
    let root =
        |ending: &str| shadows.iter().find(|shadow| shadow.0 == ending).map(|shadow| shadow.1);
    let option = VirtualTableDefinition::read(sql).options().find(|it| it.name == "content");
    let content = match (
        option.as_ref().map(|it| it.value.as_str()),
        root("content"),
        root("rowid").or(root("rowids")),
    ) {
        (Some(""), ..) | (None, None, None) => Content::Unreadable,
        (Some(table), ..) => Content::External(table.to_owned()),
        (None, Some(root), _) => Content::Mirrored(root),
        (None, None, Some(root)) => Content::Listed(root),
    };
    Storage::Virtual { shadows, content }
}

fn read_table(
    db: &Connection,
    catalog: &Catalog,
    name: String,
    sql: String,
    storage: Storage,
) -> Result<Table> {
    let lower = name.to_ascii_lowercase();
    let is_virtual = matches!(storage, Storage::Virtual { .. });
    let found: Vec<(String, String, Option<String>, u32, u32)> = all(
        db,
        "SELECT name, upper(type), dflt_value, pk, hidden FROM pragma_table_xinfo(?, 'main') WHERE hidden != 1",
        [&name],
    )?;
    let definition = TableDefinition::read(&sql).unwrap_or_default();
    let (constraints, options) = if is_virtual {
        let table = VirtualTableDefinition::read(&sql);
        (table.arguments.join(", "), table.module)
    } else {
        (definition.constraint_texts.join(", "), definition.options.to_owned())
    };
    let column =
        |(index, (name, kind, default, _, hidden)): (usize, (String, String, _, u32, u32))| {
            Column {
                id: catalog.column_id(&lower, &name.to_ascii_lowercase()),
                vacancies: catalog.vacancies.count(&lower, &name.to_ascii_lowercase()),
                rule: catalog.rule(&lower, &name.to_ascii_lowercase()),
                definition: definition.columns.get(index).map_or("", |it| it.text).to_owned(),
                name,
                declared_type: if kind == "ANY" && definition.is_strict {
                    String::new()
                } else {
                    kind
                },
                default,
                generated: hidden != 0,
            }
        };
    let columns: Vec<_> = found.iter().cloned().enumerate().map(column).collect();
    let names: Arc<[String]> = columns.iter().map(|column| column.name.clone()).collect();

    let indexed: Vec<(u32, String)> = all(
        db,
        "SELECT x.cid, upper(x.coll) FROM pragma_index_list(?, 'main') l, pragma_index_xinfo(l.name, 'main') x
         WHERE l.origin = 'pk' AND x.key ORDER BY x.seqno",
        [&name],
    )?;
    // Such a vector table has no rowids, but its shadow table has one for each key.
    let has_text_key = is_virtual && is_vectors(&sql) && vectors::has_text_key(&constraints);
    let keys = format!("main.{}", quote_identifier(&format!("{name}_rowids")));
    let rowid_column = match &storage {
        Storage::Tree { .. } => {
            found.iter().position(|column| column.3 == 1).filter(|_| indexed.is_empty())
        }
        Storage::Virtual { content, .. } => {
            (matches!(content, Content::Listed(_)) && !has_text_key).then_some(0)
        }
    };
    let indexed = if has_text_key { vec![(0, "BINARY".to_owned())] } else { indexed };
    let indexed = indexed.into_iter().map(|(column, collation)| (column as usize, collation));
    let key = indexed.chain(rowid_column.map(|column| (column, "BINARY".into()))).collect();
    let is_free = |alias: &&str| !names.iter().any(|name| name.eq_ignore_ascii_case(alias));
    let rowid = match rowid_column {
        Some(column) => Some(quote_identifier(&names[column])),
        None if has_text_key => Some(format!("(SELECT rowid FROM {keys} WHERE id = this.{})", quote_identifier(&names[0]))),
        None if definition.is_without_rowid => None,
        None => Some(["rowid", "_rowid_", "oid"].into_iter().find(is_free).map(str::to_owned).ok_or_else(|| {
            Error::new(ErrorKind::Sql, format!("table {name:?} hides its rowid behind the columns rowid, _rowid_ and oid; rename one"))
        })?),
    };
    let mut table = Table {
        id: catalog.table_id(&lower),
        counter: catalog.counter(&lower),
        floor: catalog.floor(&lower),
        references: read_references(db, &name, &names)?,
        key_is_rowid: rowid_column.is_some(),
        select_by_rowid: String::new(),
        select_by_key: String::new(),
        name,
        sql,
        columns,
        names,
        constraints,
        options,
        key,
        storage,
        rowid,
    };
    table.select_by_rowid = table.select(&match has_text_key {
        true => format!(
            "{} = (SELECT id FROM {keys} WHERE rowid = ?)",
            quote_identifier(&table.names[0])
        ),
        false => format!("{} = ?", table.rowid.as_deref().unwrap_or("0")),
    });
    table.select_by_key = table.select(&table.key_condition());
    Ok(table)
}

fn read_references(db: &Connection, table: &str, names: &[String]) -> Result<Vec<Reference>> {
    let select = r#"SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?, 'main') ORDER BY id, seq"#;
    let found: Vec<(i64, String, String, Option<String>)> = all(db, select, [table])?;
    let reference = |parts: &[(i64, String, String, Option<String>)]| Reference {
        parent: parts[0].1.clone(),
        columns: parts
            .iter()
            .filter_map(|part| names.iter().position(|name| *name == part.2))
            .collect(),
        parent_columns: parts.iter().filter_map(|part| part.3.clone()).collect(),
    };
    Ok(found.chunk_by(|a, b| a.0 == b.0).map(reference).collect())
}
