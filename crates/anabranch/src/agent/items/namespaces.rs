//! Namespaces. Each is stored as a path that sorts, and starts, as its list of segments does.

use anabranch_store::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{IS_LIVE, NamespaceFilter};
use crate::agent::tables::Tables;

const END: u8 = 0;
const ESCAPE: u8 = 1;
pub(super) const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NamespaceQuery {
    /// All must match. The segment `*` matches any.
    pub prefixes: Vec<Vec<String>>,
    pub suffixes: Vec<Vec<String>>,
    /// Deeper namespaces are cut to this many segments.
    pub max_depth: Option<usize>,
    pub offset: usize,
    pub limit: usize,
}

pub(super) fn path(namespace: &[String]) -> Vec<u8> {
    let mut path = Vec::new();
    for segment in namespace {
        for byte in segment.bytes() {
            path.extend((byte <= ESCAPE).then_some(ESCAPE));
            path.push(byte + u8::from(byte <= ESCAPE));
        }
        path.push(END);
    }
    path
}

pub(super) fn segments(path: &[u8]) -> Vec<String> {
    let unescape = |segment: &[u8]| {
        let mut bytes = segment[..segment.len() - 1].iter();
        let next = || {
            bytes.next().and_then(|&byte| {
                if byte == ESCAPE { bytes.next()?.checked_sub(1) } else { Some(byte) }
            })
        };
        String::from_utf8_lossy(&std::iter::from_fn(next).collect::<Vec<_>>()).into_owned()
    };
    path.split_inclusive(|byte| *byte == END).map(unescape).collect()
}

/// The first path under `prefix`, and one beyond the last. No UTF-8 text holds the byte 0xff.
pub(super) fn range(prefix: &[String]) -> [Vec<u8>; 2] {
    let first = path(prefix);
    [first.clone(), [first, vec![0xff]].concat()]
}

impl NamespaceQuery {
    fn matches(&self, namespace: &[String]) -> bool {
        let fits = |pattern: &[String], part: Option<&[String]>| {
            part.is_some_and(|part| {
                pattern.iter().zip(part).all(|(wanted, found)| wanted == "*" || wanted == found)
            })
        };
        let tail = |length| namespace.get(namespace.len().checked_sub(length)?..);
        self.prefixes.iter().all(|prefix| fits(prefix, namespace.get(..prefix.len())))
            && self.suffixes.iter().all(|suffix| fits(suffix, tail(suffix.len())))
    }
}

impl Tables<'_> {
    pub(super) fn new_item_id(&self, namespace: &[String]) -> Result<i64> {
        let path = path(namespace);
        if path.len() > MAX_PATH_BYTES {
            return Err(Error::limit(format!(
                "a namespace can be at most {MAX_PATH_BYTES} bytes long"
            )));
        }
        let number = match self
            .row("SELECT id FROM namespaces WHERE path = ?", [&path], |row| Ok(row.get(0)?))?
        {
            Some(number) => number,
            None => self
                .execute("INSERT INTO namespaces (path) VALUES (?)", [&path])
                .map(|_| self.db.last_insert_rowid())?,
        };
        let (first, last) = Self::row_ids(number);
        let newest = "SELECT id FROM items WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1";
        match self.row(newest, (first, last), |row| Ok(row.get::<_, i64>(0)?))? {
            Some(id) if id == last => {
                Err(Error::limit("the namespace has used all of its 2^32 item numbers"))
            }
            id => Ok(id.map_or(first, |id| id + 1)),
        }
    }

    pub(super) fn drop_namespace_if_empty(&self, number: i64) -> Result<()> {
        if !self.exists("SELECT 1 FROM items WHERE id BETWEEN ? AND ?", Self::row_ids(number))? {
            self.execute("DELETE FROM namespaces WHERE id = ?", [number])?;
        }
        Ok(())
    }

    pub fn namespaces(
        &self,
        query: &NamespaceQuery,
        is_shown: NamespaceFilter<'_>,
    ) -> Result<Vec<Vec<String>>> {
        let literal =
            query.prefixes.first().and_then(|prefix| prefix.split(|segment| segment == "*").next());
        let [first, beyond] = range(literal.unwrap_or_default());
        let mut select = self.db.prepare_cached(&format!(
            "SELECT path, EXISTS (SELECT 1 FROM items WHERE id BETWEEN n.id << 32 AND (n.id << 32) + 0xffffffff
             AND {IS_LIVE}) FROM namespaces n WHERE path >= ?2 AND path < ?3 ORDER BY path"
        ))?;
        let (mut rows, mut found) = (select.query((self.now.micros(), first, beyond))?, Vec::new());
        while found.len() < query.offset.saturating_add(query.limit)
            && let Some(row) = rows.next()?
        {
            let mut namespace = segments(&row.get::<_, Vec<u8>>(0)?);
            // No namespace is stored without items.
            let is_live = row.get(1)? || self.expiry_time(&namespace)? < self.now.micros();
            if is_live && query.matches(&namespace) && is_shown(&namespace) {
                namespace.truncate(query.max_depth.unwrap_or(usize::MAX));
                found.extend((found.last() != Some(&namespace)).then_some(namespace));
            }
        }
        Ok(found.into_iter().skip(query.offset).collect())
    }
}
