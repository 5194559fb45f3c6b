//! Reading `CREATE VIRTUAL TABLE`. SQLite hands the arguments to the module as text, so its grammar
//! says no more of them than where they end.

use super::cursor::Cursor;
use super::tokens::tokens;

#[derive(Debug, Default)]
pub(crate) struct VirtualTableDefinition<'a> {
    /// In lower case.
    pub module: String,
    pub arguments: Vec<&'a str>,
}

/// An argument `name = value`.
pub(crate) struct ModuleOption<'a> {
    /// In lower case, and without quotes.
    pub name: String,
    /// The first token after the sign, without its quotes.
    pub value: String,
    /// All that follows the sign, which is the value to FTS4 unless it starts with a quote.
    pub text: &'a str,
}

impl<'a> VirtualTableDefinition<'a> {
    pub fn read(sql: &'a str) -> Self {
        let cursor = &mut Cursor::new(sql);
        cursor.until(&["using"]);
        cursor.take();
        let mut table = Self { module: cursor.name().to_ascii_lowercase(), arguments: Vec::new() };
        cursor.list(|cursor| table.arguments.push(cursor.until(&[","])));
        table.arguments.retain(|argument| !argument.is_empty());
        table
    }

    pub fn options(&self) -> impl Iterator<Item = ModuleOption<'a>> {
        self.arguments.iter().filter_map(|argument| {
            let mut parts = tokens(argument);
            let name = parts.next()?.name().to_ascii_lowercase();
            let sign = parts.next().filter(|token| token.text.starts_with('='))?;
            let value = parts.next().map(|token| token.name().into_owned()).unwrap_or_default();
            Some(ModuleOption { name, value, text: &argument[sign.start + 1..] })
        })
    }
}
