//! Just enough of SQLite's lexical rules to find keywords and the ends of statements.
//! SQLite itself does all parsing.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
}

impl<'a> Token<'a> {
    /// Quoted text keeps its quotes, so it never equals a keyword.
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// The token as a name: without its quotes, if it has any.
    pub fn name(&self) -> &'a str {
        self.text.trim_matches(['"', '\'', '`', '[', ']'])
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// Words, quoted strings and names, and single signs; no spaces or comments.
pub(crate) fn tokens(sql: &str) -> impl Iterator<Item = Token<'_>> + Clone {
    let is_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
    let mut position = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = &sql[position..];
            let through = |skip: usize, end: &str| {
                rest[skip..].find(end).map_or(rest.len(), |at| skip + at + end.len())
            };
            let (length, is_token) = match rest.chars().next()? {
                c if c.is_ascii_whitespace() || c == '\u{feff}' => (c.len_utf8(), false),
                '-' if rest.starts_with("--") => (through(2, "\n"), false),
                '/' if rest.starts_with("/*") => (through(2, "*/"), false),
                // A doubled quote simply reads as two tokens in a row.
                '\'' | '"' | '`' => (through(1, &rest[..1]), true),
                '[' => (through(1, "]"), true),
                c if is_word(c) => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()), true),
                _ => (1, true),
            };
            let token = Token { text: &rest[..length], start: position };
            position += length;
            if is_token {
                return Some(token);
            }
        }
    })
}

/// A token that owns its text. A name with doubled quotes in it is one word.
#[derive(Clone, Debug)]
pub(crate) struct Word {
    /// In lower case, and without quotes.
    pub name: String,
    /// As it was between its quotes, if it had any.
    pub quoted: Option<String>,
}

impl Word {
    pub fn is(&self, keyword: &str) -> bool {
        self.quoted.is_none() && self.name == keyword
    }
}

pub(crate) fn words(sql: &str) -> Vec<Word> {
    let (mut words, mut rest) = (Vec::new(), tokens(sql).peekable());
    while let Some(first) = rest.next() {
        let quote = &first.text[..first.text.floor_char_boundary(1)];
        let mut end = first.end();
        let quoted = ["'", "\"", "`", "["].contains(&quote).then(|| {
            let goes_on = |it: &Token<'_>, end| it.start == end && it.text.starts_with(quote);
            while let Some(next) = rest.next_if(|it| quote != "[" && goes_on(it, end)) {
                end = next.end();
            }
            let (inner, closing) =
                (&sql[first.start + 1..end], if quote == "[" { "]" } else { quote });
            inner.strip_suffix(closing).unwrap_or(inner).replace(&closing.repeat(2), closing)
        });
        let name = quoted.as_deref().unwrap_or(first.text).to_ascii_lowercase();
        words.push(Word { name, quoted });
    }
    words
}

/// Each statement's offset and text, and whether a semicolon ended it.
pub(super) fn split(sql: &str) -> impl Iterator<Item = (usize, &str, bool)> {
    let mut tokens = tokens(sql);
    std::iter::from_fn(move || {
        let first = tokens.find(|token| !token.is(";"))?;
        let prefixes = ["explain", "query", "plan", "create", "temp", "temporary"];
        let is_trigger = std::iter::once(first)
            .chain(tokens.clone())
            .find(|token| !token.is_any(&prefixes))
            .is_some_and(|token| token.is("trigger") && token.start != first.start);
        let (mut before_last, mut last) = (first, first);
        for token in tokens.by_ref() {
            // A trigger's body has semicolons of its own, and ends with `; END`.
            if token.is(";") && (!is_trigger || (before_last.is(";") && last.is("end"))) {
                return Some((first.start, &sql[first.start..last.end()], true));
            }
            (before_last, last) = (last, token);
        }
        Some((first.start, &sql[first.start..last.end()], false))
    })
}

/// The name of the pragma that `sql` is, in lower case, and whether it is given a value.
pub(super) fn pragma(sql: &str) -> Option<(String, bool)> {
    let mut rest = tokens(sql).peekable();
    rest.next_if(|token| token.is("pragma"))?;
    let mut name = rest.next()?;
    if rest.next_if(|token| token.is(".")).is_some() {
        name = rest.next()?;
    }
    Some((name.name().to_ascii_lowercase(), rest.next().is_some()))
}

/// The statements of a script, without their final semicolons.
pub fn statements(script: &str) -> impl Iterator<Item = &str> {
    split(script).map(|(_, text, _)| text)
}

/// Whether a shell should run `script` now, or wait for more lines.
pub fn is_complete(script: &str) -> bool {
    split(script).last().is_none_or(|(_, _, ended)| ended)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_in_quotes_comments_and_triggers_end_nothing() {
        let trigger =
            "CREATE TEMP TRIGGER t AFTER INSERT ON a BEGIN select case 1 when 1 then 2 end; END";
        let script = format!("\u{feff};select ';''', \"a;\", [b;] -- ;\n, 1;; /* ; */ {trigger};é");
        let found: Vec<_> = statements(&script).collect();
        assert_eq!(found, ["select ';''', \"a;\", [b;] -- ;\n, 1", trigger, "é"]);
    }

    #[test]
    fn a_script_is_complete_at_a_final_semicolon() {
        for complete in ["", "-- note", "select 1; -- note", "drop trigger t;"] {
            assert!(is_complete(complete), "{complete}");
        }
        for open in ["select 1", "select ';", "create trigger t after insert on a begin select 1;"]
        {
            assert!(!is_complete(open), "{open}");
        }
    }
}
