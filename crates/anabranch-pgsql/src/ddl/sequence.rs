//! `CREATE`, `ALTER` and `DROP SEQUENCE`, and what `setval` does once its statement has run.

use anabranch::Value;

use super::sequence_options::Options;
use super::{Definer, Words};
use crate::lexer::quote_text;
use crate::schema::{
    Record, Sequence, SequenceDefinition, Subject, Table, next_value_calls, no_relation,
};
use crate::{Error, Result, Type, catalog};

impl Definer<'_> {
    pub(super) fn create_sequence(&mut self, words: &mut Words<'_>) -> Result<()> {
        let may_exist = words.eat("if not exists");
        let name = self.schema.place(&words.path()?)?.1;
        let options = read_options(words)?;
        if self.schema.sequence(&name).is_some() || self.schema.is_taken(&name) {
            let message = format!("relation \"{}\" already exists", self.schema.split(&name).1);
            return self.skip_if(may_exist, Error::new("42P07", message));
        }
        let mut definition = SequenceDefinition::plain(Type::Int8);
        options.apply(&mut definition, true)?;
        definition.owner = options.owner.flatten().map(|it| self.owner(&name, &it)).transpose()?;
        self.add_sequence(&name, definition)
    }

    pub(super) fn add_sequence(
        &mut self,
        name: &str,
        mut definition: SequenceDefinition,
    ) -> Result<()> {
        let keyed = definition.owner.as_ref().and_then(|(table, column)| {
            self.schema.get(table).filter(|it| it.is_key(column)).map(|it| it.name.clone())
        });
        let of_table = keyed.map(|table| self.connection.counter_of_table(&table)).transpose()?;
        definition.steps.counter = self.connection.counter_for_sequence(name, of_table)?;
        self.put(&Record::sequence(name), &definition)?;
        self.refresh()
    }

    /// `path` ends with the column's name.
    fn owner(&self, sequence: &str, path: &[String]) -> Result<(String, String)> {
        let Some((column, table @ [_, ..])) = path.split_last() else {
            return Err(Error::syntax("invalid OWNED BY option"));
        };
        let table = self.table(table)?;
        if table.namespace() != self.schema.split(sequence).0 {
            return Err(Error::new(
                "55000",
                "sequence must be in same schema as table it is linked to",
            ));
        }
        Ok((table.name.clone(), table.columns[table.require(column)?].name.clone()))
    }

    pub(super) fn alter_sequence(
        &mut self,
        words: &mut Words<'_>,
        sequence: &Sequence,
    ) -> Result<()> {
        if words.eat("rename to") {
            let name = self.new_name_of(&sequence.name, &words.name()?)?;
            let sequence = self.stored(sequence)?;
            return self.rename_sequence(&sequence, &name);
        }
        if words.is_done() {
            return Err(words.unexpected());
        }
        let options = read_options(words)?;
        if options.owner.is_some() && self.identity_of(sequence).is_some() {
            return Err(Error::new("0A000", "cannot change ownership of identity sequence"));
        }
        self.change_sequence(sequence, &options)
    }

    pub(super) fn change_sequence(&mut self, sequence: &Sequence, options: &Options) -> Result<()> {
        let changed = |this: &Self, sequence: &Sequence| {
            let mut definition = sequence.definition.clone();
            options.apply(&mut definition, false)?;
            if let Some(owner) = &options.owner {
                definition.owner =
                    owner.as_ref().map(|it| this.owner(&sequence.name, it)).transpose()?;
            }
            Ok::<_, Error>(definition)
        };
        let mut definition = changed(self, sequence)?;
        let position = std::mem::replace(&mut definition.steps.position, 1);
        if sequence.is_key && definition == sequence.definition {
            return options.restart.map_or(Ok(()), |_| self.move_key(sequence, position - 1));
        }
        let mut sequence = self.stored(sequence)?;
        // It goes on from its last value, whatever its steps and its direction are now.
        if let Some(last) = self.last_value(&sequence)?
            && options
                .increment
                .is_some_and(|it| it.signum() != sequence.definition.steps.increment.signum())
        {
            let steps = &mut sequence.definition.steps;
            (steps.position, steps.is_called) = (last, true);
        }
        let definition = changed(self, &sequence)?;
        self.replace_sequence(&sequence.name, definition, options.restart.is_some())
    }

    fn replace_sequence(
        &mut self,
        name: &str,
        mut definition: SequenceDefinition,
        has_moved: bool,
    ) -> Result<()> {
        if has_moved {
            definition.steps.counter =
                self.connection.counter_after_move(name, &definition.steps)?;
        }
        if self.schema.sequence(name).is_none_or(|old| old.definition != definition) {
            self.put(&Record::sequence(name), &definition)?;
        }
        self.refresh()
    }

    /// What `setval` asks for.
    pub fn set_sequence(&mut self, name: &str, position: i64, is_called: bool) -> Result<()> {
        let sequence = self.schema.sequence(name).cloned().ok_or_else(|| no_relation(name))?;
        if sequence.is_key {
            return self.move_key(&sequence, position - i64::from(!is_called));
        }
        let mut definition = sequence.definition;
        (definition.steps.position, definition.steps.is_called) = (position, is_called);
        self.replace_sequence(name, definition, true)
    }

    pub(super) fn last_value(&mut self, sequence: &Sequence) -> Result<Option<i64>> {
        let select = || {
            self.connection.execute("SELECT pg_catalog_pg_sequence_last_value(?)", [sequence.oid])
        };
        let rows = catalog::with_session(&self.schema, self.settings, select)?.rows.concat();
        Ok(if let [Value::Integer(last)] = rows[..] { Some(last) } else { None })
    }

    fn rename_sequence(&mut self, sequence: &Sequence, name: &str) -> Result<()> {
        self.execute(&Record::sequence(&sequence.name).removal())?;
        self.put(&Record::sequence(name), &sequence.definition)?;
        self.move_comment(
            &Subject::Relation(sequence.name.clone()),
            Subject::Relation(name.into()),
        )?;
        self.change_defaults(sequence, |_, _, default| {
            let calls = next_value_calls(default).into_iter();
            let own = calls.filter(|it| it.1.eq_ignore_ascii_case(&sequence.name));
            Ok(Some(own.fold(default.to_owned(), |text, (call, old)| {
                text.replace(call, &call.replace(&quote_text(&old), &quote_text(name)))
            })))
        })
    }

    pub(super) fn drop_sequence(&mut self, sequence: &Sequence, cascade: bool) -> Result<()> {
        if let Some(column) = self.identity_of(sequence) {
            return self.give_up(&sequence.own_name, format!("identity column {column}"), false);
        }
        let sequence = &self.stored(sequence)?;
        self.change_defaults(sequence, |this, column, _| {
            this.give_up(
                &sequence.own_name,
                format!("default value for column {column}"),
                cascade,
            )?;
            Ok(None)
        })?;
        self.execute(&Record::sequence(&sequence.name).removal())?;
        self.refresh()
    }

    /// Changes each default that draws from the sequence. `change` is also told the column's name.
    fn change_defaults(
        &mut self,
        sequence: &Sequence,
        change: impl Fn(&mut Self, &str, &str) -> Result<Option<String>>,
    ) -> Result<()> {
        let is_it = |name: &String| name.eq_ignore_ascii_case(&sequence.name);
        let draws =
            |table: &&Table| table.columns.iter().any(|it| it.sequences().iter().any(is_it));
        for table in self.schema.clone().tables().filter(draws) {
            let mut changed = table.clone();
            for column in changed.columns.iter_mut().filter(|it| it.sequences().iter().any(is_it)) {
                let name = format!("{} of table {}", column.name, table.own_name());
                column.default =
                    change(self, &name, column.default.as_deref().unwrap_or_default())?;
            }
            self.rebuild(table, &changed, &[])?;
        }
        Ok(())
    }

    /// Gives the sequences of a table or a column that has been renamed their new owner.
    pub(super) fn move_sequences(
        &mut self,
        table: &str,
        change: impl Fn(&mut (String, String)),
    ) -> Result<()> {
        let schema = self.schema.clone();
        for sequence in schema.sequences().filter(|it| !it.is_key && it.belongs_to(table)) {
            let mut definition = sequence.definition.clone();
            definition.owner.iter_mut().for_each(&change);
            self.replace_sequence(&sequence.name, definition, false)?;
        }
        Ok(())
    }
}

fn read_options(words: &mut Words<'_>) -> Result<Options> {
    let options = Options::read(words)?;
    if options.name.is_some() {
        return Err(Error::syntax("invalid sequence option SEQUENCE NAME"));
    }
    Ok(options)
}
