//! The parts of a diff, and the entries of the change feed.

use serde::Serialize;
use serde_json::Value as Json;

use super::object::Object;
use super::values::{Id, Row, Time};
use crate::diff::{self, Op, SchemaOp, TableCounts};
use crate::feed::{self, FeedItem};

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Change {
    pub table: String,
    pub op: Op,
    /// Null in a table without a key.
    pub key: Option<Row>,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

impl From<diff::Change> for Change {
    fn from(diff::Change { table, op, key, before, after }: diff::Change) -> Self {
        Self { table, op, key: key.map(Row), before: before.map(Row), after: after.map(Row) }
    }
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SchemaChange {
    pub op: SchemaOp,
    /// `table`, `column`, `index`, `view`, `trigger` or `rule`.
    pub kind: String,
    pub table: String,
    pub name: String,
    /// The definition, or in a rename the name.
    pub before: Option<String>,
    pub after: Option<String>,
}

impl From<diff::SchemaChange> for SchemaChange {
    fn from(
        diff::SchemaChange { op, kind, table, name, before, after }: diff::SchemaChange,
    ) -> Self {
        Self { op, kind, table, name, before, after }
    }
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Counts {
    pub table: String,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl From<TableCounts> for Counts {
    fn from(TableCounts { table, inserted, updated, deleted }: TableCounts) -> Self {
        Self { table, inserted, updated, deleted }
    }
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ThreadChange {
    pub id: String,
    pub op: Op,
    /// The parent's `checkpoint_id`, `checkpoints`, `updated_at` and `status`.
    pub before: Option<Row>,
    pub after: Option<Row>,
}

impl From<diff::ThreadChange> for ThreadChange {
    fn from(diff::ThreadChange { id, op, before, after }: diff::ThreadChange) -> Self {
        Self { id, op, before: before.map(Row), after: after.map(Row) }
    }
}

/// A store item's value, as `agent.store` shows it.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = Object))]
pub struct ItemValue(pub Json);

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ItemChange {
    pub namespace: Vec<String>,
    pub key: String,
    pub op: Op,
    /// The parent's value.
    pub before: Option<ItemValue>,
    pub after: Option<ItemValue>,
}

impl From<diff::ItemChange> for ItemChange {
    fn from(diff::ItemChange { key, op, before, after }: diff::ItemChange) -> Self {
        let [before, after] = [before, after].map(|side| side.map(|it| ItemValue(it.to_json())));
        Self { namespace: key.namespace, key: key.key, op, before, after }
    }
}

/// All of a diff but its rows, threads and items.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DiffSummary {
    pub schema: Vec<SchemaChange>,
    pub counts: Vec<Counts>,
    /// Of the threads and the store items, as the tables `agent.threads` and `agent.store`.
    pub agent_counts: Vec<Counts>,
}

#[derive(Debug, Serialize)]
pub struct FeedEntry {
    commit: Id,
    time: Time,
    #[serde(flatten)]
    item: Item,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Item {
    Row(Change),
    Schema { table: String, op: &'static str, schema: Object },
}

impl From<feed::FeedEntry> for FeedEntry {
    fn from(entry: feed::FeedEntry) -> Self {
        let item = match entry.item {
            FeedItem::Row(change) => Item::Row(change.into()),
            FeedItem::Schema(change) => Item::Schema {
                table: change.table.clone(),
                op: "schema",
                schema: Object::of(SchemaChange::from(change)).without(&["table"]),
            },
        };
        Self { commit: Id(entry.commit), time: Time(entry.time), item }
    }
}
