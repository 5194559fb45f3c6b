//! A record's key. Its name keeps its folders, so that a listing reads only one of them.

use std::fmt::Write;

use crate::storage::CONTROL;

pub(super) const RECORDS: &str = "records";
pub(super) const NODES: &str = "nodes";
/// MinIO keeps a key as a path, whose parts have at most 255 bytes.
const PART_BYTES: usize = 200;
/// It lets `a` and `a/b` both exist there.
const ENDING: &str = ".r";
const BREAK: &str = "-/";

fn escaped(part: &str) -> String {
    let (mut text, mut line_start) = (String::new(), 0);
    for byte in part.bytes() {
        if text.len() - line_start >= PART_BYTES {
            text.push_str(BREAK);
            line_start = text.len();
        }
        match byte.is_ascii_alphanumeric() {
            true => text.push(byte.into()),
            false => write!(text, "_{byte:02x}").expect("a string takes anything"),
        }
    }
    if text.is_empty() { "_".to_owned() } else { text }
}

fn unescaped(part: &str) -> Option<String> {
    let mut pieces = part.split('_').filter(|_| part != "_");
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        bytes.push(u8::from_str_radix(piece.get(..2)?, 16).ok()?);
        bytes.extend(piece[2..].bytes());
    }
    String::from_utf8(bytes).ok()
}

fn parts(name: &str) -> impl Iterator<Item = String> {
    let (root, rest) = name.strip_prefix(CONTROL).map_or((RECORDS, name), |it| (NODES, it));
    [root.to_owned()].into_iter().chain(rest.split('/').map(escaped))
}

pub(super) fn key_of(name: &str) -> String {
    parts(name).collect::<Vec<_>>().join("/") + ENDING
}

/// The folder that holds every record whose name starts with `prefix`.
pub(super) fn folder_of(prefix: &str) -> String {
    let all: Vec<_> = parts(prefix).collect();
    all[..all.len() - 1].join("/")
}

pub(super) fn name_of(key: &str) -> Option<String> {
    let (root, rest) = key.strip_suffix(ENDING)?.split_once('/')?;
    let parts = rest.replace(BREAK, "").split('/').map(unescaped).collect::<Option<Vec<_>>>()?;
    Some(if root == NODES { CONTROL } else { "" }.to_owned() + &parts.join("/"))
}
