//! Which branches an agent may change.
//!
//! A role's rights say that already, so only `main` is kept from its direct writes. An admin has
//! every right, and is held to the forks that were made here. Their names tell them apart, so the
//! rule needs no session, and a person sees whose they are.

use anabranch::{Branch, Database, Error, ErrorKind, Result};

const PREFIX: &str = "mcp/";

#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Whether an admin may merge into any branch.
    pub allow_merge: bool,
    /// Whether writes may go to any branch.
    pub allow_write: bool,
}

pub(crate) struct Agent {
    pub db: Database,
    pub options: Options,
}

pub(crate) fn fork_name(wanted: Option<&str>) -> String {
    match wanted {
        Some(name) => format!("{PREFIX}{}", name.strip_prefix(PREFIX).unwrap_or(name)),
        None => format!("{PREFIX}{:.8}", uuid::Uuid::new_v4().simple().to_string()),
    }
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::PermissionDenied, message)
}

impl Agent {
    /// A model may well go on using the name that it asked for.
    pub fn branch(&self, name: Option<&str>) -> Result<Branch> {
        let name = name.unwrap_or("main");
        self.db.branch(name).or_else(|error| match error.kind() {
            ErrorKind::NotFound => self.db.branch(&fork_name(Some(name))).map_err(|_| error),
            _ => Err(error),
        })
    }

    fn is_out_of_bounds(&self, branch: &Branch) -> Result<bool> {
        Ok(!branch.name().starts_with(PREFIX) && self.db.is_admin()?)
    }

    pub fn permit_write(&self, branch: &Branch) -> Result<()> {
        let name = branch.name();
        if self.options.allow_write || !(name == "main" || self.is_out_of_bounds(branch)?) {
            return Ok(());
        }
        Err(refusal(format!(
            "writes go to a fork, and not to {name:?}. Call `fork` with branch={name:?}, and write to that"
        )))
    }

    pub fn permit_merge(&self, target: &Branch) -> Result<()> {
        if self.options.allow_merge || !self.is_out_of_bounds(target)? {
            return Ok(());
        }
        Err(refusal(format!(
            "a person merges into {:?}. Tell them that the fork is ready; they review it with \
             `anabranch ui` or `anabranch diff`",
            target.name()
        )))
    }

    /// The name of the discarded branch that `name` means, which is one that it could discard.
    pub fn restorable(&self, name: &str) -> Result<String> {
        let (own, all) = (fork_name(Some(name)), self.db.discarded()?);
        let is_discarded = |name: &str| all.iter().any(|it| it.name == name);
        if is_discarded(&own) || !is_discarded(name) {
            return Ok(own);
        }
        if self.db.is_admin()? {
            return Err(refusal(format!(
                "only a fork that `fork` made can be restored here, and not {name:?}"
            )));
        }
        Ok(name.to_owned())
    }

    pub fn permit_discard(&self, branch: &Branch) -> Result<()> {
        if !self.is_out_of_bounds(branch)? {
            return Ok(());
        }
        let name = branch.name();
        Err(refusal(format!(
            "only a fork that `fork` made can be discarded here, and not {name:?}"
        )))
    }
}
