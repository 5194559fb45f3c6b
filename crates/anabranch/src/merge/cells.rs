//! One cell that both sides have changed.

use std::cmp::Ordering;

use anabranch_store::{Error, Result};

use super::conflict::ConflictPolicy;
use super::json;
use super::plan::ColumnPlan;
use crate::sql::{MergeRule, Value, require_precision, round_to_scale};

pub(super) enum Outcome {
    Merged(Value),
    Clash {
        hint: String,
        /// What taking the source gives, and what taking the target does.
        choices: [Value; 2],
    },
}

fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Integer(number) => Some(*number as f64),
        Value::Real(number) => Some(*number),
        _ => None,
    }
}

/// `None` for values of different sorts, which SQL orders but no user means to.
fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Integer(a), Value::Integer(b)) => Some(a.cmp(b)),
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        (Value::Blob(a), Value::Blob(b)) => Some(a.cmp(b)),
        _ => number(a)?.partial_cmp(&number(b)?),
    }
}

/// `None` if a side has set the cell to NULL, which is no difference that could be added.
fn sum([base, source, target]: [&Value; 3], scale: Option<i16>) -> Result<Option<Value>> {
    if let Some(odd) = [base, source, target]
        .into_iter()
        .find(|value| matches!(value, Value::Text(_) | Value::Blob(_)))
    {
        let odd = super::Side::Value(odd.clone());
        return Err(Error::invalid(format!(
            "the rule sum needs numbers, and the cell holds {odd}"
        )));
    }
    let base = if *base == Value::Null { &Value::Integer(0) } else { base };
    if let [Value::Integer(b), Value::Integer(s), Value::Integer(t)] = [base, source, target] {
        let total = i64::try_from(i128::from(*t) + i128::from(*s) - i128::from(*b));
        return total
            .map(|total| Some(total.into()))
            .map_err(|_| Error::limit("the sum does not fit in 64 bits"));
    }
    let [Some(b), Some(s), Some(t)] = [base, source, target].map(number) else { return Ok(None) };
    let total = t + (s - b);
    let total = scale.map_or(total, |scale| round_to_scale(total, scale));
    Ok(Some(total).filter(|total| !total.is_nan()).map(Value::Real))
}

/// Both `source` and `target` differ from `base`.
pub(super) fn merge(
    column: &ColumnPlan,
    values: [&Value; 3],
    policy: ConflictPolicy<'_>,
) -> Result<Outcome> {
    let [_, source, target] = values;
    let picks = |pick_source: bool| Some(if pick_source { source } else { target }.clone());
    let by_rule = match column.rule {
        Some(MergeRule::Sum) => sum(values, column.scale)?,
        Some(MergeRule::Max) => compare(source, target).and_then(|order| picks(order.is_gt())),
        Some(MergeRule::Min) => compare(source, target).and_then(|order| picks(order.is_lt())),
        Some(rule @ (MergeRule::Source | MergeRule::Target))
            if !matches!(policy, ConflictPolicy::Symmetric) =>
        {
            picks(rule == MergeRule::Source)
        }
        _ => None,
    };
    if let Some(value) = by_rule {
        if let Some(digits) = column.precision.zip(column.scale)
            && let Err(error) = require_precision(&value, digits, &column.name)
        {
            let hint = format!("The merge rule gives a {error}; choose a side with on_conflict.");
            return Ok(Outcome::Clash { hint, choices: [source.clone(), target.clone()] });
        }
        return Ok(Outcome::Merged(value));
    }
    let numbers_may_agree = column.rule == Some(MergeRule::Same) || column.is_label;
    if let ([Value::Text(b), Value::Text(s), Value::Text(t)], true) = (values, column.is_json)
        && let Some(json::Merged { preferring, clashes }) =
            json::merge([b, s, t], numbers_may_agree)
    {
        let choices = preferring.map(Value::Text);
        return Ok(if clashes.is_empty() {
            Outcome::Merged(choices[1].clone())
        } else {
            let hint = format!(
                "Both sides changed {}; choose a side with on_conflict.",
                clashes.join(", ")
            );
            Outcome::Clash { hint, choices }
        });
    }
    let hint = match source.is_same(target) {
        true if numbers_may_agree || number(source).is_none() => {
            return Ok(Outcome::Merged(target.clone()));
        }
        true => {
            "Both sides arrived at this number, which may be two increments. The policy replay or \
             the merge rule sum adds both changes, and the rule same accepts one."
        }
        false => {
            "Both sides changed the cell; choose with on_conflict, or set a merge rule such as sum."
        }
    };
    Ok(Outcome::Clash { hint: hint.into(), choices: [source.clone(), target.clone()] })
}
