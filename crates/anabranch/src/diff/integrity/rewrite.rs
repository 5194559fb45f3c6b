//! Has SQLite write the rows in which a volume differs from a sound one to a draft of that one.
//! A row that is left out here, as those of a search index are, only makes the two differ.

use std::sync::Arc;

use anabranch_store::{Draft, PAGE_SIZE, Result, Volume, interrupt};
use rusqlite::params_from_iter;

use super::walk::{Item, Walk};
use super::{HashSet, MAX_PAGES, RowKey, doubt, require};
use crate::diff::btree::decode;
use crate::diff::reading::{Readers, Record, VolumeReader};
use crate::diff::schema::{Content, Storage, Table};
use crate::sql::{Value, quote_identifier};

/// The sound volume comes first. The draft is never stored.
pub(super) fn changed_rows(
    readers: &Arc<Readers>,
    [sound, volume]: [&Volume; 2],
    walks: [&Walk<'_>; 2],
) -> Result<(Vec<RowKey>, Draft)> {
    let (source, target) = (readers.open(volume)?, readers.open_writable(&sound.for_scratch())?);
    let (schema, mut changed, mut room) = (&source.schema, Vec::new(), MAX_PAGES * PAGE_SIZE);
    for table in &schema.tables {
        if let Some(Content::External(name)) = table.content() {
            // SQLite may check the index against that table.
            let storage = schema.table(name).map(|it| &it.storage);
            let is_untouched = |root| !walks[0].trees.contains_key(root);
            require(matches!(storage, Some(Storage::Tree { root }) if is_untouched(root)))?;
        }
        let Storage::Tree { root } = &table.storage else { continue };
        let [Some(old), Some(new)] = walks.map(|walk| walk.trees.get(root)) else { continue };
        let mut keys = |items: &[Item], others: &[Item]| -> Result<Vec<_>> {
            let others: HashSet<_> = others.iter().collect();
            let own = items.iter().filter(|item| !others.contains(item));
            own.map(|item| key_of(table, item, &mut room)).collect()
        };
        let (removed, added) = (keys(old, new)?, keys(new, old)?);
        replace(table, [&source, &target], &removed, &added)?;
        changed.extend(removed.into_iter().chain(added).map(|key| (table.name.clone(), key)));
    }
    if schema.bookkeeping.iter().any(|name| name == "sqlite_sequence") {
        target.run("DELETE FROM main.sqlite_sequence")?;
        let insert = "INSERT INTO main.sqlite_sequence (name, seq, rowid) VALUES (?, ?, ?)";
        source.scan("SELECT rowid, name, seq FROM main.sqlite_sequence", &[], |row| {
            let values = row.values.into_iter().chain([row.rowid.into()]);
            Ok(target.prepare_cached(insert)?.execute(params_from_iter(values))? == 1)
        })?;
    }
    Ok((changed, target.commit(None)?))
}

/// Takes the row's size from `room`.
fn key_of(table: &Table, item: &Item, room: &mut usize) -> Result<Vec<Value>> {
    let Item::Row { rowid, length, record, .. } = item else { return Err(doubt()) };
    *room = room.checked_sub(*length).ok_or_else(doubt)?;
    match table.rowid {
        Some(_) => Ok(vec![(*rowid).into()]),
        None => decode(record, table.key.len()).ok_or_else(doubt)?.into_iter().collect(),
    }
}

/// All deletions come first, since rows may have swapped their unique values.
fn replace(
    table: &Table,
    [source, target]: [&VolumeReader; 2],
    removed: &[Vec<Value>],
    added: &[Vec<Value>],
) -> Result<()> {
    let name = quote_identifier(&table.name);
    let condition =
        table.rowid.as_ref().map_or_else(|| table.key_condition(), |it| format!("{it} = ?"));
    let mut delete =
        target.prepare_cached(&format!("DELETE FROM main.{name} WHERE {condition}"))?;
    for key in removed {
        interrupt::check()?;
        delete.execute(params_from_iter(key))?;
    }

    let stored = table.columns.iter().filter(|column| !column.generated);
    let hidden_rowid = table.rowid.clone().filter(|_| !table.key_is_rowid);
    let names: Vec<_> =
        stored.map(|column| quote_identifier(&column.name)).chain(hidden_rowid.clone()).collect();
    let (names, markers) = (names.join(", "), vec!["?"; names.len()].join(", "));
    let mut insert = target.prepare_cached(&format!(
        "INSERT OR ABORT INTO main.{name} ({names}) VALUES ({markers})"
    ))?;
    let select = table.select(&condition);
    for key in added {
        interrupt::check()?;
        let Record { rowid, values } = source.first(&select, key)?.ok_or_else(doubt)?;
        let stored = values.into_iter().zip(&table.columns).filter(|it| !it.1.generated);
        let values = stored.map(|it| it.0).chain(hidden_rowid.as_ref().map(|_| rowid.into()));
        insert.execute(params_from_iter(values))?;
    }
    Ok(())
}
