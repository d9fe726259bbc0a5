//! The scripts of `lua/`, each put together with the common parts that it uses.

use std::sync::OnceLock;

use redis::Cmd;

pub(super) struct Script {
    /// Sent as the first argument, so that `MONITOR` and the slow log show it.
    pub name: &'static str,
    source: &'static str,
    hash: OnceLock<String>,
}

macro_rules! script {
    ($name:literal: $($file:literal)+) => {
        Script {
            name: $name,
            source: concat!($(include_str!(concat!("../../../lua/", $file, ".lua"))),+),
            hash: OnceLock::new(),
        }
    };
}

pub(super) static ACQUIRE: Script = script!("acquire":
    "common/basics" "common/call" "common/token" "common/value" "acquire"
    "common/holders" "common/queue" "acquire_busy");
pub(super) static RELEASE: Script = script!("release":
    "common/basics" "common/call" "common/write" "common/redisson" "release"
    "common/token" "common/value" "common/holders" "common/queue" "release_busy");
pub(super) static RENEW: Script = script!("renew": "common/basics" "common/holders" "renew");
pub(super) static STORE: Script =
    script!("store": "common/basics" "common/call" "common/write" "store");
pub(super) static LOAD: Script =
    script!("load": "common/basics" "common/call" "common/value" "load");
pub(super) static STATUS: Script = script!("status":
    "common/basics" "common/call" "common/token" "common/value"
    "common/holders" "common/queue" "common/foreign" "status");
pub(super) static FORCE_UNLOCK: Script = script!("force_unlock":
    "common/basics" "common/call" "common/token" "common/value" "common/redisson"
    "common/holders" "common/queue" "common/foreign" "force_unlock");
pub(super) static GREET: Script = script!("greet": "common/basics" "greet");

impl Script {
    /// Begins a command that runs the script: by its hash, or with its source after a `NOSCRIPT`.
    pub fn begin(&self, command: &mut Cmd, with_source: bool) {
        if with_source {
            command.arg("EVAL").arg(self.source);
        } else {
            let hash = || redis::Script::new(self.source).get_hash().to_owned();
            command.arg("EVALSHA").arg(self.hash.get_or_init(hash));
        }
    }

    /// Whether it takes the keys of `common/call.lua`, or else the locks alone.
    pub fn takes_all_keys(&self) -> bool {
        !std::ptr::eq(self, &RENEW)
    }

    pub fn waits_out_grace(&self) -> bool {
        std::ptr::eq(self, &ACQUIRE)
    }
}
