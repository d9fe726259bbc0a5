//! The `redis` crate's errors and the server's, as errors that say what to change.

use redis::{ErrorKind, RedisError, ServerError};

use crate::error::Error;

const GRANT_RIGHTS: &str = "grant the user the commands, keys and channels of docs/redis.md";

/// An error, and what it leaves open about the request.
#[derive(Clone)]
pub(super) struct Failure {
    pub error: Error,
    pub fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    NotRun,
    /// The script failed midway, and keeps what it wrote.
    Aborted,
    /// It may have run, or may still.
    Unanswered,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, fate: Fate::NotRun }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

pub(super) fn from_client(server: &dyn std::fmt::Display, error: RedisError) -> Error {
    let text = error.to_string();
    // The `redis` crate keeps only the text of a server's answer to AUTH or SELECT.
    let says = |phrases: &[&str]| phrases.iter().any(|words| text.contains(words));
    if says(&["max number of clients"]) {
        Error::Unavailable(format!("{server} has no room for another client; raise maxclients"))
    } else if error.kind() == ErrorKind::AuthenticationFailed || says(&["Authentication required"])
    {
        Error::Denied(format!("{server} refused the user name or password in the URL"))
    } else if error.kind() == ErrorKind::InvalidClientConfig {
        Error::InvalidSetting(text)
    } else if says(&["no permissions"]) {
        Error::Denied(format!("{server}: {}; {GRANT_RIGHTS}", text.replace(char::is_control, " ")))
    } else if says(&["ertificate", "UnknownCA", "DecryptError", "HandshakeFailure"]) {
        Error::Denied(format!(
            "TLS with {server} failed: {text}; give a private CA with `tls_roots` or tls_ca=, and \
             a client certificate with `tls_identity` or tls_cert= and tls_key="
        ))
    } else if error.is_timeout() {
        Error::Unavailable(format!("{server} did not answer in time"))
    } else if let Some(errors) = error.into_server_errors() {
        from_server(server, &errors[0].1).error
    } else if text.contains("DB index") || text.contains("SELECT") {
        Error::InvalidUrl(format!("{server} has no such database: {text}"))
    } else {
        Error::Unavailable(format!("{server}: {}", text.escape_debug()))
    }
}

pub(super) fn from_server(server: &dyn std::fmt::Display, error: &ServerError) -> Failure {
    let details = error.details().unwrap_or_default();
    let text =
        format!("{server} answered {} {}", error.code(), details.replace(char::is_control, " "));
    // Before Redis 7, an error inside a script has the code ERR and the true one in its text.
    let has = |code: &str| error.code() == code || details.contains(&format!("-{code} "));
    let lacks_right = ["no permissions", "can't run this", "can't access", "ACL failure"];

    let transient = ["BUSY", "LOADING", "READONLY", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS"];
    let rerouted = ["TRYAGAIN", "MOVED", "ASK", "UNBLOCKED"];
    if transient.into_iter().chain(rerouted).any(has) || details.contains("max number of clients") {
        return Error::Unavailable(text).into();
    }
    let error = if has("NOAUTH") || has("WRONGPASS") {
        Error::Denied(format!("{text}; put the right user name and password in the URL"))
    } else if has("NOPERM") || lacks_right.into_iter().any(|words| details.contains(words)) {
        Error::Denied(format!("{text}; {GRANT_RIGHTS}"))
    } else if has("OOM") {
        Error::Backend(format!(
            "{text}; the server's memory is full: free some, or raise maxmemory"
        ))
    } else {
        Error::Backend(text)
    };
    Failure { error, fate: Fate::Aborted }
}

pub(super) fn unexpected(error: impl std::fmt::Display) -> Error {
    Error::Backend(format!("an unexpected answer from Redis: {}", error.to_string().escape_debug()))
}
