//! The changes of `agent.*` and `system.audit`. A diff of the stored tables says which threads and
//! items to look at, and the rows that SQL would show of those are then compared.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use anabranch_store::{BranchView, Position, Result};

use super::selection::OWN_TABLES;
use super::{FeedItem, Items, Subscription};
use crate::agent::ItemKey;
use crate::diff::{Change, Comparison, Op, Row};
use crate::rights::{AUDIT, Columns, Object, Privilege, Rights, STORE, Within};
use crate::sql::{Cells, Value};
use crate::system_tables;

/// The states of a long thread are read about this many bytes at a time.
const BYTES_PER_SLICE: usize = 8 << 20;

/// A followed table, as far as the caller may read it.
struct VisibleTable {
    table: &'static str,
    key: &'static [&'static str],
    columns: Arc<[String]>,
}

impl VisibleTable {
    fn new(table: &'static str, is_shown: impl Fn(&str) -> bool) -> Option<Self> {
        let key = OWN_TABLES.iter().find(|it| it.0 == table)?.1;
        let columns = system_tables::columns_of(table).iter().filter(|it| is_shown(it.0));
        let columns = columns.map(|it| it.0.to_owned()).collect();
        key.iter().all(|part| is_shown(part)).then_some(Self { table, key, columns })
    }

    fn within(table: &'static str, rights: &Rights, within: Within<'_>) -> Option<Self> {
        let object = |column| Object::Table(table, Columns::One(column), within);
        let shown: Vec<_> = system_tables::columns_of(table).iter().map(|it| it.0).collect();
        let shown: Vec<_> =
            shown.into_iter().filter(|it| rights.allows(Privilege::Read, object(it))).collect();
        Self::new(table, |column| shown.contains(&column))
    }

    fn key_of(&self, cells: &Cells) -> Result<Row> {
        self.key.iter().map(|name| Ok(((*name).to_owned(), cells(name)?))).collect()
    }

    fn change(&self, sides: [Option<&Cells>; 2]) -> Result<Option<Change>> {
        let row = |cells: &Cells| -> Result<Row> {
            let values = self.columns.iter().map(|name| cells(name)).collect::<Result<_>>()?;
            Ok(Row { columns: self.columns.clone(), values })
        };
        let Some(any) = sides[0].or(sides[1]) else { return Ok(None) };
        let (before, after) = (sides[0].map(row).transpose()?, sides[1].map(row).transpose()?);
        let (op, key) = (Op::of(before.as_ref(), after.as_ref()), Some(self.key_of(any)?));
        Ok((before != after).then(|| Change { table: self.table.into(), op, key, before, after }))
    }
}

/// Two versions of the agent's tables.
struct Versions {
    subscription: Subscription,
    rights: Rights,
    sides: [Option<BranchView>; 2],
    /// The ids of the checkpoints whose own rows or writes differ.
    touched: HashSet<String>,
}

/// One table of one thread, from its row `skip` on.
struct Slice(&'static str, String, usize);

fn text_of(value: &Value) -> String {
    if let Value::Text(text) = value { text.clone() } else { String::new() }
}

impl Versions {
    /// Fills `touched`, and gives the threads and items that may differ.
    fn compare_stored(&mut self) -> Result<(BTreeSet<String>, Vec<ItemKey>)> {
        let (agents, wants_items) =
            (&self.subscription.context.agents, self.subscription.selection.has(STORE));
        let (older, newer) = match &self.sides {
            [Some(older), Some(newer)] => (older, newer),
            [_, newer] => {
                return agents.read(newer.as_ref().expect("there is always a newer"), |tables| {
                    let items = if wants_items { tables.item_keys(None)? } else { Vec::new() };
                    Ok((tables.thread_names(None)?.into_iter().collect(), items))
                });
            }
        };
        let stored =
            Comparison::new(&self.subscription.agent_readers, &older.agent()?, &newer.agent()?)?;
        let (mut threads, mut items) = (BTreeSet::new(), BTreeSet::new());
        for (index, pair) in stored.pairs.iter().enumerate() {
            let (table, name) = (pair.table(), pair.table().name.as_str());
            let column = match name {
                "threads" => table.column("name"),
                "checkpoints" => table.column("id"),
                "writes" => table.column("checkpoint"),
                "items" if wants_items => table.column("id"),
                _ => None,
            };
            let Some(column) = column else { continue };
            for change in stored.rows(index)? {
                let change = change?;
                for (view, record) in [(older, change.before), (newer, change.after)] {
                    match record.as_ref().map(|record| &record.values[column]) {
                        Some(&Value::Integer(id)) => {
                            let found = agents.read(view, |tables| tables.item_keys(Some(id)))?;
                            items.extend(found.into_iter().map(|it| (it.namespace, it.key)));
                        }
                        Some(value) if name == "threads" => _ = threads.insert(text_of(value)),
                        value => self.touched.extend(value.map(text_of)),
                    }
                }
            }
        }
        Ok((
            threads,
            items.into_iter().map(|(namespace, key)| ItemKey { namespace, key }).collect(),
        ))
    }

    /// Also gives the slice that follows, if there is one.
    fn thread_changes(&self, slice: Slice) -> Result<(Vec<Change>, Option<Slice>)> {
        let (Slice(table, thread, skip), mut changes) = (slice, Vec::new());
        let Some(visible) = VisibleTable::within(table, &self.rights, Within::Thread(&thread))
        else {
            return Ok((changes, None));
        };
        let (mut places, mut rows) = (BTreeMap::new(), Vec::<[Option<Cells>; 2]>::new());
        for (side, view) in self.sides.iter().enumerate() {
            let Some(view) = view else { continue };
            for cells in
                system_tables::rows_of_thread(&self.subscription.context, view, table, &thread)?
            {
                let cells = cells?;
                let place =
                    *places.entry(visible.key_of(&cells)?.to_string()).or_insert(rows.len());
                rows.resize_with(rows.len().max(place + 1), Default::default);
                rows[place][side] = Some(cells);
            }
        }
        let mut bytes = 0;
        for (place, [before, after]) in rows.iter().enumerate().skip(skip) {
            if bytes > BYTES_PER_SLICE {
                return Ok((changes, Some(Slice(table, thread, place))));
            }
            if let (Some(cells), Some(_), "agent.checkpoints" | "agent.writes") =
                (before, after, table)
                && !self.touched.contains(&text_of(&cells("checkpoint_id")?))
            {
                continue;
            }
            let change = visible.change([before.as_ref(), after.as_ref()])?;
            bytes += change.as_ref().map_or(0, Change::bytes);
            changes.extend(change);
        }
        if !changes.is_empty() {
            self.rights.note_read(&self.subscription.view.name, table, Some(&thread));
        }
        Ok((changes, None))
    }

    fn item_change(&self, key: &ItemKey) -> Result<Option<Change>> {
        let Some(visible) =
            VisibleTable::within(STORE, &self.rights, Within::Namespace(&key.namespace))
        else {
            return Ok(None);
        };
        self.rights.note_read(&self.subscription.view.name, STORE, None);
        let [before, after] = self.sides.each_ref().map(|view| match view {
            Some(view) => {
                self.subscription.context.agents.read(view, |tables| tables.stored_item(key))
            }
            None => Ok(None),
        });
        let [before, after] = [before?, after?].map(|item| item.map(system_tables::item_cells));
        visible.change([before.as_ref(), after.as_ref()])
    }
}

impl Subscription {
    pub(super) fn agent_items(&self, from: Option<&Position>, to: &Position) -> Result<Items> {
        let rights = self
            .context
            .caller
            .rights_from(&self.context.caller.rights_source(&self.view, true))?;
        let sides = [from.map(|it| self.view.as_at(it)).transpose()?, Some(self.view.as_at(to)?)];
        let mut versions =
            Versions { subscription: self.clone(), rights, sides, touched: HashSet::new() };
        let (threads, items) = versions.compare_stored()?;
        let tables = OWN_TABLES.iter().filter(|it| it.1[0] == "thread_id").map(|it| it.0);
        let tables: Vec<_> = tables.filter(|table| self.selection.has(table)).collect();
        let mut slices = threads.into_iter().flat_map(move |thread| {
            tables.clone().into_iter().map(move |table| Slice(table, thread.clone(), 0))
        });
        let (mut items, mut rest) = (items.into_iter(), None);
        let groups = std::iter::from_fn(move || {
            Some(match rest.take().or_else(|| slices.next()) {
                Some(slice) => versions.thread_changes(slice).map(|(changes, next)| {
                    rest = next;
                    changes
                }),
                None => versions.item_change(&items.next()?).map(Vec::from_iter),
            })
        });
        Ok(Box::new(groups.flat_map(|group| match group {
            Ok(changes) => changes.into_iter().map(|it| Ok(FeedItem::Row(it))).collect(),
            Err(error) => vec![Err(error)],
        })))
    }

    /// Reading them is not audited, since each read would make another entry to read.
    pub(super) fn audit_items(&self, seen: u64, last: u64) -> Result<Items> {
        let rights = self.context.caller.on(&self.view)?;
        let visible = VisibleTable::new(AUDIT, |_| true).expect("it is one of our tables");
        let is_shown = rights.allows(Privilege::Read, Object::table(AUDIT));
        let entries = self.context.store.audit_entries_after(seen)?.take_while(move |entry| {
            is_shown && entry.as_ref().map_or(true, |it| it.anchor.number() <= last)
        });
        let changes = entries.map(move |entry| {
            let entry = entry?;
            let cells = rights.may_audit(entry.event.branch.as_deref());
            visible.change([None, cells.then(|| system_tables::audit_cells(entry)).as_ref()])
        });
        Ok(Box::new(changes.filter_map(|it| it.map(|it| it.map(FeedItem::Row)).transpose())))
    }
}
