//! `anabranch token`

use std::time::Duration;

use anabranch::{Database, Result, TokenInfo, TokenOptions, parse_duration};
use serde_json::json;

use crate::args::{DatabaseArg, FormatArg};
use crate::output::{Cell, Output, Table, note, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a new token, which cannot be shown again
    Create {
        /// Whom it logs in as
        #[arg(long, default_value = "admin")]
        role: String,
        /// Make it open this branch alone, and end with it
        #[arg(short, long, conflicts_with = "role")]
        branch: Option<String>,
        /// End it after this long, such as 1h or 90d
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
        /// Say what it is for
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// List the tokens that still work
    List(FormatArg),
    /// End a token, on open connections too
    Revoke {
        /// The token, or its id
        token: String,
    },
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| match &args.action {
        Action::Create { role, branch, ttl, note } => {
            let options = TokenOptions { ttl: *ttl, note: note.clone() };
            out.line(match branch {
                Some(name) => db.branch(name)?.create_token(options)?,
                None => db.create_token(role, options)?,
            })
        }
        Action::List(format) => list(db, *format, out),
        Action::Revoke { token } => {
            db.revoke_token(token).map(|info| note(format_args!("Revoked the token {}", info.id)))
        }
    })
}

fn list(db: &Database, format: FormatArg, out: &mut Output) -> Result<()> {
    let tokens = db.tokens()?.into_iter();
    if format.json {
        return out.json_array(tokens.map(|it| {
            json!({
                "id": it.id,
                "role": it.role,
                "branch": it.branch,
                "note": it.note,
                "created_at": it.created_at.to_string(),
                "expires_at": it.expires_at.map(|time| time.to_string()),
            })
        }));
    }
    let row = |TokenInfo { id, role, note, created_at, expires_at, branch, .. }| {
        let (created, expires) = (units::from_now(created_at), expires_at.map(units::from_now));
        [Some(id), Some(role), branch, Some(created), expires, note].map(Cell::optional)
    };
    Table::listing(["id", "role", "branch", "created", "expires", "note"], tokens.map(row))
        .print(out)
}
