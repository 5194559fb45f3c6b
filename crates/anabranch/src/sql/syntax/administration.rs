//! Reading `GRANT`, `REVOKE`, `CREATE ROLE` and `DROP ROLE`, which SQLite does not have.

use anabranch_store::{Error, ErrorKind, Result};

use super::cursor::Cursor;
use crate::rights::{Grant, PolicyChange, Privilege};

const USAGE: &str = "write GRANT privilege [(columns)], ... [ON table, ...] [FOR THREADS 'pattern'] \
                     [FOR NAMESPACE ('segment', ...)] [IN BRANCH 'pattern'] TO role, or REVOKE with FROM";

/// What one of these statements asks for, on a connection to `branch`.
pub(crate) fn policy_changes(sql: &str, branch: &str) -> Result<Vec<PolicyChange>> {
    let parser = &mut Parser(Cursor::new(sql));
    while parser.eat(";") {}
    let changes = if parser.eat("create role") {
        vec![PolicyChange::CreateRole(parser.name()?)]
    } else if parser.eat("drop role") {
        vec![PolicyChange::DropRole(parser.name()?)]
    } else {
        let is_revoke = !parser.eat("grant") && parser.eat("revoke");
        parser.grants(is_revoke, branch)?
    };
    while parser.eat(";") {}
    match (parser.0.peek(), &changes[..]) {
        (None, _) => Ok(changes),
        (Some(_), [PolicyChange::CreateRole(_)]) => Err(wrong(
            "CREATE ROLE takes no options: a role logs in with a token, and gets its rights by GRANT",
        )),
        _ => Err(parser.unexpected()),
    }
}

struct Parser<'a>(Cursor<'a>);

fn wrong(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Sql, message)
}

impl Parser<'_> {
    fn eat(&mut self, phrase: &str) -> bool {
        self.0.eat(phrase)
    }

    /// It repeats no string, which may be a password.
    fn unexpected(&self) -> Error {
        let place = match self.0.peek() {
            None => "at the end".to_owned(),
            Some(it) if it.text.contains(['\'', '"', '`', '[']) => "at a quoted text".to_owned(),
            Some(it) => format!("near {:?}", it.text.to_ascii_lowercase()),
        };
        wrong(format!("syntax error {place}; {USAGE}"))
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        self.eat(phrase).then_some(()).ok_or_else(|| self.unexpected())
    }

    /// In lower case, unless it is quoted.
    fn name(&mut self) -> Result<String> {
        let is_word = |text: &str| {
            text.starts_with(|c: char| c.is_alphanumeric() || c == '_') && !text.contains('\'')
        };
        match self.0.peek() {
            Some(it) if it.is_quoted() => Ok(self.0.name()),
            Some(it) if it.is("*") || is_word(it.text) => Ok(self.0.name().to_ascii_lowercase()),
            _ => Err(self.unexpected()),
        }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn names_in_parentheses(&mut self) -> Result<Option<Vec<String>>> {
        let names = self.eat("(").then(|| self.list(Self::name)).transpose()?;
        names.map(|names| self.expect(")").map(|()| names)).transpose()
    }

    fn table(&mut self) -> Result<String> {
        self.eat("public .");
        let name = self.name()?;
        if self.eat(".") { Ok(format!("{name}.{}", self.name()?)) } else { Ok(name) }
    }

    /// PostgreSQL's words are taken where they mean exactly one of ours.
    fn privileges(&mut self, is_revoke: bool) -> Result<Vec<Grant>> {
        use Privilege::{Read, Schema, Write};
        if self.eat("all privileges") || self.eat("all") {
            return Ok([Read, Write, Schema].map(Grant::new).into());
        }
        let listed = self.list(|it| Ok((it.name()?, it.names_in_parentheses()?)))?;
        let writes = ["insert", "update", "delete"];
        let has_all_writes = writes.iter().all(|verb| listed.contains(&(verb.to_string(), None)));
        let grant = |(name, columns): &(String, Option<Vec<String>>)| {
            let privilege = match name.as_str() {
                "select" => Read,
                "update" if columns.is_some() => Write,
                verb if writes.contains(&verb) && has_all_writes => Write,
                verb if writes.contains(&verb) => {
                    let (verb, way) =
                        (verb.to_uppercase(), if is_revoke { "revoked" } else { "granted" });
                    return Err(wrong(format!(
                        "{verb} cannot be {way} by itself: WRITE is INSERT, UPDATE and DELETE together"
                    )));
                }
                other => other.parse()?,
            };
            Ok(Grant { columns: columns.clone(), ..Grant::new(privilege) })
        };
        let mut grants = Vec::new();
        for grant in listed.iter().map(grant) {
            let grant = grant?;
            grants.extend((!grants.contains(&grant)).then_some(grant));
        }
        Ok(grants)
    }

    /// Without a branch, a grant is on `here`, and a revocation on all.
    fn grants(&mut self, is_revoke: bool, here: &str) -> Result<Vec<PolicyChange>> {
        let privileges = self.privileges(is_revoke)?;
        let tables = if self.eat("on all tables") {
            self.eat("in schema public");
            vec![None]
        } else if self.eat("on table") || self.eat("on") {
            self.list(|it| it.table().map(Some))?
        } else {
            vec![None]
        };
        let threads = self.eat("for threads").then(|| self.name()).transpose()?;
        let namespace = match self.eat("for namespace") {
            true => Some(self.names_in_parentheses()?.ok_or_else(|| self.unexpected())?),
            false => None,
        };
        let branch = self.eat("in branch").then(|| self.name()).transpose()?;
        self.expect(if is_revoke { "from" } else { "to" })?;
        let mut changes = Vec::new();
        for role in self.list(Self::name)? {
            for (grant, table) in
                privileges.iter().flat_map(|it| tables.iter().map(move |table| (it, table)))
            {
                let is_here = !is_revoke && grant.privilege != Privilege::Admin;
                let grant = Grant {
                    branch: branch.clone().or_else(|| is_here.then(|| here.to_owned())),
                    table: table.clone(),
                    threads: threads.clone(),
                    namespace: namespace.clone(),
                    ..grant.clone()
                };
                let change = if is_revoke { PolicyChange::Revoke } else { PolicyChange::Grant };
                changes.push(change(role.clone(), grant));
            }
        }
        Ok(changes)
    }
}
