//! One connection, whose every step keeps a deadline.

use std::time::Duration;

use redis::{Cmd, Connection, FromRedisValue, ProtocolVersion, RedisResult, Value};

use super::failure::{from_client, from_server, unexpected};
use super::target::{Dialer, Endpoint};
use crate::clock::Moment;
use crate::error::{Error, Result};
use crate::settings::IO_TIMEOUT;
use crate::sync::{self, LINGER, linger};

/// A read that takes longer has slept.
const READY_READ: Duration = Duration::from_micros(10);
const PACE_STEP: Duration = Duration::from_micros(1);

/// After any error it must be thrown away: a late reply would be taken for the next one.
pub(super) struct Link {
    pub endpoint: Endpoint,
    connection: Connection,
    timeout: Duration,
    /// How long after a request its reply is likely to be there, or zero if that is not soon.
    pace: Duration,
}

impl Link {
    pub fn open(
        dialer: &Dialer,
        endpoint: &Endpoint,
        protocol: ProtocolVersion,
        deadline: Moment,
    ) -> Result<Self> {
        if deadline.has_passed() {
            return Err(too_late(endpoint));
        }
        let client = dialer.client(endpoint, protocol)?;
        // Name lookup has no timeout, and a handshake can take several.
        let (sender, opened) = crossbeam_channel::bounded(1);
        let open = move || drop(sender.send(client.get_connection_with_timeout(IO_TIMEOUT)));
        spawn("distmutex-dial", open)?;
        let connection = (opened.recv_timeout(deadline.remaining()))
            .map_err(|_| too_late(endpoint))?
            .map_err(|error| from_client(endpoint, error))?;
        Ok(Self {
            endpoint: endpoint.clone(),
            connection,
            timeout: Duration::MAX,
            pace: Duration::ZERO,
        })
    }

    /// Most exchanges have the same time to run, so the socket's timeouts seldom need a change.
    fn keep(&mut self, deadline: Moment) -> RedisResult<()> {
        // A reply that has already arrived is read even past the deadline.
        let left = deadline.remaining().max(Duration::from_millis(1));
        if self.timeout.abs_diff(left) > left / 64 {
            self.connection.set_read_timeout(Some(left))?;
            self.connection.set_write_timeout(Some(left))?;
            self.timeout = left;
        }
        Ok(())
    }

    pub fn send(&mut self, packed: &[u8], deadline: Moment) -> Result<()> {
        let sent = self.keep(deadline).and_then(|()| self.connection.send_packed_command(packed));
        sent.map_err(|error| from_client(&self.endpoint, error))
    }

    /// An error that the server answers is `Ok(Value::ServerError)`.
    pub fn receive(&mut self, deadline: Moment) -> Result<Value> {
        let received = self.keep(deadline).and_then(|()| self.connection.recv_response());
        received.map_err(|error| from_client(&self.endpoint, error))
    }

    /// As [`receive`](Self::receive), but awake if the server is near. The `redis` crate cannot say
    /// whether a reply is there, so this learns the time by which four in five are.
    pub fn receive_first(&mut self, sent_at: Moment, deadline: Moment) -> Result<Value> {
        linger(sent_at + self.pace, || false);
        let began = Moment::now();
        let received = self.receive(deadline);
        let ended = Moment::now();
        self.pace = match ended - began > READY_READ && ended - sent_at < LINGER {
            true => (self.pace + 4 * PACE_STEP).min(ended - sent_at),
            false => self.pace.saturating_sub(PACE_STEP),
        };
        received
    }

    /// Waits for a RESP3 push. Unlike a reply, one that is late is not dropped by the `redis` crate.
    pub fn poll(&mut self, deadline: Moment) -> Result<Option<Value>> {
        match self.keep(deadline).and_then(|()| self.connection.recv_response()) {
            Err(error) if error.is_timeout() || is_interrupted(&error) => Ok(None),
            polled => polled.map(Some).map_err(|error| from_client(&self.endpoint, error)),
        }
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd, deadline: Moment) -> Result<T> {
        self.send(&command.get_packed_command(), deadline)?;
        let answer = self.receive(deadline)?;
        self.parse(answer)
    }

    pub fn parse<T: FromRedisValue>(&self, answer: Value) -> Result<T> {
        match answer {
            Value::ServerError(error) => Err(from_server(&self.endpoint, &error).error),
            answer => T::from_redis_value(answer).map_err(unexpected),
        }
    }
}

/// A socket with a timeout is interrupted by any signal, and by being stopped and continued.
fn is_interrupted(error: &redis::RedisError) -> bool {
    error.to_string() == std::io::Error::from(nix::errno::Errno::EINTR).to_string()
}

pub(super) fn too_late(endpoint: &Endpoint) -> Error {
    Error::Unavailable(format!("{endpoint} did not answer in time"))
}

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    sync::spawn(name, work)
        .map_err(|error| Error::Backend(format!("cannot start a thread: {error}")))
}
