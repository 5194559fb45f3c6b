//! Keeping a result small enough for a model, and saying what was left out.

use anabranch::{Error, Result};
use serde_json::{Value as Json, json};

const DEFAULT_ITEMS: u32 = 100;
const MAX_ITEMS: u32 = 1000;
/// Of one list in a result.
pub(crate) const MAX_BYTES: usize = 32 << 10;
const MAX_TEXT_BYTES: usize = 2000;

pub(crate) fn limit(given: Option<u32>) -> Result<usize> {
    match given.unwrap_or(DEFAULT_ITEMS) {
        limit @ 1..=MAX_ITEMS => Ok(limit as usize),
        _ => Err(Error::invalid(format!("a limit is from 1 to {MAX_ITEMS}"))),
    }
}

pub(crate) fn shortened(text: &str, bytes: usize) -> String {
    let end = text.floor_char_boundary(bytes);
    match text.len() - end {
        0 => text.to_owned(),
        rest => format!("{} [cut: {rest} more bytes]", &text[..end]),
    }
}

/// Whether it changed anything.
fn shorten(value: &mut Json, bytes: usize) -> bool {
    match value {
        Json::String(text) if text.len() > bytes => {
            *text = shortened(text, bytes);
            true
        }
        Json::Array(items) => {
            items.iter_mut().filter_map(|it| shorten(it, bytes).then_some(())).count() > 0
        }
        Json::Object(entries) => {
            entries.values_mut().filter_map(|it| shorten(it, bytes).then_some(())).count() > 0
        }
        _ => false,
    }
}

/// Gathers what is left out of one result.
#[derive(Default)]
pub(crate) struct Truncator(Vec<String>);

impl Truncator {
    pub fn note(&mut self, text: String) {
        if !self.0.contains(&text) {
            self.0.push(text);
        }
    }

    /// At most [`MAX_BYTES`], whatever its shape.
    pub fn value(&mut self, mut value: Json) -> Json {
        let mut is_cut = shorten(&mut value, MAX_TEXT_BYTES);
        let text = value.to_string();
        if text.len() > MAX_BYTES {
            (value, is_cut) = (shortened(&text, MAX_BYTES / 2).into(), true);
        }
        if is_cut {
            self.note("Long values end in [cut]; `query` with substr() reads the rest.".to_owned());
        }
        value
    }

    /// `advice` says how to get the others.
    pub fn list(
        &mut self,
        items: impl IntoIterator<Item = Result<Json>>,
        limit: usize,
        (what, advice): (&str, &str),
    ) -> Result<Vec<Json>> {
        let (mut kept, mut bytes) = (Vec::new(), 0);
        for item in items {
            let item = self.value(item?);
            bytes += item.to_string().len() + 1;
            if kept.len() == limit || (bytes > MAX_BYTES && !kept.is_empty()) {
                self.note(
                    format!("Only {} {what} are shown. {advice}", kept.len()).trim_end().to_owned(),
                );
                break;
            }
            kept.push(item);
        }
        Ok(kept)
    }

    /// [`Self::list`] for an array that has been made already.
    pub fn list_in(&mut self, array: &mut Json, limit: usize, advice: (&str, &str)) -> Result<()> {
        if let Json::Array(items) = array {
            *items = self.list(items.drain(..).map(Ok), limit, advice)?;
        }
        Ok(())
    }

    pub fn finish(self, mut result: Json) -> Json {
        if !self.0.is_empty() {
            result["cut"] = json!(self.0.join(" "));
        }
        result
    }
}
