//! Merging two edits of a JSON object key by key. What neither touched keeps its exact text, so
//! no number is rounded on the way.
//!
//! Each document is read once, and equal values get one id, so the time is linear at any depth.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;

use crate::limits::MAX_NESTING;

/// Further paths are left out of the list of clashes.
const MAX_CLASHES: usize = 100;

struct Node<'a> {
    text: &'a str,
    /// The same for values that are equal apart from spacing, escapes and the order of keys.
    id: usize,
    /// `None` unless it is an object with no repeated key.
    object: Option<Object<'a>>,
}

#[derive(Default)]
struct Object<'a> {
    keys_in_order: Vec<String>,
    members: BTreeMap<String, Node<'a>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Meaning<'a> {
    /// It equals only what is spelled the same.
    Spelling(&'a str),
    Text(String),
    Array(Vec<usize>),
    Object(Vec<(String, usize)>),
}

#[derive(Default)]
struct Reader<'a> {
    /// Of valid JSON.
    rest: &'a str,
    ids: HashMap<Meaning<'a>, usize>,
}

impl<'a> Reader<'a> {
    fn document(&mut self, text: &'a str) -> Option<Object<'a>> {
        self.rest = serde_json::from_str::<&RawValue>(text).ok()?.get();
        self.value(0)?.object
    }

    /// Whether another item follows in this array or object. If not, its bracket is passed.
    fn has_item(&mut self) -> bool {
        self.skip_separators();
        let after = self.rest.strip_prefix([']', '}']);
        self.rest = after.unwrap_or(self.rest);
        after.is_none()
    }

    fn skip_separators(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r', ',', ':']);
    }

    /// Takes a value without looking into it.
    fn spelling(&mut self) -> Option<&'a str> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<&RawValue>();
        let text = values.next()?.ok()?.get();
        self.rest = &self.rest[text.len()..];
        Some(text)
    }

    fn value(&mut self, depth: usize) -> Option<Node<'a>> {
        self.skip_separators();
        let (start, mut object) = (self.rest, None);
        let meaning = match start.as_bytes().first()? {
            b'[' if depth <= MAX_NESTING => {
                self.rest = &start[1..];
                let mut items = Vec::new();
                while self.has_item() {
                    items.push(self.value(depth + 1)?.id);
                }
                Some(Meaning::Array(items))
            }
            b'{' if depth <= MAX_NESTING => {
                self.rest = &start[1..];
                object = self.members(depth)?;
                let ids = |it: &Object<'_>| {
                    it.members.iter().map(|(key, node)| (key.clone(), node.id)).collect()
                };
                object.as_ref().map(ids).map(Meaning::Object)
            }
            b'"' => serde_json::from_str(self.spelling()?).ok().map(Meaning::Text),
            _ => Some(Meaning::Spelling(self.spelling()?)),
        };
        let (text, next_id) = (&start[..start.len() - self.rest.len()], self.ids.len());
        let id = *self.ids.entry(meaning.unwrap_or(Meaning::Spelling(text))).or_insert(next_id);
        Some(Node { text, id, object: object.filter(|_| depth < MAX_NESTING) })
    }

    /// The inner `None` is for an object with a key that is repeated, or is not Unicode.
    fn members(&mut self, depth: usize) -> Option<Option<Object<'a>>> {
        let (mut object, mut is_plain) = (Object::default(), true);
        while self.has_item() {
            let key = serde_json::from_str::<String>(self.spelling()?);
            let value = self.value(depth + 1)?;
            is_plain &= key.is_ok_and(|key| {
                object.keys_in_order.push(key.clone());
                object.members.insert(key, value).is_none()
            });
        }
        Some(is_plain.then_some(object))
    }
}

pub(super) struct Merged {
    /// The object with the source's values where they clash, and with the target's.
    pub preferring: [String; 2],
    /// The paths where they clash.
    pub clashes: Vec<String>,
}

/// Whether two cells hold the same document, whatever its spacing and the order of its keys.
pub(super) fn is_same(one: &crate::sql::Value, other: &crate::sql::Value) -> bool {
    let parse = |cell: &crate::sql::Value| match cell {
        crate::sql::Value::Text(text) => text.parse::<serde_json::Value>().ok(),
        _ => None,
    };
    parse(one).is_some_and(|one| Some(one) == parse(other))
}

/// `None` unless all three are objects. Equal new numbers clash, unless `numbers_may_agree`.
pub(super) fn merge(texts: [&str; 3], numbers_may_agree: bool) -> Option<Merged> {
    let mut reader = Reader::default();
    let [Some(base), Some(source), Some(target)] = texts.map(|text| reader.document(text)) else {
        return None;
    };
    let mut merged = Merged { preferring: Default::default(), clashes: Vec::new() };
    merged.add_object([&base, &source, &target], &mut "$".to_owned(), numbers_may_agree);
    Some(merged)
}

impl Merged {
    fn add_object(
        &mut self,
        objects: [&Object<'_>; 3],
        path: &mut String,
        numbers_may_agree: bool,
    ) {
        let ([_, source, target], empty) = (objects, Object::default());
        let is_new = |key: &&String| !target.members.contains_key(*key);
        self.preferring.iter_mut().for_each(|text| text.push('{'));
        for key in target.keys_in_order.iter().chain(source.keys_in_order.iter().filter(is_new)) {
            let nodes @ [b, s, t] = objects.map(|object| object.members.get(key));
            let [base_id, source_id, target_id] = nodes.map(|node| node.map(|it| it.id));
            let outer_length = path.len();
            path.extend([".", key]);
            if base_id == source_id {
                self.add_member(key, [t, t].map(|node| node.map(|it| it.text)));
            } else if base_id == target_id {
                self.add_member(key, [s, s].map(|node| node.map(|it| it.text)));
            } else if let Some(b) = b.map_or(Some(&empty), |it| it.object.as_ref())
                && let [Some(s), Some(t)] = [s, t].map(|node| node?.object.as_ref())
            {
                self.add_member(key, [Some(""); 2]);
                self.add_object([b, s, t], path, numbers_may_agree);
            } else {
                let is_number = s.is_some_and(|it| {
                    it.text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                });
                if source_id != target_id || (is_number && !numbers_may_agree) {
                    self.add_clash(path);
                }
                self.add_member(key, [s, t].map(|node| node.map(|it| it.text)));
            }
            path.truncate(outer_length);
        }
        self.preferring.iter_mut().for_each(|text| text.push('}'));
    }

    fn add_member(&mut self, key: &str, values: [Option<&str>; 2]) {
        let key = serde_json::Value::from(key).to_string();
        for (text, value) in self.preferring.iter_mut().zip(values) {
            if let Some(value) = value {
                let comma = if text.ends_with('{') { "" } else { "," };
                text.extend([comma, &key, ":", value]);
            }
        }
    }

    fn add_clash(&mut self, path: &str) {
        match self.clashes.len() {
            ..MAX_CLASHES => self.clashes.push(path.to_owned()),
            MAX_CLASHES => self.clashes.push("and more".to_owned()),
            _ => {}
        }
    }
}
