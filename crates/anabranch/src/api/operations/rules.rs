//! What an operation can need of its caller. A refusal goes into the audit trail.

use anabranch_store::{BranchView, Event, Result};

use crate::api::remote::Subject;
use crate::context::Context;
use crate::rights::{Object, Privilege, Rights};

pub(super) trait Rule {
    /// What the operation gets to work with, once it is allowed.
    type Permit;

    fn check(self, subject: &impl Subject) -> Result<Self::Permit>;
}

/// Any caller may. The result holds only what that caller may see.
pub(super) struct LoggedIn;

/// Only an admin may. The text is the action that the audit trail shows for a refusal.
pub(super) struct Admin(pub &'static str);

/// Some right on the subject's branch, whichever it is.
pub(super) struct AnyRight;

/// Each of these privileges on the object, in the subject's branch.
pub(super) struct Granted<'a>(pub &'a [Privilege], pub Object<'a>);

/// `read` on the object. The read is recorded, if its table's reads are audited.
pub(super) struct AuditedRead<'a>(pub Object<'a>);

/// The work itself checks the rights, since they depend on what it finds, or since SQL can start the
/// same work. A comment on the row says what they are.
pub(super) struct CheckedInside;

/// The subject was checked when it was opened, and the call gives no more than that did.
pub(super) struct AlreadyOpen;

pub(in crate::api) struct BranchPermit {
    pub context: Context,
    pub rights: Rights,
    branch: Box<str>,
    /// What the rights were found on. An admin's take no look at the branch.
    view: Option<BranchView>,
}

impl BranchPermit {
    pub fn write_event(&self, table: &str, thread: &str) -> Event {
        self.context.caller.event("write").about(table).in_thread(Some(thread))
    }

    pub fn view(&self) -> Result<BranchView> {
        self.view.clone().map_or_else(|| self.context.store.branch(&self.branch), Ok)
    }
}

impl Rule for LoggedIn {
    type Permit = Context;

    fn check(self, subject: &impl Subject) -> Result<Context> {
        subject.place().0.context()
    }
}

impl Rule for Admin {
    type Permit = Context;

    fn check(self, subject: &impl Subject) -> Result<Context> {
        let context = LoggedIn.check(subject)?;
        context.caller.require_admin(context.caller.event(self.0)).map(|_| context)
    }
}

impl Rule for AnyRight {
    type Permit = BranchPermit;

    fn check(self, subject: &impl Subject) -> Result<BranchPermit> {
        let (context, branch) = (LoggedIn.check(subject)?, subject.place().1);
        let (view, rights) = match subject.fixed_view() {
            _ if context.caller.is_admin()? => (None, context.caller.on_database()?),
            Some(view) => (Some(view.clone()), context.caller.on(view)?),
            None => context.open(branch).map(|(view, rights)| (Some(view), rights))?,
        };
        Ok(BranchPermit { context, rights, branch: branch.into(), view })
    }
}

impl Rule for Granted<'_> {
    type Permit = BranchPermit;

    fn check(self, subject: &impl Subject) -> Result<BranchPermit> {
        let (Self(privileges, object), permit) = (self, AnyRight.check(subject)?);
        privileges.iter().try_for_each(|it| permit.rights.require(*it, object)).map(|()| permit)
    }
}

impl Rule for AuditedRead<'_> {
    type Permit = BranchPermit;

    fn check(self, subject: &impl Subject) -> Result<BranchPermit> {
        let permit = AnyRight.check(subject)?;
        permit.rights.read(&permit.branch, self.0).map(|()| permit)
    }
}

impl Rule for CheckedInside {
    type Permit = Context;

    fn check(self, subject: &impl Subject) -> Result<Context> {
        LoggedIn.check(subject)
    }
}

impl Rule for AlreadyOpen {
    type Permit = ();

    fn check(self, _: &impl Subject) -> Result<()> {
        Ok(())
    }
}
