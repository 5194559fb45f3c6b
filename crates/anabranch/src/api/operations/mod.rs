//! The table of operations: each public call of the API, declared once.
//!
//! ```text
//! /// Names the head, or `at`.
//! pub fn tag(&self, name: &str as String, at: Option<Point>) -> CommitId {
//!     delivery: ONCE,
//!     needs: Admin("tag"),
//!     run: |context| ...,
//! }
//! ```
//!
//! A row makes the method. If the database is on a server, the method forwards itself, and the server
//! calls that same method. Otherwise it checks what the row `needs`, and hands the result to `run`.
//!
//! - `as` names an argument's form on the wire, if that is another type (`remote/arguments.rs`).
//!   `Point | impl Into<Point>` lets the method take the second type.
//! - `delivery` is `REPEATABLE` if running the call twice does no harm, and otherwise `ONCE`: the
//!   server then keeps its reply, for a client that sends it again. It sees the arguments in their
//!   wire form.
//! - `needs` is one of the `rules`.
//! - An argument that is added later comes last, with `#[serde(default)]`, so that older clients fit.

mod branches;
mod checkpoints;
mod database;
mod effects;
mod feed;
mod governance;
mod items;
mod merging;
mod rules;
mod threads;
mod workspace;

pub(super) use self::rules::BranchPermit;
use super::remote::Entry;

pub(super) const TABLE: [&[Entry]; 10] = [
    branches::ROWS,
    checkpoints::ROWS,
    database::ROWS,
    effects::ROWS,
    feed::ROWS,
    governance::ROWS,
    items::ROWS,
    merging::ROWS,
    threads::ROWS,
    workspace::ROWS,
];

macro_rules! operations {
    ($(impl $subject:ident { $(
        $(#[$doc:meta])*
        $visibility:vis fn $name:ident(
            &$this:ident
            $(, $(#[$attribute:meta])* $argument:ident: $kind:ty $(| $taken:ty)? $(as $wire:ty)?)*
            $(,)?
        ) -> $reply:ty {
            delivery: $delivery:expr,
            needs: $rule:expr,
            run: |$permit:pat_param| $body:expr,
        }
    )* })*) => {
        use crate::api::remote::{self, Argument, Subject};

        $(impl $subject { $(
            $(#[$doc])*
            $visibility fn $name(
                &$this $(, $argument: operations!(@last $kind $(, $taken)?))*
            ) -> anabranch_store::Result<$reply> {
                $(operations!(@convert $argument: $kind $(, $taken)?);)*
                if let Some(client) = $this.place().0.client() {
                    #[derive(serde::Serialize)]
                    struct Arguments { $($argument: operations!(@last $kind $(, $wire)?)),* }

                    #[allow(unused_mut)]
                    let mut callbacks = remote::Callbacks::default();
                    $(let $argument: operations!(@last $kind $(, $wire)?) =
                        Argument::send($argument, &mut callbacks)?;)*
                    let call = (operations!(@name $subject $name), $delivery);
                    let arguments = Arguments { $($argument),* };
                    return remote::forward(client, call, $this, arguments, callbacks);
                }
                let $permit = super::rules::Rule::check($rule, $this)?;
                $body
            }
        )* })*

        #[allow(unused_variables)]
        pub(super) const ROWS: &[remote::Entry] = &[$($(
            (operations!(@name $subject $name), |session, body| {
                #[derive(serde::Deserialize)]
                struct Arguments {
                    $($(#[$attribute])* $argument: operations!(@last $kind $(, $wire)?)),*
                }

                remote::serve::<$subject, Arguments, $reply>(
                    session,
                    body,
                    |Arguments { $($argument),* }| $delivery,
                    |subject, Arguments { $($argument),* }, session| {
                        $(let mut $argument = <$kind as Argument<_>>::receive($argument, session)?;)*
                        subject.$name($(
                            <$kind as Argument<operations!(@last $kind $(, $wire)?)>>::pass(&mut $argument)
                        ),*)
                    },
                )
            }),
        )*)*];
    };
    (@name $subject:ident $name:ident) => { concat!(stringify!($subject), ".", stringify!($name)) };
    (@last $only:ty) => { $only };
    (@last $first:ty, $last:ty) => { $last };
    (@convert $argument:ident: $kind:ty) => {};
    (@convert $argument:ident: $kind:ty, $taken:ty) => { let $argument: $kind = $argument.into(); };
}

use operations;
