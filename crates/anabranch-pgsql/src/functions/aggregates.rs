//! Aggregates and window functions.
//!
//! SQLite allows `DISTINCT` only with one argument, so our accumulators take one. Most aggregates
//! collect their values in an array, and a scalar function finishes the work.

use std::cmp::Ordering;
use std::collections::VecDeque;

use anabranch::Value;
use anabranch::budget::Held;
use anabranch::dialect::Accumulator;
use bigdecimal::{BigDecimal, Zero};

use super::call::require_length;
use super::maths::product;
use super::order::collated;
use super::signature::Code;
use super::{Body, Call, Library};
use crate::Type::{self, Float4, Float8, Int2, Int4, Int8, Numeric};
use crate::types::interval::Interval;
use crate::types::text::{plain, real};
use crate::types::{array, numeric, numeric_analysis};
use crate::{Error, Result};

type New = fn() -> Box<dyn Accumulator>;

pub(super) const ACCUMULATORS: &[(&str, New)] = &[
    ("pg_collect", || Box::<Collect>::default()),
    ("pg_only", || Box::new(Only(None, Held::default()))),
    ("pg_sum", || Sum::start(Total::Exact(BigDecimal::zero()), false)),
    ("pg_avg", || Sum::start(Total::Exact(BigDecimal::zero()), true)),
    ("pg_sum_float", || Sum::start(Total::Float(0.0), false)),
    ("pg_avg_float", || Sum::start(Total::Float(0.0), true)),
    ("pg_sum_interval", || Sum::start(Total::Time(Interval::default()), false)),
    ("pg_avg_interval", || Sum::start(Total::Time(Interval::default()), true)),
];

pub(super) const fn collected(finish: Code) -> Body {
    Body::Aggregate("pg_collect", Some(finish))
}

pub(super) fn define(library: &mut Library) {
    let plain: [(&[Type], _, _, _); _] = [
        (&[], "count(any?) int8", "count", Some("count")),
        (&[], "min(T) T", "min", Some("min")),
        (&[], "max(T) T", "max", Some("max")),
        (&[], "bool_and every(bool) bool", "min", Some("min")),
        (&[], "bool_or(bool) bool", "max", Some("max")),
        (&[Numeric, Int8], "sum(T) numeric", "pg_sum", Some("sum")),
        (&[Int4, Int2], "sum(T) int8", "sum", Some("sum")),
        (&[Float8], "sum(T) T", "pg_sum_float", Some("sum")),
        (&[], "sum(interval) interval", "pg_sum_interval", None),
        (&[Numeric, Int8, Int4, Int2], "avg(T) numeric", "pg_avg", Some("avg")),
        (&[Float8, Float4], "avg(T) float8", "pg_avg_float", Some("avg")),
        (&[], "avg(interval) interval", "pg_avg_interval", None),
        (&[], "string_agg(text, text) text", "string_agg", Some("string_agg")),
        (&[], "array_agg(T) T[]", "pg_collect", None),
    ];
    for (kinds, signature, name, stock) in plain {
        let added = library.add(kinds, signature, Body::Aggregate(name, None));
        stock.map(|name| added.stock(name));
    }
    library.add(&[], "array_agg(T[]) T[]", collected(super::arrays::accumulate));
    let narrowed = Body::Aggregate("pg_sum_float", Some(|c| Float4.float(c.real(0)?)));
    library.add(&[Float4], "sum(T) T", narrowed).stock("sum");
    let spreads: [(_, _, Code); _] = [
        ("variance var_samp(T) float8", "variance var_samp(T) numeric", |c| spread(c, 1, false)),
        ("var_pop(T) float8", "var_pop(T) numeric", |c| spread(c, 0, false)),
        ("stddev stddev_samp(T) float8", "stddev stddev_samp(T) numeric", |c| spread(c, 1, true)),
        ("stddev_pop(T) float8", "stddev_pop(T) numeric", |c| spread(c, 0, true)),
    ];
    for (float, exact, finish) in spreads {
        library.add(&[Float8, Float4], float, collected(finish));
        library.add(&[Numeric, Int8, Int4, Int2], exact, collected(finish));
    }

    // These take the sorted array of `WITHIN GROUP`.
    library.scalar("#percentile_cont(float8[], float8) float8", |c| {
        let (values, fraction) = (present(c, Float8)?, fraction(c)?);
        let place = fraction * values.len().saturating_sub(1) as f64;
        let Some(below) = values.get(place as usize).map(real).transpose()? else {
            return Ok(Value::Null);
        };
        Float8.float(below + place.fract() * (real(&values[place.ceil() as usize])? - below))
    });
    library.scalar("#percentile_disc(T[], float8) T", |c| {
        let values = present(c, c.kind)?;
        let place = (fraction(c)? * values.len() as f64).ceil() as usize;
        Ok(values.get(place.saturating_sub(1)).cloned().into())
    });
    library.scalar("#mode(T[]) T", |c| {
        let values = present(c, c.kind)?;
        let runs = values.chunk_by(|a, b| collated(c.kind, a, b).is_some_and(Ordering::is_eq));
        Ok(runs.rev().max_by_key(|run| run.len()).map(|run| run[0].clone()).into())
    });

    for signature in [
        "row_number rank dense_rank() int8",
        "percent_rank cume_dist() float8",
        "ntile(int4) int4",
        "lag lead(T, int4?, T?) T",
        "first_value last_value(T) T",
        "nth_value(T, int4) T",
    ] {
        library.add(&[], signature, Body::Window);
    }
}

fn present(call: &Call<'_>, kind: Type) -> Result<Vec<Value>> {
    Ok(call.items_of(kind, 0)?.into_iter().filter(|value| *value != Value::Null).collect())
}

fn fraction(call: &Call<'_>) -> Result<f64> {
    match call.real(1)? {
        fraction @ 0.0..=1.0 => Ok(fraction),
        other => {
            Err(Error::new("22003", format!("percentile value {other} is not between 0 and 1")))
        }
    }
}

/// The variance, or its root. A sample has one degree of freedom fewer.
fn spread(call: &Call<'_>, fewer: usize, is_root: bool) -> Result<Value> {
    let values = present(call, call.kind)?;
    let count = values.len();
    if count <= fewer {
        return Ok(Value::Null);
    }
    if call.kind.is_float() {
        let values: Vec<_> = values.iter().map(real).collect::<Result<_>>()?;
        let mean = values.iter().sum::<f64>() / count as f64;
        let variance =
            values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / (count - fewer) as f64;
        return Float8.float(if is_root { variance.sqrt() } else { variance });
    }
    let values: Vec<_> = values.iter().map(numeric::from_value).collect::<Result<_>>()?;
    let (sum, squares): (BigDecimal, BigDecimal) =
        (values.iter().sum(), values.iter().map(|x| product(x, x)).sum());
    let excess = product(&squares, &(count as u64).into()) - product(&sum, &sum);
    if excess.is_zero() {
        return Ok(0.into());
    }
    let variance = numeric::divide(&excess, &((count * (count - fewer)) as u64).into())?;
    let scale = variance.fractional_digit_count();
    numeric::to_value(&if is_root { numeric_analysis::sqrt_to(&variance, scale) } else { variance })
}

#[derive(Default)]
struct Collect {
    values: VecDeque<Value>,
    bytes: usize,
    /// For the values, and for making an array of them.
    working_bytes: usize,
    memory: Held,
}

impl Accumulator for Collect {
    fn step(&mut self, arguments: &[Value], is_leaving: bool) -> anabranch::Result<()> {
        let value = if let [only] = arguments { only.clone() } else { array::store(arguments) };
        let bytes = plain(&value).len() + 1;
        if is_leaving {
            self.bytes = self.bytes.saturating_sub(bytes);
            self.working_bytes = self.working_bytes.saturating_sub(value.bytes_to_work_on());
            self.values.pop_front();
        } else {
            self.bytes += bytes;
            self.working_bytes += value.bytes_to_work_on();
            self.memory.grow_to(self.working_bytes)?;
            self.values.push_back(value);
        }
        Ok(require_length(self.bytes)?)
    }

    fn value(&self) -> anabranch::Result<Value> {
        anabranch::interrupt::spend(self.working_bytes)?;
        Ok((!self.values.is_empty()).then(|| array::store(&self.values)).into())
    }
}

/// The one row of a scalar subquery. SQLite by itself would take the first of many.
struct Only(Option<Value>, Held);

impl Accumulator for Only {
    fn step(&mut self, arguments: &[Value], _: bool) -> anabranch::Result<()> {
        self.1.grow_to(arguments.first().map_or(0, Value::bytes))?;
        if self.0.replace(arguments.first().cloned().into()).is_some() {
            let message = "more than one row returned by a subquery used as an expression";
            return Err(Error::new("21000", message).into());
        }
        Ok(())
    }

    fn value(&self) -> anabranch::Result<Value> {
        Ok(self.0.clone().into())
    }
}

enum Total {
    Exact(BigDecimal),
    Float(f64),
    Time(Interval),
}

struct Sum {
    total: Total,
    count: i64,
    is_mean: bool,
}

impl Sum {
    fn start(total: Total, is_mean: bool) -> Box<dyn Accumulator> {
        Box::new(Self { total, count: 0, is_mean })
    }
}

impl Accumulator for Sum {
    fn step(&mut self, arguments: &[Value], is_leaving: bool) -> anabranch::Result<()> {
        let Some(value) = arguments.first().filter(|value| **value != Value::Null) else {
            return Ok(());
        };
        let sign: i8 = if is_leaving { -1 } else { 1 };
        self.count += i64::from(sign);
        match &mut self.total {
            Total::Exact(total) => {
                let number = numeric::from_value(value)?;
                let scale = total.fractional_digit_count().max(number.fractional_digit_count());
                *total =
                    if is_leaving { &*total - number } else { &*total + number }.with_scale(scale);
            }
            Total::Float(total) => *total += f64::from(sign) * real(value)?,
            Total::Time(total) => {
                *total = total.plus(Interval::from_value(value)?.times(sign.into())?)?
            }
        }
        Ok(())
    }

    fn value(&self) -> anabranch::Result<Value> {
        let divisor = if self.is_mean { self.count } else { 1 };
        Ok(match &self.total {
            _ if self.count == 0 => Value::Null,
            Total::Exact(total) if self.is_mean => {
                numeric::to_value(&numeric::divide(total, &divisor.into())?)?
            }
            Total::Exact(total) => numeric::to_value(total)?,
            Total::Float(total) => Float8.float(total / divisor as f64)?,
            Total::Time(total) => total.times(1.0 / divisor as f64)?.to_value(),
        })
    }
}
