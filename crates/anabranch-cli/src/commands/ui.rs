//! `anabranch ui`

use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, Stdio};

use anabranch::{Database, Result, interrupt};
use anabranch_server::{Config, Server};
use anabranch_store::platform::URL_OPENER;

use crate::args::{DatabaseArg, close_after};
use crate::output::{Output, note};
use crate::signals;

/// The same port each time keeps the links to its pages working.
const USUAL_PORT: u16 = 8434;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// See and do only what this role may
    #[arg(long)]
    role: Option<String>,
    /// The port on 127.0.0.1, for a database that no server has [default: 8434, or a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the login link
    #[arg(long)]
    no_open: bool,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let code = || {
        let db = args.database.existing_as(args.role.as_deref(), None)?;
        close_after(db, Database::create_login_code)
    };
    if let Some(url) = args.database.server_url() {
        return show(args, url.trim_end_matches('/'), &code()?, out);
    }
    let is_free = || TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT)).is_ok();
    let port = args.port.unwrap_or_else(|| if is_free() { USUAL_PORT } else { 0 });
    let mut config = Config::default();
    (config.postgres, config.http) = (None, Some((Ipv4Addr::LOCALHOST, port).into()));
    (config.name, config.runs_jobs) = (args.database.name(), false);
    signals::catch_sigterm();
    let server = Server::bind(&config, anabranch_http::serve, || args.database.existing())?;
    let address = server.http_address().expect("it listens for HTTP");
    show(args, &format!("http://{address}"), &code()?, out)?;
    note("Ctrl-C stops the console.");
    interrupt::shielded(|| server.run(signals::received))
}

fn show(args: &Args, server: &str, code: &str, out: &mut Output) -> Result<()> {
    let link = format!("{server}/console/#/login?code={code}");
    note("This link logs in once, within ten minutes:");
    out.line(&link)?;
    out.flush()?;
    if !args.no_open {
        let mut opener = Command::new(std::env::var_os("BROWSER").unwrap_or(URL_OPENER.into()));
        opener.arg(&link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // Without a browser, the printed link serves.
        let _ = opener.spawn().map(|mut child| std::thread::spawn(move || child.wait()));
    }
    Ok(())
}
