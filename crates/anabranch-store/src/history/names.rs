//! What a branch or a tag may be called.

use super::commit::has_id_shape;
use crate::{Error, Result};

pub const MAX_NAME_BYTES: usize = 255;

pub(super) fn check_length(name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        let length = name.len();
        return Err(Error::limit(format!(
            "a name can be at most {MAX_NAME_BYTES} bytes long, and this one has {length}"
        )));
    }
    Ok(())
}

/// A name must not be mistaken for a commit id, a time, a command-line flag or `branch@point`.
pub(super) fn validate(name: &str) -> Result<()> {
    check_length(name)?;
    let refuse = |why: &str| Err(Error::invalid(format!("{name:?} is not a valid name: {why}")));
    if !name.starts_with(|c: char| c.is_alphanumeric() || c == '_') {
        return refuse("it must start with a letter, a digit or _");
    }
    if !name.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c)) {
        return refuse("use only letters, digits and _ - . /");
    }
    if has_id_shape(name) {
        return refuse("16 hexadecimal digits would be read as a commit id; add a prefix");
    }
    Ok(())
}
