//! Adjusting an output for a front end that shows more or less of it.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value as Json, json};

/// An output as a JSON object. A front end says only how it differs, so a new field reaches it too.
#[derive(Debug, Serialize)]
pub struct Object(Map<String, Json>);

impl Object {
    /// `output` is one of this module's structs.
    pub fn of(output: impl Serialize) -> Self {
        match json!(output) {
            Json::Object(fields) => Self(fields),
            _ => unreachable!("a struct is serialized as an object"),
        }
    }

    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.0.insert(name.to_owned(), json!(value));
        self
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
        self
    }

    /// The field keeps its position.
    pub fn renamed(self, old: &str, new: &str) -> Self {
        let rename = |(name, value)| (if name == old { new.to_owned() } else { name }, value);
        Self(self.0.into_iter().map(rename).collect())
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        Self::Object(object.0)
    }
}

/// As compact JSON.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
