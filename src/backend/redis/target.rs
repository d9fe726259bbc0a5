//! What a Redis URL asks for.

use std::fmt;
use std::path::PathBuf;

use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo};

use crate::backend::{Address, invalid};
use crate::error::{Error, Result};
use crate::settings::{Credentials, Settings};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Endpoint {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Endpoint {
    /// Reads `host:port` as the server writes it: an IPv6 host has no brackets, and an empty one
    /// is that of the server that spoke.
    pub fn parse(text: &str, speaker: &Self) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = match speaker {
            Self::Tcp(own, _) if host.is_empty() => own,
            _ => host,
        };
        Some(Self::Tcp(host.to_owned(), port.parse().ok()?))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "{path:?}"),
        }
    }
}

pub(super) enum Layout {
    Single,
    Sentinel { service: String, dialer: Dialer },
    Cluster,
}

pub(super) struct Target {
    pub layout: Layout,
    /// The server, the sentinels, or some of the cluster's nodes.
    pub seeds: Vec<Endpoint>,
    /// For the nodes that keep the data.
    pub dialer: Dialer,
}

/// All that a connection needs besides its endpoint.
#[derive(Clone)]
pub(super) struct Dialer {
    credentials: Option<Credentials>,
    database: u32,
    #[cfg(feature = "tls")]
    tls: Option<redis::TlsCertificates>,
}

impl Target {
    pub fn new(mut address: Address, settings: &Settings) -> Result<Self> {
        let scheme = address.scheme.clone();
        let (transport, layout) = scheme.split_once('+').unwrap_or((&scheme, ""));
        #[cfg(not(feature = "tls"))]
        if transport == "rediss" {
            return Err(invalid("TLS needs distmutex's cargo feature `tls`"));
        }
        let mut dialer = Dialer {
            credentials: address.credentials.clone(),
            database: 0,
            #[cfg(feature = "tls")]
            tls: (transport == "rediss")
                .then(|| certificates(&mut address, settings))
                .transpose()?,
        };
        let path = address.path.trim_matches('/').to_owned();
        let tcp = |address: &Address, default_port| {
            if address.hosts.is_empty() {
                return Err(invalid("it names no host"));
            }
            let endpoint = |(host, port): &(String, Option<u16>)| {
                Endpoint::Tcp(host.clone(), port.unwrap_or(default_port))
            };
            Ok(address.hosts.iter().map(endpoint).collect())
        };

        let (layout, seeds) = match layout {
            "" if address.hosts.len() > 1 => {
                return Err(invalid("several hosts need redis+sentinel:// or redis+cluster://"));
            }
            "" => {
                dialer.database = database(&path)?;
                (Layout::Single, tcp(&address, 6379)?)
            }
            "unix" => {
                if path.is_empty() || address.hosts.iter().any(|(host, _)| host != "localhost") {
                    return Err(invalid("write a socket as redis+unix:///absolute/path"));
                }
                dialer.database = database(&address.take("db").unwrap_or_default())?;
                dialer.credentials =
                    credentials(&mut address, "user", "pass")?.or(dialer.credentials);
                (Layout::Single, vec![Endpoint::Unix(address.path.clone().into())])
            }
            "sentinel" => {
                let (service, number) = path.split_once('/').unwrap_or((&path, ""));
                if service.is_empty() {
                    return Err(invalid(
                        "name the service, as in redis+sentinel://host:26379/mymaster",
                    ));
                }
                let in_url = credentials(&mut address, "sentinel_user", "sentinel_password")?;
                let mut sentinels = dialer.clone();
                sentinels.credentials = settings.sentinel_credentials.clone().or(in_url);
                dialer.database = database(number)?;
                let layout = Layout::Sentinel { service: service.to_owned(), dialer: sentinels };
                (layout, tcp(&address, 26379)?)
            }
            _ if database(&path)? != 0 => return Err(invalid("a cluster has only database 0")),
            _ => (Layout::Cluster, tcp(&address, 6379)?),
        };
        address.check_no_options_left()?;
        Ok(Self { layout, seeds, dialer })
    }
}

fn database(number: &str) -> Result<u32> {
    if number.is_empty() {
        return Ok(0);
    }
    number.parse().map_err(|_| invalid("the database must be a number, as in redis://host/0"))
}

fn credentials(address: &mut Address, user: &str, password: &str) -> Result<Option<Credentials>> {
    match (address.take(user), address.take(password)) {
        (Some(_), None) => Err(invalid(format!("the option {user} needs {password} beside it"))),
        (user, password) => Ok(password.map(|password| Credentials { user, password })),
    }
}

#[cfg(feature = "tls")]
fn certificates(address: &mut Address, settings: &Settings) -> Result<redis::TlsCertificates> {
    let tls = crate::backend::tls::prepare(address, settings)?;
    let identity = |(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key };
    Ok(redis::TlsCertificates { client_tls: tls.identity.map(identity), root_cert: tls.roots })
}

impl Dialer {
    pub fn uses_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    pub fn client(&self, endpoint: &Endpoint, protocol: ProtocolVersion) -> Result<redis::Client> {
        let mut login = RedisConnectionInfo::default()
            .set_db(self.database.into())
            .set_protocol(protocol)
            .set_skip_set_lib_name();
        if let Some(Credentials { user, password }) = &self.credentials {
            login = login.set_password(password).set_username(user.as_deref().unwrap_or("default"));
        }
        // A host that has rebooted says nothing until it is spoken to.
        let second = std::time::Duration::from_secs(1);
        let keepalive = TcpKeepalive::new().with_time(second).with_interval(second);
        let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(keepalive);

        let address = match endpoint.clone() {
            Endpoint::Tcp(host, port) if self.uses_tls() => {
                ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
            }
            Endpoint::Tcp(host, port) => ConnectionAddr::Tcp(host, port),
            Endpoint::Unix(path) => ConnectionAddr::Unix(path),
        };
        let client = address.into_connection_info().and_then(|info| {
            let info = info.set_redis_settings(login).set_tcp_settings(tcp);
            #[cfg(feature = "tls")]
            if let Some(certificates) = &self.tls {
                return redis::Client::build_with_tls(info, certificates.clone());
            }
            redis::Client::open(info)
        });
        client.map_err(|error| Error::InvalidSetting(error.to_string()))
    }
}
