//! Functions that give rows, in `FROM` or in a select list, and `LATERAL`.
//!
//! SQLite lets only a table function see the tables before it. So where several columns are needed, the
//! rows are packed into an array, and a table function gives them back one by one.

use sqlparser::ast::{Expr, FunctionArg, ObjectName, Query, TableAlias};

use super::call::{EXPAND_ARRAY, body_of, function_name};
use super::from::Source;
use super::parse::name;
use super::scope::{Field, SELECT_LIST, SET_ARGUMENTS};
use super::term::{Form, Term};
use super::volatile::computed_once;
use super::{Translator, commas, refuse};
use crate::functions::Body;
use crate::{Error, Result, Type};

/// Its rows have their value in the column `a`, a second one in `b`, and their number in `n`.
pub(super) struct SetCall {
    sql: String,
    kind: Type,
    /// Added to the value. It is for the subscripts of a vector.
    shift: &'static str,
    form: Form,
}

impl SetCall {
    fn read(&self, sql: &str) -> Term {
        Term::new(format!("({sql}{})", self.shift), self.kind).with_form(self.form.clone())
    }
}

fn has_key_and_value(function: &str) -> bool {
    function.contains("_each")
}

impl Translator<'_> {
    fn set_call(&mut self, name: &str, arguments: Vec<Term>) -> Result<SetCall> {
        let counts_from_zero =
            name == "generate_subscripts" && arguments.iter().any(|it| it.form == Form::Vector);
        let call = self.resolve(name, arguments)?;
        let sql = self.write_call(name, call.function, call.kind, &call.texts())?;
        let form = if name == EXPAND_ARRAY { Form::Pair(call.kind) } else { Form::Plain };
        Ok(SetCall {
            sql,
            form,
            kind: call.result,
            shift: if counts_from_zero { " - 1" } else { "" },
        })
    }

    /// Rows that each have one value of every call, as an array in `a`.
    fn zip(&self, calls: &[SetCall]) -> Result<String> {
        let arrays: Result<Vec<_>> =
            calls.iter().map(|call| self.collect("a", &call.sql)).collect();
        self.internal("#zip", Type::Text, &[self.internal("#array", Type::Text, &arrays?)?])
    }

    fn unpack(&self, alias: &str, index: usize, kind: Type) -> Result<String> {
        self.internal("#field", kind, &[format!("{alias}.a"), (index + 1).to_string()])
    }

    /// `(term).name`
    pub(super) fn field_of(&self, term: Term, name: &str) -> Result<Term> {
        let (index, kind) = match (&term.form, name) {
            (Form::Pair(kind), "x") => ("0", *kind),
            (Form::Pair(_), "n") => ("1", Type::Int4),
            _ => return Err(Error::unsupported(format!("the field {name} of a composite value"))),
        };
        Ok(Term::new(self.internal("#of_pair", kind, &[&term.sql, index])?, kind))
    }

    pub(super) fn set_in_select_list(&mut self, name: &str, list: &[FunctionArg]) -> Result<Term> {
        let clause = self.level().clause;
        refuse(&[
            (clause != SELECT_LIST, &format!("a set-returning function in {clause}")),
            (has_key_and_value(name), &format!("{name}() outside FROM")),
        ])?;
        let arguments = self.in_clause(SET_ARGUMENTS, |this| this.arguments(list))?;
        let call = self.set_call(name, arguments)?;
        if self.level().sets.is_empty() {
            self.level().sets_alias = self.new_alias()?;
        }
        let (alias, index) = (self.level().sets_alias.clone(), self.level().sets.len());
        let sql = if self.level().has_several_sets {
            self.unpack(&alias, index, call.kind)?
        } else {
            format!("{alias}.a")
        };
        let term = call.read(&sql);
        self.level().sets.push(call);
        Ok(term)
    }

    /// What to add to `FROM` for them.
    pub(super) fn sets_of_select_list(&mut self, is_grouped: bool) -> Result<Option<String>> {
        let (calls, is_folded) =
            (std::mem::take(&mut self.level().sets), is_grouped || self.level().has_windows);
        let sql = match &calls[..] {
            [] => return Ok(None),
            _ if is_folded => {
                return Err(Error::unsupported(
                    "a set-returning function beside GROUP BY, an aggregate or a window",
                ));
            }
            [only] => only.sql.clone(),
            several => self.zip(several)?,
        };
        Ok(Some(format!("{sql} AS {}", self.level().sets_alias)))
    }

    pub(super) fn function_in_from(
        &mut self,
        function: &ObjectName,
        list: &[FunctionArg],
        is_numbered: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Source> {
        let function = function_name(function)?;
        let arguments = self.in_clause("FROM", |this| this.arguments(list))?;
        let arguments: Vec<_> = arguments.into_iter().map(computed_once).collect();
        let calls = match body_of(&function) {
            _ if function == "anabranch_diff" && !is_numbered => {
                return self.diff(arguments)?.named(&function, alias);
            }
            Some(Body::Set(_)) if function == "unnest" => arguments
                .into_iter()
                .map(|array| self.set_call("unnest", vec![array]))
                .collect::<Result<_>>()?,
            Some(Body::Set(_)) => vec![self.set_call(&function, arguments)?],
            Some(Body::Aggregate(..) | Body::Window) => {
                return Err(Error::new(
                    "42803",
                    "aggregate and window functions are not allowed in FROM",
                ));
            }
            _ => {
                let term = computed_once(self.named_call(&function, arguments)?);
                let sql = self.internal(
                    "unnest",
                    term.kind,
                    &[self.internal("#array", term.kind, &[&term.sql])?],
                )?;
                vec![SetCall { sql, kind: term.kind, shift: "", form: Form::Plain }]
            }
        };
        self.source_of(&function, &calls, is_numbered, alias)
    }

    pub(super) fn unnest_in_from(
        &mut self,
        arrays: &[Expr],
        is_numbered: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Source> {
        let arrays = self.in_clause("FROM", |this| this.expressions(arrays))?;
        let calls: Result<Vec<_>> = arrays
            .into_iter()
            .map(|array| self.set_call("unnest", vec![computed_once(array)]))
            .collect();
        self.source_of("unnest", &calls?, is_numbered, alias)
    }

    fn source_of(
        &mut self,
        function: &str,
        calls: &[SetCall],
        is_numbered: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Source> {
        let own = self.new_alias()?;
        let [a, b, n] = ["a", "b", "n"].map(|column| format!("{own}.{column}"));
        let (sql, mut fields) = match calls {
            [only] if has_key_and_value(function) => (
                only.sql.clone(),
                vec![
                    Field::new("key", Term::new(a, Type::Text)),
                    Field::new("value", only.read(&b)),
                ],
            ),
            [only] if function == EXPAND_ARRAY => {
                let field = |name| Ok(Field::new(name, self.field_of(only.read(&a), name)?));
                (only.sql.clone(), ["x", "n"].into_iter().map(field).collect::<Result<_>>()?)
            }
            [only] if function.contains("_array_elements") => {
                let mut fields = vec![Field::new("value", only.read(&a))];
                // The alias of a function with one column also stands for that column.
                fields.extend(alias.map(|it| Field {
                    is_hidden: true,
                    ..Field::new(&name(&it.name), only.read(&a))
                }));
                (only.sql.clone(), fields)
            }
            [only] => (
                only.sql.clone(),
                vec![Field::new(
                    &alias.map_or(function.into(), |it| name(&it.name)),
                    only.read(&a),
                )],
            ),
            several => {
                let field = |(index, call): (_, &SetCall)| {
                    Ok(Field::new(function, call.read(&self.unpack(&own, index, call.kind)?)))
                };
                (self.zip(several)?, several.iter().enumerate().map(field).collect::<Result<_>>()?)
            }
        };
        fields.extend(is_numbered.then(|| Field::new("ordinality", Term::new(n, Type::Int8))));
        Source { sql: format!("{sql} AS {own}"), fields }.named(function, alias)
    }

    fn diff(&mut self, arguments: Vec<Term>) -> Result<Source> {
        let points: Result<Vec<_>> =
            arguments.into_iter().map(|it| Ok(self.convert(it, Type::Text)?.sql)).collect();
        let alias = self.new_alias()?;
        if self.is_stock {
            return Err(super::stock::lacks("anabranch_diff()"));
        }
        let fields = self.external_fields("anabranch_diff", &alias)?;
        Ok(Source { sql: format!("anabranch_diff({}) AS {alias}", commas(points?)), fields })
    }

    pub(super) fn lateral(&mut self, query: &Query) -> Result<Source> {
        let (rows, alias) =
            (self.in_clause("FROM", |this| this.settled_query(query))?, self.new_alias()?);
        let columns: Vec<_> = (1..=rows.outputs.len()).map(|number| format!("c{number}")).collect();
        let packed = self.collect(
            &self.internal("#array", Type::Text, &columns)?,
            &format!("({})", rows.ordered_sql()),
        )?;
        let field = |(index, output): (_, &super::Output)| {
            Ok(Field::new(
                &output.name,
                output.term.read_as(self.unpack(&alias, index, output.term.kind)?),
            ))
        };
        let fields = rows.outputs.iter().enumerate().map(field).collect::<Result<_>>()?;
        Ok(Source {
            sql: format!("{} AS {alias}", self.internal("unnest", Type::Text, &[packed])?),
            fields,
        })
    }
}
