//! Merging store items. Each is taken whole from one side.

use anabranch_store::Result;

use super::conflict::{Conflict, ConflictHandler, ConflictKind, Resolution};
use super::permission::Transfer;
use crate::agent::{Item, Tables, json};
use crate::diff::Row;
use crate::rights::{Object, STORE};
use crate::sql::Value;

const HINT: &str = "Both sides changed the item, whose base is not kept; choose one with on_conflict, or leave threads and items out with agent=False.";

fn describe(item: Item) -> Row {
    let cells = [
        ("value", json::from_part(&item.value).to_string().into()),
        ("updated_at", item.updated_at.into()),
    ];
    cells.into_iter().map(|(name, value): (&str, Value)| (name.to_owned(), value)).collect()
}

pub(super) fn merge_items(
    source: &Tables<'_>,
    target: &Tables<'_>,
    handler: &mut ConflictHandler<'_>,
    transfer: Option<Transfer<'_>>,
) -> Result<()> {
    for (key, changed_here_too) in target.item_news_from(source)? {
        transfer
            .map(|it| it.require(Object::namespace(&key.namespace), Object::table(STORE)))
            .transpose()?;
        let sides =
            if changed_here_too { [source.item(&key)?, target.item(&key)?] } else { [None, None] };
        let [ours, theirs] = sides.each_ref().map(|side| side.as_ref().map(|item| &item.value));
        if ours == theirs {
            target.take_item(source, &key)?;
            continue;
        }
        let cells = [
            ("namespace", serde_json::Value::from(&key.namespace[..]).to_string()),
            ("key", key.key.clone()),
        ];
        let place = cells.into_iter().map(|(name, text)| (name.to_owned(), text.into())).collect();
        let [ours, theirs] = sides.map(|side| side.map(describe));
        let conflict = Conflict::new(ConflictKind::Item, "agent.store", HINT)
            .about_rows(Some(place), [None, ours, theirs]);
        if handler.decide(conflict)? == Resolution::Source {
            target.take_item(source, &key)?;
        }
        target.sign_item(&key)?;
    }
    target.learn_items_from(source)
}
