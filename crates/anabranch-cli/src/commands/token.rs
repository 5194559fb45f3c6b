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
        Action::Create { role, ttl, note } => {
            out.line(db.create_token(role, TokenOptions { ttl: *ttl, note: note.clone() })?)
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
                "note": it.note,
                "created_at": it.created_at.to_string(),
                "expires_at": it.expires_at.map(|time| time.to_string()),
            })
        }));
    }
    let row = |TokenInfo { id, role, note, created_at, expires_at, .. }| {
        let (created, expires) = (units::from_now(created_at), expires_at.map(units::from_now));
        [Some(id), Some(role), Some(created), expires, note].map(Cell::optional)
    };
    Table::listing(["id", "role", "created", "expires", "note"], tokens.map(row)).print(out)
}
