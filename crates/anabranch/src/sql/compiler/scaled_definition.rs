//! Making a new column's default, or the expression that generates it, keep to the column's scale.
//!
//! The rounding goes into the definition, since no statement assigns these values. It uses only what
//! SQLite has by itself, so that an export or a patch works there too.

use super::scale::{declared_scale, rounded_literal};
use crate::sql::external::EXPRESSION_FUNCTIONS;
use crate::sql::ids::NEXT_VALUE;
use crate::sql::syntax::{ColumnValue, literal_text, mentions, rewrite_column_values, whole_call};

/// `None` if `sql` defines nothing that needs it. `own_functions` are those that the user has added.
pub(super) fn with_scales(sql: &str, own_functions: &[String]) -> Option<String> {
    let own = own_functions.iter().map(String::as_str);
    let volatile: Vec<_> = own.chain(["random", "randomblob", NEXT_VALUE]).collect();
    rewrite_column_values(sql, |declared_type, kind, value| {
        let scale = declared_scale(declared_type)?;
        let value = unrounded(value);
        match (kind, literal_text(value)) {
            (ColumnValue::Generated, _) => {}
            (_, Some(literal)) => return rounded_literal(&literal, scale),
            (ColumnValue::AddedDefault, _) => return None,
            // The rounding repeats the expression. An insert rounds such a default instead.
            _ if mentions(value, &volatile) => return None,
            _ => {}
        }
        (!is_rounding_call(value, scale)).then(|| rounded(value, scale))
    })
}

/// Whether a stored default can give more decimals than these.
pub(super) fn may_exceed(default: &str, scale: i16) -> bool {
    match literal_text(default) {
        Some(literal) => rounded_literal(&literal, scale).is_some(),
        None => !is_rounding_call(default, scale) && rounded(unrounded(default), scale) != default,
    }
}

fn is_rounding_call(expression: &str, scale: i16) -> bool {
    whole_call(expression).is_some_and(|(name, arguments)| match arguments[..] {
        [_, digits] if name.eq_ignore_ascii_case("round") => {
            digits.parse::<i16>().is_ok_and(|digits| digits.max(0) <= scale)
        }
        _ => EXPRESSION_FUNCTIONS.contains(&name),
    })
}

/// As `round_to_scale`. The casts let text that is a number pass the tests. Past the first bound a
/// double has no digit to spare as noise, and past the second it has no fraction.
fn rounded(value: &str, scale: i16) -> String {
    let below = |bound: &str| {
        format!("WHEN ({value}) BETWEEN CAST(-{bound} AS REAL) AND CAST({bound} AS REAL)")
    };
    let (small, large) = (below(&format!("1e{}", 14 - scale.max(0))), below("9e15"));
    let (up, down) = if scale < 0 { ('/', '*') } else { ('*', '/') };
    let unit = format!("1e{}", scale.unsigned_abs());
    format!(
        "CASE {small} THEN round(printf('%.15g', printf('%.15g', {value}) {up} {unit})) {down} {unit} \
         {large} THEN round({value}, {scale}) ELSE {value} END"
    )
}

/// A stored expression as it was written, without the rounding to its column's scale.
pub fn unrounded(stored: &str) -> &str {
    let written = || {
        let (value, rest) = stored.strip_prefix("CASE WHEN (")?.split_once(") BETWEEN CAST(-1e")?;
        let rest = rest.strip_suffix(&format!(") ELSE {value} END"))?;
        let scale = rest.rsplit_once(", ")?.1.parse().ok()?;
        (rounded(value, scale) == stored).then_some(value)
    };
    written().unwrap_or(stored)
}
