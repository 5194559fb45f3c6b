//! What a merge must know of a column's past. PostgreSQL's dialect keeps each note in the column's
//! definition, as the name of a constraint that has no effect.

use crate::diff::schema::Column;
use crate::sql::tokens;

/// Before the default that the column had until that was first changed, as a value of the column's
/// present type. Nothing follows if that cannot be said.
pub const FIRST_DEFAULT: &str = "anabranch:first default:";
/// Before the number of times that an expression has converted the column's values.
pub const CONVERSIONS: &str = "anabranch:conversions:";

pub(super) fn note(column: &Column, prefix: &str) -> Option<String> {
    let definition = Some(&column.definition).filter(|it| it.contains(prefix))?;
    tokens(definition).find_map(|token| token.name().strip_prefix(prefix).map(str::to_owned))
}
