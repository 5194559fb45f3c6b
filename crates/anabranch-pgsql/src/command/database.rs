//! `CREATE DATABASE` and its options.

use super::{Command, value};
use crate::lexer::Reader;
use crate::{Error, Result};

pub(super) fn create(words: &mut Reader<'_>) -> Result<Command> {
    let (name, mut template) = (words.name()?, None);
    words.eat("with");
    while !words.is_done() {
        let option =
            if words.eat("connection limit") { "connection limit".into() } else { words.name()? };
        words.eat("=");
        let given = value(words)?;
        let lower = given.to_ascii_lowercase();
        let is_honoured = match option.as_str() {
            "template" => template.replace(given.clone()).is_none(),
            // Rights come from a role's grants alone, and a fork copies nothing.
            "owner" | "strategy" => true,
            "encoding" => matches!(&*lower, "utf8" | "utf-8" | "unicode" | "default"),
            "locale" | "lc_collate" | "lc_ctype" => {
                matches!(&*lower, "c" | "posix" | "c.utf-8" | "c.utf8")
            }
            "locale_provider" => lower == "libc",
            "tablespace" => matches!(&*lower, "pg_default" | "default"),
            "connection limit" => lower == "-1",
            _ => false,
        };
        if !is_honoured {
            return Err(Error::unsupported(format!("CREATE DATABASE ... {option} {given}")));
        }
    }
    Ok(Command::CreateDatabase { name, template })
}
