//! One `SELECT`: its list, its groups, and `DISTINCT`.

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, LockClause, OrderByExpr, Select, SelectFlavor, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::compare::row;
use super::label::label;
use super::locking::Locked;
use super::order::{SortKey, not_a_position, output, position};
use super::parse::{name, path, unnested};
use super::rows::{Output, Rows};
use super::scope::{SELECT_LIST, find};
use super::term::Term;
use super::volatile::{FENCE, is_volatile, tell_apart};
use super::{Translator, commas, refuse};
use crate::{Error, Result};

/// A column of a select list, with `*` spelled out.
pub(super) struct Item<'e> {
    name: String,
    source: Source<'e>,
}

enum Source<'e> {
    Written(&'e Expr),
    Star(Term),
}

fn refuse_other_dialects(select: &Select) -> Result<()> {
    let is_distributed = !(select.cluster_by.is_empty()
        && select.distribute_by.is_empty()
        && select.sort_by.is_empty());
    refuse(&[
        (select.into.is_some(), "SELECT INTO"),
        (select.top.is_some(), "TOP"),
        (select.exclude.is_some(), "EXCLUDE"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (is_distributed, "CLUSTER BY, DISTRIBUTE BY or SORT BY"),
        (select.qualify.is_some(), "QUALIFY"),
        (
            select.select_modifiers.is_some() || select.value_table_mode.is_some(),
            "a modifier of SELECT",
        ),
        (select.flavor != SelectFlavor::Standard, "FROM before SELECT"),
    ])
}

impl Translator<'_> {
    /// With the tables whose rows `locks` apply to.
    pub(super) fn select(
        &mut self,
        select: &Select,
        order: &[OrderByExpr],
        locks: &[LockClause],
    ) -> Result<(Rows, Vec<Locked>)> {
        refuse_other_dialects(select)?;
        let groups = match &select.group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys,
            other => return Err(Error::unsupported(other)),
        };
        self.inside(Vec::new(), |this| {
            this.level().has_one_source =
                matches!(&select.from[..], [only] if only.joins.is_empty());
            let from = this.sources(&select.from)?;
            let filter =
                select.selection.as_ref().map(|it| this.condition(it, "WHERE")).transpose()?;
            this.level().named_windows = select.named_window.clone();
            let compares_expressions = !groups.is_empty() || select.distinct.is_some();
            let is_folded = compares_expressions || select.having.is_some();
            let mut locked = this.locked_tables(locks, is_folded)?;
            let filter = this.skipping(filter, &locked)?;
            let rows = this.inlining(compares_expressions, |this| {
                this.result(select, (from, filter), groups, order, &locked)
            })?;
            if !locked.is_empty() && (this.level().aggregates > 0 || this.level().has_windows) {
                locked.clear();
                this.lock_branch(locks)?;
            }
            Ok((rows, locked))
        })
    }

    /// All that follows `FROM` and `WHERE`.
    fn result(
        &mut self,
        select: &Select,
        (mut from, mut filter): (Vec<String>, Option<String>),
        groups: &[Expr],
        order_by: &[OrderByExpr],
        locked: &[Locked],
    ) -> Result<Rows> {
        let keys = self.in_clause("GROUP BY", |this| {
            let keys = this.group_keys(groups, &select.projection)?;
            if !keys.iter().any(|key| is_volatile(key)) {
                return Ok(keys);
            }
            from = vec![this.before_grouping(&from, filter.take())?];
            this.group_keys(groups, &select.projection)
        })?;
        let mut outputs = self.select_list(&select.projection, SELECT_LIST)?;
        if self.level().sets.len() > 1 {
            (self.level().has_several_sets, self.level().sets) = (true, Vec::new());
            outputs = self.select_list(&select.projection, SELECT_LIST)?;
        }
        tell_apart(&mut outputs);
        let lists_aggregate = self.level().aggregates > 0;
        let having = select.having.as_ref().map(|it| self.condition(it, "HAVING")).transpose()?;
        let mut sorted_by =
            self.terms_of(order_by.iter().map(|it| &it.expr), &outputs, "ORDER BY")?;
        // A key that repeats a volatile column of the list means that column.
        for (term, key) in sorted_by.iter_mut().zip(order_by).filter(|it| is_volatile(&it.0.sql)) {
            let repeats = |item: &Item<'_>| matches!(item.source, Source::Written(expr) if unnested(expr) == unnested(&key.expr));
            if let Some(at) = self.items(&select.projection)?.iter().position(repeats) {
                *term = outputs[at].term.clone();
            }
        }
        let mut order = self.keys_of(&sorted_by, order_by)?;
        let distinct_on = match &select.distinct {
            Some(Distinct::On(keys)) => self.terms_of(keys, &outputs, "DISTINCT ON")?,
            _ => Vec::new(),
        };
        let is_grouped = self.level().aggregates > 0 || !groups.is_empty() || having.is_some();
        if is_grouped {
            self.require_grouped()?;
        }
        from.extend(self.sets_of_select_list(is_grouped)?);

        let mut tail =
            if from.is_empty() { String::new() } else { format!(" FROM {}", commas(&from)) };
        tail.extend(filter.map(|filter| format!(" WHERE {filter}")));
        tail.extend((!keys.is_empty()).then(|| format!(" GROUP BY {}", commas(&keys))));
        tail.extend(having.map(|having| format!(" HAVING {having}")));
        let has_one_row_at_most = from.is_empty() || (is_grouped && keys.is_empty());
        let mut rows = Rows { outputs, tail, has_one_row_at_most, ..Rows::default() };
        if !is_grouped && !self.level().has_windows {
            Self::list_identities(&mut rows, locked);
        }
        if is_grouped && keys.is_empty() && !lists_aggregate {
            // SQLite makes one group of all rows only for an aggregate in the select list.
            return Ok(self.with_more(rows, vec![Term::new("count(*)", crate::Type::Int8)])?.0);
        }
        let (is_distinct, mut around) = (select.distinct == Some(Distinct::Distinct), None);
        let has_volatile = rows.outputs.iter().any(|it| is_volatile(&it.term.sql));
        if has_volatile && !order.is_empty() {
            if !is_distinct {
                let items = self.items(&select.projection)?;
                let keys = [&sorted_by[..], &distinct_on].concat();
                around = Some(self.after_sorting(&mut rows, &items, &keys)?);
            }
            if distinct_on.is_empty() && sorted_by.iter().any(|key| is_volatile(&key.sql)) {
                (rows, sorted_by) = self.with_more(rows, sorted_by)?;
                order = self.keys_of(&sorted_by, order_by)?;
            }
        }
        if is_distinct {
            if sorted_by.iter().any(|key| rows.outputs.iter().all(|it| it.term.sql != key.sql)) {
                return Err(Error::new(
                    "42P10",
                    "for SELECT DISTINCT, ORDER BY expressions must appear in select list",
                ));
            }
            self.make_sortable(&mut rows)?;
            rows.is_distinct = true;
        }
        match distinct_on.is_empty() {
            true => rows.tail += &SortKey::clause(&order),
            false => rows = self.first_of_each(rows, &distinct_on, &sorted_by, order)?,
        }
        if let Some((outputs, alias)) = around {
            let tail = format!(" FROM ({}{FENCE}) AS {alias}", rows.sql());
            rows = Rows { outputs, tail, ..rows };
        }
        Ok(Rows { is_sorted: !order_by.is_empty(), ..rows })
    }

    fn keys_of(&mut self, terms: &[Term], order: &[OrderByExpr]) -> Result<Vec<SortKey>> {
        terms.iter().zip(order).map(|(term, order)| self.sort_key(term, Some(order))).collect()
    }

    /// Expressions that may also name a column of the select list.
    fn terms_of<'e>(
        &mut self,
        list: impl IntoIterator<Item = &'e Expr>,
        outputs: &[Output],
        clause: &str,
    ) -> Result<Vec<Term>> {
        let term = |expr| match output(expr, outputs, clause)? {
            Some(term) => Ok(term.clone()),
            None => self.in_clause("ORDER BY", |this| this.expression(expr)),
        };
        list.into_iter().map(term).collect()
    }

    fn items<'e>(&mut self, list: &'e [SelectItem]) -> Result<Vec<Item<'e>>> {
        let mut items = Vec::new();
        let is_plain = |options: &WildcardAdditionalOptions| options.to_string().is_empty();
        for item in list {
            let relation = match item {
                SelectItem::UnnamedExpr(expr) => {
                    items.push(Item { name: label(expr), source: Source::Written(expr) });
                    continue;
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    items.push(Item { name: name(alias), source: Source::Written(expr) });
                    continue;
                }
                SelectItem::Wildcard(options) if is_plain(options) => None,
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(relation),
                    options,
                ) if is_plain(options) => path(relation).pop(),
                other => return Err(Error::unsupported(other)),
            };
            let columns = self.star(relation.as_deref())?;
            items.extend(
                columns.into_iter().map(|(name, term)| Item { name, source: Source::Star(term) }),
            );
        }
        Ok(items)
    }

    pub(super) fn item(&mut self, item: &Item<'_>) -> Result<Term> {
        match &item.source {
            Source::Written(expr) => self.expression(expr),
            Source::Star(term) => Ok(term.clone()),
        }
    }

    pub(super) fn select_list(
        &mut self,
        list: &[SelectItem],
        clause: &'static str,
    ) -> Result<Vec<Output>> {
        self.in_clause(clause, |this| {
            let items = this.items(list)?;
            items
                .into_iter()
                .map(|item| Ok(Output { term: this.item(&item)?, name: item.name }))
                .collect()
        })
    }

    /// Unlike in `ORDER BY`, a name means a column of the input before one of the select list.
    fn group_keys(&mut self, groups: &[Expr], list: &[SelectItem]) -> Result<Vec<String>> {
        let items = if groups.is_empty() { Vec::new() } else { self.items(list)? };
        let mut keys = Vec::new();
        for expr in groups.iter().flat_map(row).map(unnested) {
            let index = match expr {
                Expr::Identifier(word)
                    if find(
                        self.level().fields.iter().filter(|it| !it.is_merged),
                        &name(word),
                    )?
                    .is_none() =>
                {
                    items.iter().position(|item| item.name == name(word))
                }
                _ => position(expr, items.len(), "GROUP BY")?,
            };
            let own = Item { name: String::new(), source: Source::Written(expr) };
            let item = index.map_or(&own, |index| &items[index]);
            let term = self.item(item).and_then(|term| self.settle(term))?;
            keys.push(not_a_position(&self.key(&term)?));
            let written = if let Source::Written(expr) = item.source {
                Some(unnested(expr).clone())
            } else {
                None
            };
            self.level().group_keys.push((written, term.sql));
        }
        Ok(keys)
    }

    /// Puts more columns in the select list, for a query around it to read.
    fn with_more(&mut self, mut rows: Rows, more: Vec<Term>) -> Result<(Rows, Vec<Term>)> {
        let width = rows.outputs.len();
        let place = |term: Term| {
            // A second copy of a volatile call would have another value.
            let is_same =
                |it: &Term| (&it.sql, it.kind, &it.form) == (&term.sql, term.kind, &term.form);
            rows.outputs.iter().position(|it| is_same(&it.term)).unwrap_or_else(|| {
                rows.outputs.push(Output { name: String::new(), term });
                rows.outputs.len() - 1
            })
        };
        let places: Vec<_> = more.into_iter().map(place).collect();
        let mut rows = self.wrap(&rows)?;
        let more = places.into_iter().map(|at| rows.outputs[at].term.clone()).collect();
        rows.outputs.truncate(width);
        Ok((rows, more))
    }

    /// `DISTINCT ON`
    fn first_of_each(
        &mut self,
        rows: Rows,
        groups: &[Term],
        sorted_by: &[Term],
        order: Vec<SortKey>,
    ) -> Result<Rows> {
        let is_group = |key: &&Term| groups.iter().any(|group| group.sql == key.sql);
        if sorted_by.iter().take_while(is_group).count() < groups.len().min(sorted_by.len()) {
            return Err(Error::new(
                "42P10",
                "SELECT DISTINCT ON expressions must match initial ORDER BY expressions",
            ));
        }
        let (rows, mut terms) = self.with_more(rows, [sorted_by, groups].concat())?;
        let groups: Result<Vec<_>> =
            terms[order.len()..].iter().map(|term| self.key(term)).collect();
        let sort = |this: &mut Self, terms: &[Term]| {
            let key = |(term, old): (_, &SortKey)| {
                Ok(SortKey { sql: this.key(term)?, direction: old.direction.clone(), ..*old })
            };
            terms
                .iter()
                .zip(&order)
                .map(key)
                .collect::<Result<Vec<_>>>()
                .map(|keys| SortKey::clause(&keys))
        };
        let rank =
            format!("row_number() OVER (PARTITION BY {}{})", commas(groups?), sort(self, &terms)?);
        terms.insert(0, Term::new(rank, crate::Type::Int8));
        let (mut rows, terms) = self.with_more(rows, terms)?;
        rows.tail += &format!(" WHERE {} = 1{}", terms[0].sql, sort(self, &terms[1..])?);
        Ok(rows)
    }
}
