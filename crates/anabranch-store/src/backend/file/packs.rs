//! Objects in the outer file. Neighbours from one batch share a row, a *pack*, keyed by the id of
//! the first: a small commit is one insert, and objects of half a page do not waste the other half.

use std::ops::Range;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Row};

use crate::backend::ObjectId;
use crate::{Error, Result, fixed};

const PACK_BYTES: usize = 16 << 10;
/// Opening a blob costs more than reading a pack that fits in a page.
const SELECT_SMALL_PACK: &str = "SELECT first, directory, iif(length(data) <= 4000, data, NULL)
    FROM packs_v2 WHERE first <= ? ORDER BY first DESC LIMIT 1";
const SELECT_PACK: &str =
    "SELECT first, directory, data FROM packs_v2 WHERE first <= ? ORDER BY first DESC LIMIT 1";

/// The slot and length of each object in a pack.
type Directory = Vec<(u16, u32)>;

fn key(id: ObjectId) -> i64 {
    id.bits() as i64
}

fn blob<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a [u8]> {
    row.get_ref(column)?.as_blob().map_err(|_| Error::corrupt("a pack holds no bytes"))
}

fn directory(row: &Row<'_>) -> Result<impl Iterator<Item = (ObjectId, usize)>> {
    let first = ObjectId::from_bits(row.get::<_, i64>(0)? as u64);
    let batch = first.ok_or_else(|| Error::corrupt("a pack has no batch number"))?.batch();
    let entries = fixed::decode::<Directory>(blob(row, 1)?)?.into_iter();
    Ok(entries.map(move |(slot, length)| (ObjectId::new(batch, slot), length as usize)))
}

fn cut_short(id: ObjectId) -> Error {
    Error::corrupt(format_args!("object {id} is cut short"))
}

fn contents<'a>(row: &'a Row<'_>) -> Result<Vec<(ObjectId, &'a [u8])>> {
    let mut data = blob(row, 2)?;
    directory(row)?
        .map(|(id, length)| match data.split_off(..length) {
            Some(bytes) => Ok((id, bytes)),
            None => Err(cut_short(id)),
        })
        .collect()
}

/// `objects` ascend by id.
pub(super) fn insert(outer: &Connection, objects: &[(ObjectId, impl AsRef<[u8]>)]) -> Result<()> {
    let mut insert = outer.prepare_cached("INSERT INTO packs_v2 VALUES (?, ?, ?)")?;
    for mut batch in objects.chunk_by(|a, b| a.0.batch() == b.0.batch()) {
        while let Some(&(first, _)) = batch.first() {
            let (mut directory, mut data) = (Directory::new(), Vec::new());
            while data.len() < PACK_BYTES
                && let Some((id, bytes)) = batch.split_off_first()
            {
                directory.push((id.slot(), bytes.as_ref().len() as u32));
                data.extend_from_slice(bytes.as_ref());
            }
            insert.execute((key(first), fixed::encode(&directory), data))?;
        }
    }
    Ok(())
}

/// One that was read whole, since its objects are often read together.
pub(super) struct Pack {
    places: Vec<(ObjectId, Range<usize>)>,
    data: Vec<u8>,
}

impl Pack {
    pub fn get(&self, id: ObjectId) -> Option<&[u8]> {
        self.data.get(place_of(id, &self.places)?)
    }
}

fn place_of(id: ObjectId, places: &[(ObjectId, Range<usize>)]) -> Option<Range<usize>> {
    places.iter().find(|(found, _)| *found == id).map(|(_, place)| place.clone())
}

/// The object, with its pack if that fits in a page, as that of a small commit does, or if the caller
/// is scanning.
pub(super) fn read(
    outer: &Connection,
    id: ObjectId,
    is_scanning: bool,
) -> Result<Option<(Vec<u8>, Option<Pack>)>> {
    let mut select = outer.prepare_cached(SELECT_SMALL_PACK)?;
    let mut rows = select.query([key(id)])?;
    let Some(row) = rows.next()? else { return Ok(None) };
    let mut end = 0;
    let mut next = |length| {
        end += length;
        end - length..end
    };
    let places: Vec<_> = directory(row)?.map(|(id, length)| (id, next(length))).collect();
    let Some(place) = place_of(id, &places) else { return Ok(None) };
    if let ValueRef::Blob(data) = row.get_ref(2)? {
        let bytes = data.get(place).ok_or_else(|| cut_short(id))?.to_vec();
        return Ok(Some((bytes, Some(Pack { places, data: data.to_vec() }))));
    }
    // The statement is still open, so this is the row that it found.
    let data = outer.blob_open(c"main", c"packs_v2", c"data", row.get(0)?, true)?;
    if place.end > data.len() {
        return Err(cut_short(id));
    }
    if is_scanning && data.len() <= 2 * PACK_BYTES {
        let mut whole = vec![0; data.len()];
        data.read_at_exact(&mut whole, 0)?;
        return Ok(Some((whole[place].to_vec(), Some(Pack { places, data: whole }))));
    }
    let mut bytes = vec![0; place.len()];
    data.read_at_exact(&mut bytes, place.start)?;
    Ok(Some((bytes, None)))
}

pub(super) fn list(outer: &Connection) -> Result<Vec<ObjectId>> {
    let mut select =
        outer.prepare_cached("SELECT first, directory FROM packs_v2 ORDER BY first")?;
    let mut rows = select.query([])?;
    let mut ids = Vec::new();
    while let Some(row) = rows.next()? {
        ids.extend(directory(row)?.map(|(id, _)| id));
    }
    Ok(ids)
}

/// `dead` ascends. It is taken from the back, so each look-up finds the last pack that it touches.
pub(super) fn remove(outer: &Connection, mut dead: &[ObjectId]) -> Result<()> {
    let mut select = outer.prepare_cached(SELECT_PACK)?;
    let mut delete = outer.prepare_cached("DELETE FROM packs_v2 WHERE first = ?")?;
    while let Some(&last) = dead.last() {
        let survivors = |row: &Row<'_>| -> Result<Vec<_>> {
            let kept = contents(row)?.into_iter().filter(|(id, _)| dead.binary_search(id).is_err());
            Ok(kept.map(|(id, bytes)| (id, bytes.to_vec())).collect())
        };
        let pack = select.query_row([key(last)], |row| Ok((row.get::<_, i64>(0)?, survivors(row))));
        let Some((first, survivors)) = pack.optional()? else { break };
        delete.execute([first])?;
        insert(outer, &survivors?)?;
        dead = &dead[..dead.partition_point(|&id| key(id) < first)];
    }
    Ok(())
}
