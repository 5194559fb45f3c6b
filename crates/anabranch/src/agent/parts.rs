//! A thread's values, each piece stored once and found by its hash.
//!
//! Rows refer to each other by their small number within the thread. There are no reference
//! counts: whatever deletes checkpoints marks and sweeps the thread.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_store::{Error, IdHasher, Result, Store, decode, encode};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use super::split::{self, Item, MAX_ROW_BYTES};
use super::stored::{Domain, Hash, Part, Stored, hash};
use super::tables::{Tables, ThreadId};

/// A value this small, such as the ref of a workspace, is cheaper to repeat than to look up.
const INLINE_BYTES: usize = 48;
const INSERTS_PER_WEIGHING: u8 = 16;
pub(super) const MAX_MAP_DEPTH: usize = 16;

/// Messages are looked for among a thread's rows, so even the shortest gets one.
pub(super) fn inline_limit(part: &Part) -> usize {
    let has = |key: &[u8]| part.bytes().windows(key.len()).any(|it| it == key);
    let is_inlined = part.bytes().len() <= INLINE_BYTES && !has(b"content") && !has(b"tool_calls");
    if is_inlined { INLINE_BYTES } else { 0 }
}

pub(super) type Number = u32;

/// A [`Stored`] as it stands in a checkpoint's or a write's row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Ref {
    Inline(String, #[serde(with = "serde_bytes")] Vec<u8>),
    Part(Number),
    /// Parts, and groups that expand to parts.
    List(Vec<Number>),
    Map(Vec<(String, Ref)>),
    Snapshot(Box<Ref>),
    Transcript(String, i64),
}

#[derive(Serialize, Deserialize)]
enum Row<'a> {
    /// A part's kind, and its bytes: literal ones, each followed by those of a `Bytes` row.
    Value(&'a str, #[serde(borrow)] Vec<(&'a Bytes, Option<Number>)>),
    Bytes(#[serde(with = "serde_bytes")] &'a [u8]),
    Group(Vec<Number>),
    /// `Bytes` rows that together are the encoding of a row too long to keep whole.
    Chunked(Vec<Number>),
}

type Parts = Arc<[Arc<Part>]>;

#[derive(Clone)]
struct ByBytes;

impl Weighter<Hash, Parts> for ByBytes {
    fn weight(&self, _: &Hash, parts: &Parts) -> u64 {
        parts.iter().map(|part| part.bytes().len() as u64 + 128).sum()
    }
}

/// Parts and expanded groups by hash, so that reading a long list reads only its newest rows.
/// Pages have whatever room it does not use.
pub(super) struct PartCache(Cache<Hash, Parts, ByBytes, IdHasher>, Store);

impl PartCache {
    pub fn new(store: Store, bytes: usize) -> Self {
        let (entries, hasher) = ((bytes / 2048).clamp(1, 1 << 20), IdHasher::default());
        Self(Cache::with(entries, bytes as u64, ByBytes, hasher, Default::default()), store)
    }

    fn insert(&self, hash: Hash, parts: Parts) {
        let is_large = ByBytes.weight(&hash, &parts) > MAX_ROW_BYTES as u64;
        self.0.insert(hash, parts);
        // Adding up the weight takes every lock of the cache.
        if is_large || hash[1].is_multiple_of(INSERTS_PER_WEIGHING) {
            self.1.share_cache(self.0.weight() as usize);
        }
    }
}

fn row_id(thread: ThreadId, number: Number) -> i64 {
    thread << 32 | i64::from(number)
}

fn misplaced(number: Number) -> Error {
    Error::corrupt(format_args!("part {number} of a thread is missing or of the wrong sort"))
}

impl Tables<'_> {
    pub(super) fn store(&self, thread: ThreadId, value: &Stored) -> Result<Ref> {
        self.store_nested(thread, value, 0)
    }

    /// For values that differ in every checkpoint, such as its metadata.
    pub(super) fn store_unshared(&self, thread: ThreadId, part: &Arc<Part>) -> Result<Ref> {
        self.store_part(thread, part, MAX_ROW_BYTES / 2)
    }

    fn store_part(&self, thread: ThreadId, part: &Arc<Part>, inline_bytes: usize) -> Result<Ref> {
        if part.bytes().len() <= inline_bytes {
            return Ok(Ref::Inline(part.kind().to_owned(), part.bytes().to_vec()));
        }
        self.store_item(thread, &Item::Part(part)).map(Ref::Part)
    }

    fn store_nested(&self, thread: ThreadId, value: &Stored, depth: usize) -> Result<Ref> {
        if depth > MAX_MAP_DEPTH {
            return Err(Error::limit(format!("split values can nest {MAX_MAP_DEPTH} deep")));
        }
        let nested = |value| self.store_nested(thread, value, depth + 1);
        Ok(match value {
            Stored::Part(part) => self.store_part(thread, part, inline_limit(part))?,
            Stored::List(parts) => Ref::List(self.store_items(thread, &split::grouped(parts))?),
            Stored::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| Ok((key.clone(), nested(value)?)));
                Ref::Map(entries.collect::<Result<_>>()?)
            }
            Stored::Snapshot(value) => Ref::Snapshot(Box::new(nested(value)?)),
            Stored::Transcript { id, head } => Ref::Transcript(id.clone(), *head),
        })
    }

    fn store_items(&self, thread: ThreadId, items: &[Item<'_>]) -> Result<Vec<Number>> {
        items.iter().map(|item| self.store_item(thread, item)).collect()
    }

    pub(super) fn store_item(&self, thread: ThreadId, item: &Item<'_>) -> Result<Number> {
        self.find_or_insert(thread, item.hash(), || {
            let row = match item {
                Item::Stored(_) => return Err(Error::corrupt("a thread lacks one of its parts")),
                Item::Group(_, items) => Row::Group(self.store_items(thread, items)?),
                Item::Part(part) => {
                    let (bytes, mut pieces, mut from) = (part.bytes(), Vec::new(), 0);
                    let strings =
                        part.kind().ends_with("msgpack").then(|| split::long_strings(bytes));
                    for string in strings.unwrap_or_default() {
                        let text = &bytes[string.clone()];
                        let body = || self.within_row_size(thread, &Row::Bytes(text));
                        let number =
                            self.find_or_insert(thread, &hash(Domain::Bytes, &[text]), body)?;
                        pieces.push((Bytes::new(&bytes[from..string.start]), Some(number)));
                        from = string.end;
                    }
                    pieces.push((Bytes::new(&bytes[from..]), None));
                    Row::Value(part.kind(), pieces)
                }
            };
            self.within_row_size(thread, &row)
        })
    }

    fn within_row_size(&self, thread: ThreadId, row: &Row<'_>) -> Result<Vec<u8>> {
        let body = encode(row);
        if body.len() <= MAX_ROW_BYTES {
            return Ok(body);
        }
        let store = |chunk| {
            self.find_or_insert(thread, &hash(Domain::Bytes, &[chunk]), || {
                Ok(encode(&Row::Bytes(chunk)))
            })
        };
        Ok(encode(&Row::Chunked(split::chunks(&body).map(store).collect::<Result<_>>()?)))
    }

    fn find_or_insert(
        &self,
        thread: ThreadId,
        hash: &Hash,
        body: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Number> {
        let find = "SELECT number FROM part_hashes WHERE thread = ? AND hash = ?";
        if let Some(number) =
            self.db.prepare_cached(find)?.query_row((thread, hash), |row| row.get(0)).optional()?
        {
            return Ok(number);
        }
        let body = body()?;
        let highest = "SELECT ifnull(max(id) - ?1, 0) FROM parts WHERE id BETWEEN ?1 AND ?2";
        let highest: Number =
            self.db.prepare_cached(highest)?.query_row(Self::row_ids(thread), |row| row.get(0))?;
        let number =
            highest.checked_add(1).ok_or_else(|| Error::limit("a thread can hold 2^32 values"))?;
        self.execute("INSERT INTO parts VALUES (?, ?, ?)", (row_id(thread, number), hash, body))?;
        self.execute("INSERT INTO part_hashes VALUES (?, ?, ?)", (thread, hash, number))?;
        Ok(number)
    }

    pub(super) fn row_ids(thread: ThreadId) -> (i64, i64) {
        (row_id(thread, 0), row_id(thread, Number::MAX))
    }

    pub(super) fn load(&self, thread: ThreadId, value: &Ref) -> Result<Stored> {
        Ok(match value {
            Ref::Inline(..) | Ref::Part(_) => Stored::Part(self.load_part(thread, value)?),
            Ref::List(numbers) => Stored::List(self.expand_all(thread, numbers)?.into()),
            Ref::Map(entries) => {
                let entries =
                    entries.iter().map(|(key, value)| Ok((key.clone(), self.load(thread, value)?)));
                Stored::Map(entries.collect::<Result<_>>()?)
            }
            Ref::Snapshot(value) => Stored::Snapshot(Box::new(self.load(thread, value)?)),
            Ref::Transcript(id, head) => Stored::Transcript { id: id.clone(), head: *head },
        })
    }

    pub(super) fn load_part(&self, thread: ThreadId, value: &Ref) -> Result<Arc<Part>> {
        match value {
            Ref::Inline(kind, bytes) => Part::new(kind, bytes.clone()),
            Ref::Part(number) => {
                self.expand(thread, *number)?.first().cloned().ok_or_else(|| misplaced(*number))
            }
            _ => Err(Error::corrupt("a checkpoint has a list where one value belongs")),
        }
    }

    fn expand_all(&self, thread: ThreadId, numbers: &[Number]) -> Result<Vec<Arc<Part>>> {
        let mut parts = Vec::new();
        for number in numbers {
            parts.extend_from_slice(&self.expand(thread, *number)?);
        }
        Ok(parts)
    }

    fn expand(&self, thread: ThreadId, number: Number) -> Result<Parts> {
        let (hash, body) = self.read_row(thread, number)?;
        if let Some(parts) = self.cache.0.get(&hash) {
            return Ok(parts);
        }
        let parts: Parts = match decode(&self.unchunked(thread, body)?)? {
            Row::Group(numbers) => self.expand_all(thread, &numbers)?.into(),
            Row::Value(kind, pieces) => [self.join(thread, hash, kind, &pieces)?].into(),
            _ => return Err(misplaced(number)),
        };
        self.cache.insert(hash, parts.clone());
        Ok(parts)
    }

    fn join(
        &self,
        thread: ThreadId,
        hash: Hash,
        kind: &str,
        pieces: &[(&Bytes, Option<Number>)],
    ) -> Result<Arc<Part>> {
        let mut bytes = Vec::new();
        let literal_bytes: usize = pieces.iter().map(|(literal, _)| literal.len()).sum();
        for (literal, string) in pieces {
            match string {
                Some(number) => self.with_bytes(thread, *number, &mut |text| {
                    bytes.reserve(text.len() + literal_bytes);
                    bytes.extend_from_slice(literal);
                    bytes.extend_from_slice(text);
                })?,
                None => bytes.extend_from_slice(literal),
            }
        }
        // The caches count only its length.
        bytes.shrink_to_fit();
        Ok(Arc::new(Part::with_hash(hash, kind, bytes)))
    }

    /// Gives `take` the contents of a `Bytes` row.
    fn with_bytes(
        &self,
        thread: ThreadId,
        number: Number,
        take: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let select = "SELECT body FROM parts WHERE id = ?";
        let chunks = self.row(select, [row_id(thread, number)], |row| {
            match decode(row.get_ref(0)?.as_blob().map_err(Error::corrupt)?)? {
                Row::Bytes(bytes) => take(bytes),
                Row::Chunked(chunks) => return Ok(Some(chunks)),
                _ => return Err(misplaced(number)),
            }
            Ok(None)
        })?;
        if let Some(chunks) = chunks.ok_or_else(|| misplaced(number))? {
            let body = self.concatenated(thread, chunks)?;
            let Row::Bytes(bytes) = decode(&body)? else { return Err(misplaced(number)) };
            take(bytes);
        }
        Ok(())
    }

    fn unchunked(&self, thread: ThreadId, body: Vec<u8>) -> Result<Vec<u8>> {
        let Row::Chunked(chunks) = decode(&body)? else { return Ok(body) };
        self.concatenated(thread, chunks)
    }

    fn concatenated(&self, thread: ThreadId, chunks: Vec<Number>) -> Result<Vec<u8>> {
        let mut whole = Vec::new();
        for chunk in chunks {
            self.with_bytes(thread, chunk, &mut |bytes| whole.extend_from_slice(bytes))?;
        }
        Ok(whole)
    }

    fn read_row(&self, thread: ThreadId, number: Number) -> Result<(Hash, Vec<u8>)> {
        let mut select = self.db.prepare_cached("SELECT hash, body FROM parts WHERE id = ?")?;
        let row = select.query_row([row_id(thread, number)], |row| Ok((row.get(0)?, row.get(1)?)));
        row.optional()?.ok_or_else(|| misplaced(number))
    }

    /// Calls `visit` with each distinct value of a thread, oldest first.
    pub(super) fn each_part(
        &self,
        thread: ThreadId,
        mut visit: impl FnMut(Number, &Part),
    ) -> Result<()> {
        let mut select =
            self.db.prepare_cached("SELECT id, hash, body FROM parts WHERE id BETWEEN ? AND ?")?;
        for row in select.query_map(Self::row_ids(thread), |row| row.try_into())? {
            let (id, hash, body): (i64, _, _) = row?;
            if let Row::Value(kind, pieces) = decode(&self.unchunked(thread, body)?)? {
                visit(id as Number, &*self.join(thread, hash, kind, &pieces)?);
            }
        }
        Ok(())
    }

    /// The rows that `values` need. Fails if one is missing.
    pub(super) fn rows_in_use(
        &self,
        thread: ThreadId,
        mut values: Vec<Ref>,
    ) -> Result<HashSet<Number>> {
        let mut pending = Vec::new();
        while let Some(value) = values.pop() {
            match value {
                Ref::Inline(..) | Ref::Transcript(..) => {}
                Ref::Part(number) => pending.push(number),
                Ref::List(numbers) => pending.extend(numbers),
                Ref::Map(entries) => values.extend(entries.into_iter().map(|(_, value)| value)),
                Ref::Snapshot(value) => values.push(*value),
            }
        }
        let mut in_use = HashSet::new();
        while let Some(number) = pending.pop() {
            if !in_use.insert(number) {
                continue;
            }
            let body = self.read_row(thread, number)?.1;
            if let Row::Chunked(chunks) = decode(&body)? {
                pending.extend(chunks);
            }
            match decode(&self.unchunked(thread, body)?)? {
                Row::Value(_, pieces) => pending.extend(pieces.iter().filter_map(|piece| piece.1)),
                Row::Group(numbers) => pending.extend(numbers),
                Row::Bytes(_) | Row::Chunked(_) => {}
            }
        }
        Ok(in_use)
    }

    pub(super) fn delete_rows_except(
        &self,
        thread: ThreadId,
        keep: &HashSet<Number>,
    ) -> Result<()> {
        let select = "SELECT hash, number FROM part_hashes WHERE thread = ?";
        let rows: Vec<(Hash, Number)> =
            self.rows(select, [thread], |row| Ok((row.get(0)?, row.get(1)?)))?;
        for (hash, number) in rows.into_iter().filter(|(_, number)| !keep.contains(number)) {
            self.execute("DELETE FROM parts WHERE id = ?", [row_id(thread, number)])?;
            self.execute("DELETE FROM part_hashes WHERE thread = ? AND hash = ?", (thread, hash))?;
        }
        Ok(())
    }
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Ref>("Reference");
    assert_reads_format_1::<Row<'_>>("PartRow");
}
