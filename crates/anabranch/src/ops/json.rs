//! Stored values as JSON, for a front end that has no serializer of its own.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::Result;
use crate::agent::{Part, json};

impl Part {
    /// In the format that threads and the store use.
    pub fn from_json(value: &Json) -> Result<Arc<Self>> {
        json::to_part(value)
    }

    /// As SQL shows it. No code that the value names is run.
    pub fn to_json(&self) -> Json {
        json::from_part(self)
    }
}
