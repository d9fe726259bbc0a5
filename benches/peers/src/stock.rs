//! The data that the locks protect, and the connections to it.

use anyhow::{Context, Result, ensure};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::io::tcp::TcpSettings;
use redis::{Client, Cmd, Connection, FromRedisValue, IntoConnectionInfo};

use crate::protocol::{Job, PERMITS, Work};

/// A stock's value begins with this many decimal digits; anything after them is padding.
pub const DIGITS: usize = 10;

/// More than any run can sell.
pub const FULL: u64 = 1_000_000_000;

pub fn full(bytes: usize) -> Vec<u8> {
    let mut value = FULL.to_string().into_bytes();
    value.resize(bytes, b'.');
    value
}

pub fn left(value: &[u8]) -> Result<u64> {
    let digits = value.get(..DIGITS).context("the stock is missing")?;
    Ok(str::from_utf8(digits)?.parse()?)
}

pub fn sell(value: &mut [u8]) -> Result<()> {
    let rest = left(value)?.checked_sub(1).context("sold out")?;
    value[..DIGITS].copy_from_slice(format!("{rest:0DIGITS$}").as_bytes());
    Ok(())
}

/// With `TCP_NODELAY`: without it, calls that share a connection would stall each other.
pub fn redis_client(url: &str) -> Result<Client> {
    let settings = TcpSettings::default().set_nodelay(true);
    let info = url.into_connection_info()?.set_tcp_settings(settings);
    Ok(Client::open(info)?)
}

/// Without the default timeout of half a second, which a busy machine could miss.
pub async fn multiplexed(url: &str) -> Result<ConnectionManager> {
    let config = ConnectionManagerConfig::new().set_response_timeout(None);
    Ok(ConnectionManager::new_with_config(redis_client(url)?, config).await?)
}

/// How a thread or a task reaches the stock.
pub enum Store {
    Unused,
    Blocking(Box<Connection>),
    Async(ConnectionManager),
}

impl Store {
    /// The critical section, for a lock that carries no value.
    pub async fn work(&mut self, job: &Job, write: bool) -> Result<()> {
        match job.work {
            Work::Nothing | Work::NewNames => {}
            Work::Sell | Work::MostlyRead => {
                let key = job.stock_key();
                let mut value: Vec<u8> = self.query(&Cmd::get(&key)).await?;
                if write {
                    sell(&mut value)?;
                    self.query::<()>(&Cmd::set(&key, value.as_slice())).await?;
                }
            }
            Work::CountHolders => {
                let key = format!("{}-holders", job.name);
                let holders: u32 = self.query(&Cmd::incr(&key, 1)).await?;
                ensure!(holders <= PERMITS, "{holders} holders at once");
                self.query::<()>(&Cmd::decr(&key, 1)).await?;
            }
        }
        Ok(())
    }

    async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        Ok(match self {
            Self::Unused => unreachable!("work that needs the stock gets a connection"),
            Self::Blocking(connection) => command.query(connection.as_mut())?,
            Self::Async(connection) => command.query_async(connection).await?,
        })
    }
}
