//! Calls of aggregates and window functions.

use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, NamedWindowExpr, OrderByExpr, WindowFrame, WindowFrameBound,
    WindowFrameUnits, WindowSpec, WindowType,
};

use super::call::{body_of, listed};
use super::order::SortKey;
use super::parse::name;
use super::scope::SELECT_LIST;
use super::term::{Form, Term};
use super::volatile::{is_volatile, require_one_call};
use super::{Translator, commas, refuse, stock};
use crate::functions::Body;
use crate::types::{Declared, numeric, numeric_key};
use crate::{Error, Result, Type};

const AGGREGATE: &str = "the arguments of an aggregate";

/// Whether it has `DISTINCT`, and its `ORDER BY`.
fn clauses(call: &Function) -> Result<(bool, &[OrderByExpr])> {
    let FunctionArguments::List(list) = &call.args else { return Ok((false, &[])) };
    let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    match &list.clauses[..] {
        [] => Ok((is_distinct, &[])),
        [FunctionArgumentClause::OrderBy(order)] => Ok((is_distinct, order)),
        [.., other] => Err(Error::unsupported(other)),
    }
}

impl Translator<'_> {
    /// Checks that the clause may have the call, and translates its inside.
    fn folding<T>(
        &mut self,
        is_window: bool,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let level = self.level();
        let clause = level.clause;
        if is_window && !matches!(clause, SELECT_LIST | "ORDER BY") {
            return Err(Error::new(
                "42P20",
                format!("window functions are not allowed in {clause}"),
            ));
        }
        if !level.allows_aggregates() {
            return Err(Error::new(
                "42803",
                format!("aggregate functions are not allowed in {clause}"),
            ));
        }
        level.has_windows |= is_window;
        level.aggregates += usize::from(!is_window);
        self.in_clause(if is_window { "a window" } else { AGGREGATE }, work)
    }

    pub(super) fn aggregate(&mut self, name: &str, call: &Function) -> Result<Term> {
        let (is_distinct, order) = clauses(call)?;
        let is_window = call.over.is_some();
        refuse(&[(
            is_window && (is_distinct || !order.is_empty()),
            "DISTINCT or ORDER BY in the arguments of a window function",
        )])?;
        if !is_window && matches!(body_of(name), Some(Body::Window)) {
            return Err(Error::new(
                "42809",
                format!("window function {name} requires an OVER clause"),
            ));
        }
        self.folding(is_window, |this| this.fold(name, call, is_distinct, order))
    }

    fn fold(
        &mut self,
        name: &str,
        call: &Function,
        is_distinct: bool,
        order: &[OrderByExpr],
    ) -> Result<Term> {
        let arguments = match listed(&call.args)? {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" => Vec::new(),
            list => self.arguments(list)?,
        };
        let is_extreme = matches!(name, "min" | "max");
        let untyped =
            arguments.first().filter(|it| is_extreme && it.form == Form::Untyped).cloned();
        let first =
            arguments.first().filter(|it| it.form != Form::Record && !it.is_unknown()).cloned();
        let mut found = self.resolve(name, arguments)?;
        if let Some(raw) = &untyped {
            found.arguments[0] = raw.clone();
        }
        let mut texts: Vec<_> = found.texts().into_iter().map(String::from).collect();
        let mut order = self.sort_keys(order)?;
        if let Some(term) = found.arguments.first().filter(|_| is_distinct || is_extreme) {
            texts[0] = if term.kind == Type::Json && is_distinct {
                term.sql.clone()
            } else if is_extreme && term.kind.definition().is_some() {
                self.key(term)?
            } else {
                self.sortable(term)?
            };
            // PostgreSQL finds the distinct values by sorting them, which shows in a list.
            let lists = is_distinct && order.is_empty() && name.ends_with("_agg");
            order.extend(first.filter(|_| lists).map(|it| self.sort_key(&it, None)).transpose()?);
            if is_distinct && !order.is_empty() {
                require_one_call(name, &texts[0], &order)?;
            }
        }
        let mut filter = call
            .filter
            .as_ref()
            .map(|it| self.expect(it, Type::Bool, "FILTER"))
            .transpose()?
            .map(|it| it.sql);
        let (mut callee, finish) = match found.function.body {
            _ if self.is_stock && !matches!(found.function.body, Body::Window) => {
                (found.function.stock.ok_or_else(|| stock::lacks(name))?, None)
            }
            Body::Aggregate(callee, finish) => (callee, finish),
            _ => (name, None),
        };
        let separator = if is_distinct && name == "string_agg" { texts.pop() } else { None };
        if separator.is_some() {
            refuse(&[(self.is_stock, "DISTINCT in string_agg()")])?;
            refuse(&[(is_volatile(&texts[0]), "DISTINCT on a volatile argument of string_agg()")])?;
            filter = Some(format!("{} NOTNULL AND {}", texts[0], filter.as_deref().unwrap_or("1")));
            callee = "pg_collect";
        }
        refuse(&[(is_distinct && texts.len() != 1, &format!("DISTINCT in {name}()"))])?;
        let mut sql = format!(
            "{callee}({}{}{})",
            if is_distinct { "DISTINCT " } else { "" },
            commas(texts),
            SortKey::clause(&order)
        );
        sql.extend(filter.map(|filter| format!(" FILTER (WHERE {filter})")));
        sql.extend(call.over.as_ref().map(|window| self.over(window)).transpose()?);
        if let Some(separator) = separator {
            sql = self.internal(
                "array_to_string",
                Type::Text,
                &[sql, format!("coalesce({separator}, '')")],
            )?;
        } else if is_extreme && found.result.definition().is_some() {
            sql = self.internal("#label", found.result, &[sql])?;
        } else if finish.is_some() {
            sql = self.write_call(name, found.function, found.kind, &[sql])?;
        }
        let result =
            if is_extreme && found.result == Type::Varchar { Type::Text } else { found.result };
        let term = Term { is_never_null: name == "count", ..Term::new(sql, result) };
        Ok(if untyped.is_some() { term.with_form(Form::Untyped) } else { term })
    }

    /// `percentile_cont(0.5) WITHIN GROUP (ORDER BY x)` and the like.
    pub(super) fn ordered_set(&mut self, name: &str, call: &Function) -> Result<Term> {
        let ("percentile_cont" | "percentile_disc" | "mode", [order], None, (false, []), false) =
            (name, &call.within_group[..], &call.over, clauses(call)?, self.is_stock)
        else {
            return Err(Error::unsupported(format!("this use of WITHIN GROUP with {name}()")));
        };
        let sorted = self.folding(false, |this| {
            let term = this.expression(&order.expr).and_then(|it| this.settle(it))?;
            let keys = [this.sort_key(&term, Some(order))?];
            require_one_call(name, &term.sql, &keys)?;
            let mut sql = format!("pg_collect({}{})", term.sql, SortKey::clause(&keys));
            if let Some(filter) = &call.filter {
                sql +=
                    &format!(" FILTER (WHERE {})", this.expect(filter, Type::Bool, "FILTER")?.sql);
            }
            refuse(&[(term.kind.element().is_some(), &format!("{name}() of arrays"))])?;
            Ok(Term::new(sql, term.kind.array()))
        })?;
        let arguments = [sorted].into_iter().chain(self.arguments(listed(&call.args)?)?).collect();
        self.apply(&format!("#{name}"), arguments)
    }

    /// A named window is written out wherever it is used. It can build on one before `limit`.
    fn named_window(&mut self, word: &Ident, limit: usize) -> Result<WindowSpec> {
        let mut earlier = self.level().named_windows.iter().take(limit).enumerate();
        match earlier.find(|(_, it)| name(&it.0) == name(word)).map(|(at, it)| (at, it.1.clone())) {
            Some((at, NamedWindowExpr::WindowSpec(window))) => {
                self.deeper(|this| this.inherit(window, at))
            }
            _ => Err(Error::new("42704", format!("window \"{}\" does not exist", name(word)))),
        }
    }

    fn inherit(&mut self, window: WindowSpec, limit: usize) -> Result<WindowSpec> {
        let Some(word) = &window.window_name else { return Ok(window) };
        let base = self.named_window(word, limit)?;
        let sorts_twice = !window.order_by.is_empty() && !base.order_by.is_empty();
        if sorts_twice || !window.partition_by.is_empty() || base.window_frame.is_some() {
            return Err(Error::new(
                "42P20",
                format!("cannot override a clause of window \"{}\"", name(word)),
            ));
        }
        Ok(WindowSpec {
            order_by: [base.order_by, window.order_by].concat(),
            window_frame: window.window_frame,
            ..base
        })
    }

    fn over(&mut self, window: &WindowType) -> Result<String> {
        let window = match window {
            WindowType::NamedWindow(word) => self.named_window(word, usize::MAX)?,
            WindowType::WindowSpec(window) => self.inherit(window.clone(), usize::MAX)?,
        };
        let keys: Result<Vec<_>> =
            self.expressions(&window.partition_by)?.iter().map(|it| self.key(it)).collect();
        let mut sql = if window.partition_by.is_empty() {
            String::new()
        } else {
            format!("PARTITION BY {}", commas(keys?))
        };
        let mut order = self.sort_keys(&window.order_by)?;
        let decimals = self.count_in_units(&window, &mut order)?;
        sql += &SortKey::clause(&order);
        if let Some(WindowFrame { units, start_bound, end_bound }) = &window.window_frame {
            let end = end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
            let (start, end) = (
                self.bound(start_bound, units, &order, decimals)?,
                self.bound(end, units, &order, decimals)?,
            );
            sql += &format!(" {units} BETWEEN {start} AND {end}");
        }
        Ok(format!(" OVER ({sql})"))
    }

    /// SQLite adds a `RANGE` offset to the key, so a `numeric` is counted in whole units of its last
    /// decimal. Gives the number of decimals.
    fn count_in_units(
        &mut self,
        window: &WindowSpec,
        order: &mut [SortKey],
    ) -> Result<Option<i64>> {
        const USUAL_DECIMALS: i64 = 6;
        const MAX_DIGITS: i64 = 18;
        let (Some(frame), [key @ SortKey { kind: Type::Numeric, .. }]) =
            (&window.window_frame, order)
        else {
            return Ok(None);
        };
        let has_offset = [&frame.start_bound].into_iter().chain(&frame.end_bound).any(|bound| {
            matches!(
                bound,
                WindowFrameBound::Preceding(Some(_)) | WindowFrameBound::Following(Some(_))
            )
        });
        if frame.units != WindowFrameUnits::Range || !has_offset || self.is_stock {
            return Ok(None);
        }
        let term = self.expression(&window.order_by[0].expr)?;
        let declared = Declared(term.kind, term.modifier).precision_and_scale();
        let decimals = declared.map_or(USUAL_DECIMALS, |(precision, scale)| {
            scale.max(USUAL_DECIMALS.min(MAX_DIGITS - precision + scale))
        });
        key.sql = self.internal("#units", term.kind, &[term.sql, decimals.to_string()])?;
        Ok(Some(decimals))
    }

    fn bound(
        &mut self,
        bound: &WindowFrameBound,
        units: &WindowFrameUnits,
        order: &[SortKey],
        decimals: Option<i64>,
    ) -> Result<String> {
        let (offset, side): (&Expr, _) = match bound {
            WindowFrameBound::Preceding(Some(offset)) => (offset, "PRECEDING"),
            WindowFrameBound::Following(Some(offset)) => (offset, "FOLLOWING"),
            _ => return Ok(bound.to_string()),
        };
        let kind = match (units, order) {
            (WindowFrameUnits::Range, [key]) if key.kind.is_number() => key.kind,
            (WindowFrameUnits::Range, _) => {
                return Err(Error::unsupported(
                    "RANGE with an offset, unless it sorts by one number,",
                ));
            }
            _ => Type::Int8,
        };
        // SQLite takes a plain constant or a parameter here, and no call.
        let term = self.inlining(true, |this| this.expect(offset, kind, "a frame"))?;
        refuse(&[(term.sql.contains("pg_call"), "a computed offset of a frame")])?;
        Ok(match (decimals, &term.form) {
            (Some(decimals), Form::Constant(offset)) => {
                let units = numeric_key::units(&numeric::from_value(offset)?, decimals)?;
                format!("{} {side}", self.constant(units, Type::Int8)?.sql)
            }
            // The factor makes up for the double's error.
            (Some(decimals), _) => {
                format!("CAST({} * 1e{decimals} * (1 + 1e-15) AS INTEGER) {side}", term.sql)
            }
            (None, _) => format!("{} + 0 {side}", term.sql),
        })
    }
}
