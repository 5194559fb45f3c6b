//! The settings files of the AWS and Databricks tools.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use anabranch::{Error, Result};

use super::variable;

/// By key, in lower case. A key that is indented under an empty one is `outer.inner`.
pub type Section = HashMap<String, String>;

pub(super) fn expand_home(path: &str) -> PathBuf {
    let in_home = path.strip_prefix("~/").zip(std::env::home_dir());
    in_home.map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// The sections of the file that the variable names, or else of `usual`. A missing file has none.
pub fn read_ini(path_variable: &str, usual: &str) -> Result<HashMap<String, Section>> {
    let named = variable(path_variable);
    let path = expand_home(named.as_deref().unwrap_or(usual));
    match std::fs::read_to_string(&path) {
        Ok(text) => Ok(parse(&text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(HashMap::new()),
        // A service often runs with another user's HOME, which it cannot look into.
        Err(_) if named.is_none() && !path.exists() => Ok(HashMap::new()),
        Err(error) => Err(Error::io(path.display(), &error)),
    }
}

fn parse(text: &str) -> HashMap<String, Section> {
    let mut sections = HashMap::<_, Section>::new();
    let (mut section, mut outer) = (String::new(), None::<(usize, String)>);
    for line in text.trim_start_matches('\u{feff}').lines() {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if let Some((name, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let words: Vec<_> = name.split_whitespace().collect();
            (section, outer) = (words.join(" ").replace(['"', '\''], ""), None);
            sections.entry(section.clone()).or_default();
        } else if let Some((key, value)) = line.split_once(['=', ':'])
            && !line.starts_with(['#', ';'])
        {
            let (mut key, value) = (key.trim().to_lowercase(), value.trim());
            match &outer {
                Some((depth, name)) if indent > *depth => key = format!("{name}.{key}"),
                _ => outer = value.is_empty().then(|| (indent, key.clone())),
            }
            if !value.is_empty() {
                sections.entry(section.clone()).or_default().insert(key, value.to_owned());
            }
        }
    }
    sections
}
