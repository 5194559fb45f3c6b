//! An expression that has been translated.

use anabranch::Value;

use crate::Type;

#[derive(Clone, Debug)]
pub(super) struct Term {
    /// It can be an operand as it is: if it has an operator, it is in parentheses.
    pub sql: String,
    pub kind: Type,
    pub modifier: i32,
    pub form: Form,
    /// What to compare and sort by, if the column itself will do and so an index can serve.
    pub key: Option<String>,
    pub is_never_null: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Form {
    Plain,
    /// These three take their type from their surroundings.
    Null,
    String(Literal),
    Parameter(usize),
    Number(Literal),
    /// A literal that has its type and is written out.
    Constant(Value),
    Now,
    /// From a column that SQLite's dialect declared without a type.
    Untyped,
    /// The catalog's `int2vector` or `oidvector`, whose subscripts start at 0.
    Vector,
    /// A whole row, as JSON.
    Record,
    /// A row of `_pg_expandarray` over elements of this type, as text.
    Pair(Type),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Literal {
    pub text: String,
    /// Among those of the statement's shape.
    pub index: Option<usize>,
    pub is_negated: bool,
}

impl Term {
    pub fn new(sql: impl Into<String>, kind: Type) -> Self {
        Self {
            sql: sql.into(),
            kind,
            modifier: -1,
            form: Form::Plain,
            key: None,
            is_never_null: false,
        }
    }

    pub fn boolean(sql: String) -> Self {
        Self::new(sql, Type::Bool)
    }

    pub fn with_form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.form, Form::Null | Form::String(_) | Form::Parameter(_))
    }

    /// Its type, unless it can become any.
    pub fn known(&self) -> Option<Type> {
        (!self.is_unknown() && self.form != Form::Untyped).then_some(self.kind)
    }

    /// The same value, read from a subquery.
    pub fn read_as(&self, sql: String) -> Self {
        let is_kept = matches!(self.form, Form::Untyped | Form::Vector | Form::Pair(_));
        let form = if is_kept { self.form.clone() } else { Form::Plain };
        Self { sql, form, key: None, ..*self }
    }

    pub fn type_name(&self) -> String {
        if self.is_unknown() { "unknown".into() } else { self.kind.to_string() }
    }
}
