//! The values of deferred writes. They leave out what their thread is known to have, so a checkpoint
//! of a long conversation holds little more than its new messages.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_store::{Error, Result};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

use crate::agent::parts::{MAX_MAP_DEPTH, Ref, inline_limit};
use crate::agent::split::{self, Item};
use crate::agent::stored::{Hash, Part, Stored};
use crate::agent::tables::{Tables, ThreadId};

/// Stored as its kind and its bytes.
pub(in crate::agent) struct Blob(pub Arc<Part>);

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.0.kind(), Bytes::new(self.0.bytes())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (kind, bytes) = <(&str, ByteBuf)>::deserialize(deserializer)?;
        Part::new(kind, bytes.into_vec()).map(Self).map_err(D::Error::custom)
    }
}

/// A [`Stored`].
#[derive(Serialize, Deserialize)]
pub(in crate::agent) enum Value {
    Part(Blob),
    /// A part that has a row in the thread.
    Row(Hash),
    List(Vec<Element>),
    Map(Vec<(String, Value)>),
    Snapshot(Box<Value>),
}

/// An [`Item`].
#[derive(Serialize, Deserialize)]
pub(in crate::agent) enum Element {
    Part(Blob),
    /// A part or a group that has a row in the thread.
    Row(Hash),
    Group(Hash, Vec<Element>),
}

/// Turns the values of one write into their deferred form.
pub(super) struct Packer<'a> {
    /// Rows that the thread has. Without them, a list stays as it is, for [`Value::into_whole`].
    pub rows: Option<&'a HashSet<Hash>>,
    /// The bytes of parts that may still be taken.
    pub room: &'a mut usize,
    /// Those that the values will name directly, once they are stored.
    pub named_rows: Vec<Hash>,
}

impl Packer<'_> {
    /// `None`, here and below, if it cannot be deferred.
    pub fn blob(&mut self, part: &Arc<Part>) -> Option<Blob> {
        *self.room = self.room.checked_sub(part.bytes().len() + part.kind().len() + 1)?;
        Some(Blob(part.clone()))
    }

    pub fn value(&mut self, value: &Stored, depth: usize) -> Option<Value> {
        if depth > MAX_MAP_DEPTH {
            return None;
        }
        Some(match value {
            Stored::Part(part) => {
                self.named_rows.extend(has_row(part).then_some(part.hash));
                match has_row(part) && self.is_stored(&part.hash) {
                    true => Value::Row(part.hash),
                    false => Value::Part(self.blob(part)?),
                }
            }
            Stored::List(parts) => {
                let items = match self.rows {
                    Some(_) => split::grouped(parts),
                    None => parts.iter().map(Item::Part).collect(),
                };
                self.named_rows.extend(items.iter().map(Item::hash));
                Value::List(self.elements(&items)?)
            }
            Stored::Map(entries) => {
                let entry = |(key, value): &(String, Stored)| {
                    Some((key.clone(), self.value(value, depth + 1)?))
                };
                Value::Map(entries.iter().map(entry).collect::<Option<_>>()?)
            }
            Stored::Snapshot(value) => Value::Snapshot(Box::new(self.value(value, depth + 1)?)),
            Stored::Transcript { .. } => return None,
        })
    }

    fn elements(&mut self, items: &[Item<'_>]) -> Option<Vec<Element>> {
        let element = |item: &Item<'_>| match item {
            Item::Part(part) if !self.is_stored(&part.hash) => self.blob(part).map(Element::Part),
            Item::Group(hash, items) if !self.is_stored(hash) => {
                Some(Element::Group(*hash, self.elements(items)?))
            }
            _ => Some(Element::Row(*item.hash())),
        };
        items.iter().map(element).collect()
    }

    fn is_stored(&self, hash: &Hash) -> bool {
        self.rows.is_some_and(|rows| rows.contains(hash))
    }
}

fn has_row(part: &Part) -> bool {
    part.bytes().len() > inline_limit(part)
}

/// Adds the rows that `value` names directly, once it is stored.
pub(super) fn add_named_rows(value: &Stored, rows: &mut Vec<Hash>) {
    match value {
        Stored::Part(part) => rows.extend(has_row(part).then_some(part.hash)),
        Stored::List(parts) => rows.extend(split::grouped(parts).iter().map(Item::hash)),
        Stored::Map(entries) => entries.iter().for_each(|(_, value)| add_named_rows(value, rows)),
        Stored::Snapshot(value) => add_named_rows(value, rows),
        Stored::Transcript { .. } => {}
    }
}

impl Element {
    fn item(&self) -> Item<'_> {
        match self {
            Self::Part(part) => Item::Part(&part.0),
            Self::Row(hash) => Item::Stored(hash),
            Self::Group(hash, all) => Item::Group(*hash, all.iter().map(Self::item).collect()),
        }
    }
}

impl Value {
    /// For one that leaves nothing out.
    pub fn into_whole(self) -> Result<Stored> {
        let is_partial = || Error::corrupt("a deferred task's write lacks a part of its value");
        Ok(match self {
            Self::Part(part) => Stored::Part(part.0),
            Self::Row(_) => return Err(is_partial()),
            Self::List(elements) => {
                let part = |element| match element {
                    Element::Part(part) => Ok(part.0),
                    _ => Err(is_partial()),
                };
                Stored::List(elements.into_iter().map(part).collect::<Result<Vec<_>>>()?.into())
            }
            Self::Map(entries) => {
                let entries = entries.into_iter().map(|(key, it)| Ok((key, it.into_whole()?)));
                Stored::Map(entries.collect::<Result<_>>()?)
            }
            Self::Snapshot(value) => Stored::Snapshot(Box::new(value.into_whole()?)),
        })
    }
}

impl Tables<'_> {
    pub(super) fn store_deferred(&self, thread: ThreadId, value: &Value) -> Result<Ref> {
        Ok(match value {
            Value::Part(part) => self.store(thread, &Stored::Part(part.0.clone()))?,
            Value::Row(hash) => Ref::Part(self.store_item(thread, &Item::Stored(hash))?),
            Value::List(elements) => {
                let numbers = elements.iter().map(|it| self.store_item(thread, &it.item()));
                Ref::List(numbers.collect::<Result<_>>()?)
            }
            Value::Map(entries) => {
                let entry =
                    |(key, it): &(String, _)| Ok((key.clone(), self.store_deferred(thread, it)?));
                Ref::Map(entries.iter().map(entry).collect::<Result<_>>()?)
            }
            Value::Snapshot(value) => Ref::Snapshot(Box::new(self.store_deferred(thread, value)?)),
        })
    }
}
