//! The options of a sequence or an identity column. `sqlparser` lacks several of them.

use sqlparser::tokenizer::Token;

use super::Words;
use crate::schema::{SequenceDefinition, largest_id};
use crate::types::Declared;
use crate::{Error, Result, Type};

/// Inside an option that is given, `None` stands for `NO`, `NONE`, or a `RESTART` without a number.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Options {
    pub kind: Option<Type>,
    pub increment: Option<i64>,
    pub min: Option<Option<i64>>,
    pub max: Option<Option<i64>>,
    pub start: Option<i64>,
    pub restart: Option<Option<i64>>,
    pub cache: Option<i64>,
    pub owner: Option<Option<Vec<String>>>,
    pub name: Option<Vec<String>>,
}

fn number(words: &mut Words<'_>) -> Result<i64> {
    let text = words.parse_number()?.to_string();
    Type::Int8.integer(&Type::Int8.parse_text(&text)?)
}

fn once<T>(slot: &mut Option<T>, value: T) -> Result<()> {
    slot.replace(value).map_or(Ok(()), |_| Err(Error::syntax("conflicting or redundant options")))
}

pub(super) fn require_integer(kind: Type, what: &str) -> Result<()> {
    if matches!(kind, Type::Int2 | Type::Int4 | Type::Int8) {
        return Ok(());
    }
    Err(Error::invalid(format!("{what} type must be smallint, integer, or bigint")))
}

impl Options {
    pub fn read(words: &mut Words<'_>) -> Result<Self> {
        let mut options = Self::default();
        while options.read_one(words)? {}
        Ok(options)
    }

    /// False if no option comes next.
    pub fn read_one(&mut self, words: &mut Words<'_>) -> Result<bool> {
        const OPENINGS: &[&str] = &[
            "as",
            "increment by",
            "increment",
            "minvalue",
            "no minvalue",
            "maxvalue",
            "no maxvalue",
            "start with",
            "start",
            "restart with",
            "restart",
            "cache",
            "no cycle",
            "cycle",
            "owned by none",
            "owned by",
            "sequence name",
        ];
        let Some(opening) = words.eat_any(OPENINGS) else { return Ok(false) };
        let has_number = matches!(words.peek_token_ref().token, Token::Number(..) | Token::Minus);
        match opening {
            "as" => once(&mut self.kind, Declared::parse(&words.parse_data_type()?.to_string())?.0),
            "increment by" | "increment" => once(&mut self.increment, number(words)?),
            "minvalue" => once(&mut self.min, Some(number(words)?)),
            "no minvalue" => once(&mut self.min, None),
            "maxvalue" => once(&mut self.max, Some(number(words)?)),
            "no maxvalue" => once(&mut self.max, None),
            "start with" | "start" => once(&mut self.start, number(words)?),
            "restart" if !has_number => once(&mut self.restart, None),
            "restart with" | "restart" => once(&mut self.restart, Some(number(words)?)),
            "cache" => once(&mut self.cache, number(words)?),
            "owned by none" => once(&mut self.owner, None),
            "owned by" => once(&mut self.owner, Some(words.path()?)),
            "sequence name" => once(&mut self.name, words.path()?),
            "cycle" => Err(Error::unsupported("a sequence with CYCLE")
                .with_detail("Its values would come again, and collide between branches.")),
            _ => Ok(()),
        }
        .map(|()| true)
    }

    /// Changes the definition, apart from its owner. `is_new` if it is a plain one that was just made.
    pub fn apply(&self, definition: &mut SequenceDefinition, is_new: bool) -> Result<()> {
        let (old_largest, kind) =
            (largest_id(definition.kind()), self.kind.unwrap_or(definition.kind()));
        require_integer(kind, "sequence")?;
        definition.set_kind(kind);
        let (largest, steps) = (largest_id(kind), &mut definition.steps);
        steps.increment = self.increment.unwrap_or(steps.increment);
        let (usual_min, usual_max) =
            if steps.increment > 0 { (1, largest) } else { (!largest, -1) };
        // A bound that was the type's own follows the type.
        let bound = |given: Option<Option<i64>>, old, usual, (old_limit, limit)| match given {
            Some(given) => given.unwrap_or(usual),
            None if is_new => usual,
            None if old == old_limit => limit,
            None => old,
        };
        steps.min = bound(self.min, steps.min, usual_min, (!old_largest, !largest));
        steps.max = bound(self.max, steps.max, usual_max, (old_largest, largest));
        let first = if steps.increment > 0 { steps.min } else { steps.max };
        definition.start = self.start.unwrap_or(if is_new { first } else { definition.start });
        definition.cache = self.cache.unwrap_or(definition.cache);
        if is_new || self.restart.is_some() {
            (steps.position, steps.is_called) =
                (self.restart.flatten().unwrap_or(definition.start), false);
        }
        let (min, max, start, position) = (steps.min, steps.max, definition.start, steps.position);
        let problem = match () {
            () if steps.increment == 0 => "INCREMENT must not be zero".into(),
            () if definition.cache < 1 => "CACHE must be greater than zero".into(),
            () if min < !largest || max > largest => {
                format!("MINVALUE ({min}) or MAXVALUE ({max}) is out of range for type {kind}")
            }
            () if min >= max => format!("MINVALUE ({min}) must be less than MAXVALUE ({max})"),
            () if !(min..=max).contains(&start) => {
                format!("START value ({start}) is outside {min}..{max}")
            }
            () if !(min..=max).contains(&position) => {
                format!("RESTART value ({position}) is outside {min}..{max}")
            }
            () => return Ok(()),
        };
        Err(Error::invalid(problem))
    }
}
