//! `--min-interval`: when a run last succeeded.

use std::time::{Duration, UNIX_EPOCH};

use distmutex::{Client, DistMutex, Error};

use crate::exit::Failure;

/// The record has a name of its own, since programs may keep a value under the lock's.
const SUFFIX: &str = "#last-success";

/// A shared value, in seconds since 1970 by the server's clock, for the hosts' clocks may differ.
/// It is read and written only under the job's lock.
pub struct LastSuccess {
    client: Client,
    name: String,
    interval: Duration,
}

impl LastSuccess {
    pub fn new(client: &Client, lock: &str, interval: Duration) -> Self {
        Self { client: client.clone(), name: [lock, SUFFIX].concat(), interval }
    }

    pub fn age_if_recent(&self) -> Result<Option<Duration>, Failure> {
        let age = self.age().map_err(|error| {
            Failure::from(error).during(&format!("cannot read the record {:?}", self.name))
        })?;
        Ok(age.filter(|age| *age < self.interval))
    }

    /// A record from the future ages too, so a clock that was wrong cannot stop the job for good.
    fn age(&self) -> Result<Option<Duration>, Error> {
        let Some(then) = self.client.peek::<f64>(&self.name)? else { return Ok(None) };
        Ok(Duration::try_from_secs_f64((self.now()? - then).abs()).ok())
    }

    pub fn record(&self) -> Result<(), Error> {
        let now = self.now()?;
        let record = DistMutex::shared(&self.client, &self.name, 0.0);
        let mut seconds = record.lock()?;
        *seconds = now;
        seconds.unlock()
    }

    fn now(&self) -> Result<f64, Error> {
        let now = self.client.server_time(&self.name)?;
        Ok(now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64())
    }
}
