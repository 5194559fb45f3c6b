//! Extended queries: `Parse`, `Bind`, `Describe`, `Execute` and `Close`.

use std::collections::HashMap;

use anabranch::Value;
use anabranch::budget::{self, Held};
use anabranch_pgsql::{Error, Prepared, Status, Type, parse};
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    PortalSuspended,
};
use pgwire::messages::response::EmptyQueryResponse;

use super::conversation::{Conversation, Name};
use super::frame::Frame;
use super::portal::{Portal, Progress, Spool, Waiting};
use super::rows::{self, Formats};
use super::{Failure, Result};
use crate::peer::Phase;

/// The OIDs by which a client leaves a parameter's type to the server.
const UNSPECIFIED: [u32; 2] = [0, 705];

/// A prepared statement keeps its text, its literals and its translation.
const COPIES_OF_A_STATEMENT: usize = 4;

/// What a connection keeps by name.
struct Named {
    what: &'static str,
    most: usize,
    missing_code: &'static str,
    taken_code: &'static str,
}

const STATEMENT: Named =
    Named { what: "prepared statement", most: 10_000, missing_code: "26000", taken_code: "42P05" };
const PORTAL: Named =
    Named { what: "portal", most: 100, missing_code: "34000", taken_code: "42P03" };

impl Named {
    fn missing(&self, name: &Name) -> Error {
        let name = text(name);
        Error::new(self.missing_code, format!("{} \"{name}\" does not exist", self.what))
    }

    fn find<'a, T>(&self, all: &'a HashMap<Name, T>, name: &Name) -> Result<&'a T, Error> {
        all.get(name).ok_or_else(|| self.missing(name))
    }

    /// Only the unnamed one is replaced.
    fn make_room<T>(&self, all: &mut HashMap<Name, T>, name: &Name) -> Result<(), Error> {
        let Self { what, most, .. } = self;
        if name.is_none() {
            all.remove(name);
        } else if all.contains_key(name) {
            let name = text(name);
            return Err(Error::new(self.taken_code, format!("{what} \"{name}\" already exists")));
        } else if all.len() >= *most {
            let message = format!("a connection can hold {most} {what}s; close some");
            return Err(Error::new("54000", message));
        }
        Ok(())
    }
}

fn text(name: &Name) -> &str {
    name.as_deref().unwrap_or_default()
}

fn parameters(prepared: &Option<Prepared>) -> &[Type] {
    prepared.as_ref().map_or(&[], Prepared::parameters)
}

fn columns(prepared: &Option<Prepared>) -> Option<&[anabranch_pgsql::Column]> {
    prepared.as_ref()?.columns()
}

fn unknown_target(target: u8) -> Failure {
    Failure::malformed(format!("a message names neither a statement nor a portal, but {target}"))
}

impl Conversation<'_> {
    pub fn extended(&mut self, frame: Frame) -> Result<()> {
        match frame.tag {
            b'P' => self.limited(|this| this.parse(frame.decode()?)),
            b'B' => {
                let budget = self.channel.peer.server.db.statement_budget();
                budget::request(budget, || self.bind(frame.decode()?))
            }
            b'D' => self.describe(frame.decode()?),
            b'E' => self.execute_portal(frame.decode()?),
            b'C' => self.close(frame.decode()?),
            _ => Err(Failure::malformed("a password message came after the login")),
        }
    }

    fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Result<()> {
        STATEMENT.make_room(&mut self.statements, &name)?;
        let given = |oid: &u32| match Type::of_parameter(*oid) {
            None if !UNSPECIFIED.contains(oid) => {
                Err(Error::new("0A000", format!("the type with OID {oid} is not supported")))
            }
            kind => Ok(kind),
        };
        let given = type_oids.iter().map(given).collect::<Result<Vec<_>, _>>()?;
        let prepared = match &parse(&query)?[..] {
            [] => None,
            [statement] => Some(self.session.prepare(statement, &given)?),
            _ => {
                let message = "cannot insert multiple commands into a prepared statement";
                return Err(Error::new("42601", message).into());
            }
        };
        if parameters(&prepared).len() > u16::MAX.into() {
            return Err(Error::new("54000", "a statement can have 65535 parameters").into());
        }
        let memory = Held::memory(COPIES_OF_A_STATEMENT * (text(&name).len() + query.len()))?;
        self.statements.insert(name, (prepared, memory));
        self.channel.send(ParseComplete::new());
        Ok(())
    }

    fn bind(&mut self, bind: Bind) -> Result<()> {
        let name = bind.portal_name;
        PORTAL.make_room(&mut self.portals, &name)?;
        let (prepared, _) = STATEMENT.find(&self.statements, &bind.statement_name)?;
        let (kinds, given) = (parameters(prepared), bind.parameters.len());
        if given != kinds.len() {
            let message = format!(
                "bind message supplies {given} parameters, but the statement requires {}",
                kinds.len()
            );
            return Err(Error::new("08P01", message).into());
        }
        let formats = Formats::new(bind.parameter_format_codes, given, "parameters")?;
        let read = |(index, kind): (usize, &Type)| match &bind.parameters[index] {
            None => Ok(Value::Null),
            Some(bytes) if formats.is_binary(index) => kind.parse_binary(bytes),
            Some(bytes) => kind.parse_utf8(bytes),
        };
        let values: Vec<_> = kinds.iter().enumerate().map(read).collect::<Result<_, _>>()?;
        let _memory =
            Held::memory(text(&name).len() + values.iter().map(Value::bytes).sum::<usize>())?;
        let progress = Progress::Bound(values);
        let formats = match columns(prepared) {
            Some(all) => Formats::new(bind.result_column_format_codes, all.len(), "columns")?,
            None => Formats::default(),
        };
        self.portals
            .insert(name, Portal { prepared: prepared.clone(), formats, progress, _memory });
        self.channel.send(BindComplete::new());
        Ok(())
    }

    fn describe(&mut self, Describe { target_type, name, .. }: Describe) -> Result<()> {
        match target_type {
            b'S' => {
                let (prepared, _) = STATEMENT.find(&self.statements, &name)?;
                let oids = parameters(prepared).iter().map(|kind| kind.oid()).collect();
                self.channel.send(ParameterDescription::new(oids));
                rows::describe(self.channel, columns(prepared), &Formats::default());
            }
            b'P' if let Some(columns) = self.session.cursor_columns(text(&name)) => {
                rows::describe(self.channel, Some(columns), &Formats::default());
            }
            b'P' => {
                let portal = PORTAL.find(&self.portals, &name)?;
                rows::describe(self.channel, columns(&portal.prepared), &portal.formats);
            }
            other => return Err(unknown_target(other)),
        }
        Ok(())
    }

    fn close(&mut self, Close { target_type, name, .. }: Close) -> Result<()> {
        match target_type {
            b'S' => drop(self.statements.remove(&name)),
            b'P' => drop(self.portals.remove(&name)),
            other => return Err(unknown_target(other)),
        }
        self.channel.send(CloseComplete::new());
        Ok(())
    }

    fn execute_portal(&mut self, Execute { name, max_rows, .. }: Execute) -> Result<()> {
        let limit = usize::try_from(max_rows).ok().filter(|rows| *rows > 0).unwrap_or(usize::MAX);
        let mut portal = self.portals.remove(&name).ok_or_else(|| PORTAL.missing(&name))?;
        let Some(prepared) = &portal.prepared else {
            self.channel.send(EmptyQueryResponse::new());
            self.portals.insert(name, portal);
            return Ok(());
        };
        portal.progress = match portal.progress {
            Progress::Bound(values) => self.start(prepared, values, &portal.formats, limit)?,
            _ if self.session.status() == Status::Failed => {
                let message = "current transaction is aborted, commands ignored until end of transaction block";
                return Err(Error::new("25P02", message).into());
            }
            Progress::Suspended(waiting, tag) => self.resume(waiting, tag, limit)?,
            Progress::Done(Some(tag)) => {
                self.complete(with_count(&tag, 0));
                Progress::Done(Some(tag))
            }
            Progress::Done(None) => {
                let name = text(&name);
                return Err(
                    Error::new("55000", format!("portal \"{name}\" has already run")).into()
                );
            }
        };
        self.portals.insert(name, portal);
        Ok(())
    }

    fn start(
        &mut self,
        prepared: &Prepared,
        values: Vec<Value>,
        formats: &Formats,
        limit: usize,
    ) -> Result<Progress> {
        // A client expects no answer before its next message, which shows whether this statement
        // is a transaction by itself.
        let is_alone = prepared.copy().is_none() && self.session.status() == Status::Idle && {
            self.channel.enter(self.waiting_phase())?;
            let next = self.channel.peek()?[0];
            self.channel.enter(Phase::Working)?;
            next == b'S'
        };
        self.awaits_sync = true;
        let (mut count, mut spool, mut message) = (0, None, Vec::new());
        let tag = self.limited(|this| {
            this.execute(prepared, values, !is_alone, |channel, columns, row| {
                count += 1;
                if count <= limit {
                    return rows::data_row(columns, row, formats, &mut channel.output);
                }
                let spool = spool.get_or_insert_with(Spool::new);
                if is_alone {
                    // The portal ends with its transaction, so nobody can ask for the rest.
                    return Ok(());
                }
                message.clear();
                rows::data_row(columns, row, formats, &mut message)?;
                spool.push(&message, channel.limit())
            })
        })?;
        let Some(waiting) = spool.map(Spool::finish).transpose()? else {
            let kept = prepared.columns().map(|_| tag.clone());
            self.complete(tag);
            return Ok(Progress::Done(kept));
        };
        self.channel.send(PortalSuspended::new());
        Ok(Progress::Suspended(waiting, tag))
    }

    fn resume(&mut self, mut waiting: Waiting, tag: String, limit: usize) -> Result<Progress> {
        let count = self.limited(|this| waiting.send(limit, this.channel))?;
        if waiting.rows > 0 {
            self.channel.send(PortalSuspended::new());
            return Ok(Progress::Suspended(waiting, tag));
        }
        self.complete(with_count(&tag, count));
        Ok(Progress::Done(Some(tag)))
    }
}

/// A tag counts the rows of the last `Execute` alone.
fn with_count(tag: &str, count: usize) -> String {
    tag.rsplit_once(' ').map_or_else(|| tag.to_owned(), |(command, _)| format!("{command} {count}"))
}
