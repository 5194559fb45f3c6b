//! `DECLARE` and `FETCH`. A cursor's query runs at once, and its rows wait in memory.

use std::collections::HashMap;

use anabranch::Value;
use anabranch::budget::Held;

use super::Session;
use crate::command::Motion;
use crate::statement::Query;
use crate::translate::Verb;
use crate::{Column, Error, Result};

/// For all the cursors of a session.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Cursors(HashMap<String, Cursor>);

struct Cursor {
    columns: Vec<Column>,
    rows: Vec<Vec<Value>>,
    bytes: usize,
    _memory: Held,
    /// Counts from 1. It can also stand before the first row and after the last.
    position: i64,
    holds: bool,
    /// How many savepoints are older, until its transaction commits.
    depth: Option<usize>,
}

fn missing(name: &str) -> Error {
    Error::new("34000", format!("cursor \"{name}\" does not exist"))
}

impl Session {
    pub(super) fn declare(
        &mut self,
        name: &str,
        query: &Query,
        values: Vec<Value>,
        holds: bool,
    ) -> Result<String> {
        if !holds {
            self.require_block("DECLARE CURSOR")?;
        }
        if query.translation.verb != Verb::Select || query.translation.steps.len() > 1 {
            return Err(Error::unsupported("a cursor for a change of rows"));
        }
        if self.cursors.0.contains_key(name) {
            return Err(Error::new("42P03", format!("cursor \"{name}\" already exists")));
        }
        let others: usize = self.cursors.0.values().map(|cursor| cursor.bytes).sum();
        let (mut rows, mut bytes, mut memory) = (Vec::new(), 0, Held::default());
        let mut charge = |more| {
            bytes += more;
            if others + bytes <= MAX_BYTES {
                return Ok(memory.grow_to(2 * bytes)?);
            }
            Err(Error::new("54000", "the cursors of a session can hold 64 MiB of rows")
                .with_hint("A plain query streams its rows."))
        };
        charge(1024 + name.len())?;
        self.run(query, values, true, &mut |row| {
            charge(row.iter().map(Value::bytes).sum()).map(|()| rows.push(row))
        })?;
        let columns = query.translation.columns.clone().unwrap_or_default();
        let depth = Some(self.savepoint_depth());
        self.cursors.0.insert(
            name.into(),
            Cursor { columns, rows, bytes, _memory: memory, position: 0, holds, depth },
        );
        Ok("DECLARE CURSOR".into())
    }
}

impl Cursors {
    pub fn columns(&self, name: &str) -> Option<&[Column]> {
        self.0.get(name).map(|cursor| &cursor.columns[..])
    }

    /// Moves the cursor, and gives the rows that it passes or lands on.
    pub fn fetch(
        &mut self,
        name: &str,
        motion: Motion,
    ) -> Result<impl Iterator<Item = &Vec<Value>>> {
        let cursor = self.0.get_mut(name).ok_or_else(|| missing(name))?;
        let (from, end) = (cursor.position, cursor.rows.len() as i64 + 1);
        let to = match motion {
            Motion::Absolute(place @ ..0) => end.saturating_add(place),
            Motion::Absolute(place) => place,
            Motion::Rows(count) | Motion::Relative(count) => from.saturating_add(count),
        };
        let to = to.clamp(0, end);
        cursor.position = to;
        let (step, count) = match motion {
            Motion::Rows(count) if count != 0 => (count.signum(), (to - from).abs()),
            _ => (0, 1),
        };
        let rows = &cursor.rows;
        let places = (0..count).rev().map(move |left| to - step * left);
        Ok(places.filter_map(|place| rows.get(usize::try_from(place - 1).ok()?)))
    }

    /// `None` is all of them. Returns the command's tag.
    pub fn close(&mut self, name: Option<&str>) -> Result<&'static str> {
        let Some(name) = name else {
            self.0.clear();
            return Ok("CLOSE CURSOR ALL");
        };
        self.0.remove(name).map(|_| "CLOSE CURSOR").ok_or_else(|| missing(name))
    }

    pub fn commit(&mut self) {
        self.0.retain(|_, cursor| {
            cursor.depth = None;
            cursor.holds
        });
    }

    /// Closes those that were declared with `depth` savepoints or more.
    pub fn roll_back_to(&mut self, depth: usize) {
        self.0.retain(|_, cursor| cursor.depth < Some(depth));
    }

    pub fn release(&mut self, depth: usize) {
        self.0.values_mut().for_each(|cursor| cursor.depth = cursor.depth.min(Some(depth)));
    }
}
