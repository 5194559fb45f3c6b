//! What the connection parameters mean: which servers to try, and how to log in to each.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anabranch::{Error, Result};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::parameters::Parameters;
use super::tls::{self, TlsMode};
use super::wire::Keepalive;

/// Where Debian and Red Hat keep the server's socket, and where PostgreSQL's own build does.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
/// Each asks for a check that is not made here, so it must not be passed over.
const UNSUPPORTED: [&str; 3] = ["require_auth", "requirepeer", "sslcrldir"];

pub(super) struct Server {
    /// A name, an address, or the folder of a Unix socket.
    pub host: String,
    /// It is dialled in place of the host.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Server {
    pub fn is_local_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

pub(super) struct ConnectionSettings {
    pub parameters: Parameters,
    pub servers: Vec<Server>,
    pub is_order_random: bool,
    /// A value of `target_session_attrs`.
    pub wanted_session: &'static str,
    pub tls_mode: TlsMode,
    /// Zero sets no limit.
    pub connect_timeout: Option<Duration>,
    pub keepalive: Keepalive,
    pub is_for_replication: bool,
    login: Config,
}

fn servers(parameters: &Parameters) -> Result<Vec<Server>> {
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|it| parameters.list(it));
    let count = hosts.len().max(addresses.len()).max(1);
    let are_paired = [hosts.len(), addresses.len()].iter().all(|it| [0, count].contains(it));
    if !are_paired || ![0, 1, count].contains(&ports.len()) {
        return Err(Error::invalid("host, hostaddr and port list different numbers of servers"));
    }
    let usual_folder = SOCKET_FOLDERS[usize::from(!Path::new(SOCKET_FOLDERS[0]).is_dir())];
    let server = |at: usize| {
        let [host, address, port] =
            [hosts.get(at), addresses.get(at), ports.get(at).or(ports.first())]
                .map(|it| it.copied().filter(|it| !it.is_empty()));
        Some(Server {
            host: host.or(address).unwrap_or(usual_folder).to_owned(),
            address: address.map(str::parse).transpose().ok()?,
            port: port.map_or(Ok(5432), str::parse).ok()?,
        })
    };
    (0..count).map(server).collect::<Option<_>>().ok_or_else(|| {
        Error::invalid(
            "a port is a number, and hostaddr an IP address; escape any @, / or ? in the password",
        )
    })
}

fn login(parameters: &Parameters, tls_mode: TlsMode) -> Result<Config> {
    let user = parameters.get("user").map(str::to_owned);
    let user = user.or_else(|| whoami::username().ok()).or_else(|| std::env::var("USER").ok());
    let user = user.ok_or_else(|| Error::invalid("neither the URL nor PGUSER names a user"))?;
    let name = parameters.get("application_name").or(parameters.get("fallback_application_name"));
    let mut login = Config::new();
    login.user(&user).dbname(parameters.get("dbname").unwrap_or(&user));
    login.application_name(name.unwrap_or("anabranch"));
    if let Some(options) = parameters.get("options") {
        login.options(options);
    }
    match parameters.choice("channel_binding", &["prefer", "disable", "require"])? {
        "disable" => _ = login.channel_binding(ChannelBinding::Disable),
        "require" => _ = login.channel_binding(ChannelBinding::Require),
        _ => {}
    }
    if parameters.choice("sslnegotiation", &["postgres", "direct"])? == "direct" {
        if tls_mode < TlsMode::Require {
            return Err(Error::invalid("sslnegotiation=direct takes sslmode=require or above"));
        }
        login.ssl_negotiation(SslNegotiation::Direct);
    }
    Ok(login)
}

impl ConnectionSettings {
    /// The options in `skipped` are the caller's.
    pub fn of(url: &str, skipped: &[&str]) -> Result<Self> {
        let parameters = Parameters::of(url, skipped)?;
        if let Some(name) = UNSUPPORTED.iter().find(|it| parameters.get(it).is_some()) {
            return Err(Error::invalid(format!("the connection option {name} is not supported")));
        }
        parameters.choice("gssencmode", &["prefer", "disable"])?;
        let sessions = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];
        let tls_mode = tls::mode(&parameters)?;
        Ok(Self {
            servers: servers(&parameters)?,
            is_order_random: parameters.choice("load_balance_hosts", &["disable", "random"])?
                == "random",
            wanted_session: parameters.choice("target_session_attrs", &sessions)?,
            tls_mode,
            connect_timeout: parameters.seconds("connect_timeout")?,
            keepalive: Keepalive::of(&parameters)?,
            is_for_replication: false,
            login: login(&parameters, tls_mode)?,
            parameters,
        })
    }

    /// `password` comes before the parameters' own, and that before the password file's.
    pub fn login(&self, server: &Server, password: Option<&str>) -> Config {
        let mut login = self.login.clone();
        let stored = || {
            let host =
                if SOCKET_FOLDERS.contains(&&*server.host) { "localhost" } else { &server.host };
            let (database, user) = (self.login.get_dbname()?, self.login.get_user()?);
            self.parameters.stored_password([host, &server.port.to_string(), database, user])
        };
        let given = password.or(self.parameters.get("password"));
        if let Some(password) = given.map(str::to_owned).or_else(stored) {
            login.password(password);
        }
        login
    }
}
