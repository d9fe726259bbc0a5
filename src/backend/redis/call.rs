//! One name's part in a script, and the commands that run several such parts.

use redis::{Arg, Cmd};

use super::keys::Keys;
use super::scripts::Script;

/// The most names in one script, so that it stalls the server for about a millisecond.
const NAMES_PER_SCRIPT: usize = 256;

pub(super) struct Call {
    pub script: &'static Script,
    pub slot: u16,
    /// Whether replicas must acknowledge what it writes.
    pub needs_acks: bool,
    /// Whether it may go in one script with the calls of other threads.
    pub may_share: bool,
    pub errand: Option<Box<Errand>>,
    /// Its keys, then its arguments.
    parts: Cmd,
}

/// A plain command that goes just before a call's script, which then has no other name. It is not
/// redirected and may fail unseen, so the script's answer says what became of it.
pub(super) struct Errand {
    /// The command's key, and the script's last.
    pub key: String,
    pub command: Cmd,
}

impl Call {
    pub fn new(script: &'static Script, keys: &Keys, name: &str, needs_acks: bool) -> Self {
        let slot = keys.slot(name);
        let mut parts = Cmd::with_capacity(10, 192 + 4 * name.len());
        if script.takes_all_keys() {
            keys.add_own(name, slot, &mut parts);
        } else {
            parts.arg(keys.lock(name));
        }
        Self { script, slot, needs_acks, may_share: false, errand: None, parts }
    }

    pub fn arg(mut self, arg: impl redis::ToRedisArgs) -> Self {
        self.parts.arg(arg);
        self
    }

    pub fn after(self, errand: Errand) -> Self {
        Self { errand: Some(Box::new(errand)), ..self }
    }

    pub fn shared_if(self, may_share: bool) -> Self {
        Self { may_share, ..self }
    }

    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.args_iter().filter_map(|part| match part {
            Arg::Simple(bytes) => Some(bytes),
            _ => None,
        })
    }
}

/// Splits `calls`, in order, into those that one run of a script takes.
pub(super) fn runs<'a>(calls: &'a [&'a Call], keys: &Keys) -> impl Iterator<Item = &'a [&'a Call]> {
    let is_cluster = keys.is_cluster;
    (calls.chunk_by(move |a, b| {
        // While a slot migrates only a script with one key is sure to run, and renewals must.
        std::ptr::eq(a.script, b.script)
            && a.errand.is_none()
            && b.errand.is_none()
            && (!is_cluster || (a.slot == b.slot && a.script.takes_all_keys()))
    }))
    .flat_map(|alike| alike.chunks(NAMES_PER_SCRIPT))
}

/// Adds one run's keys and arguments, as `lua/common/call.lua` takes them, to a begun `command`.
pub(super) fn add_run(run: &[&Call], keys: &Keys, flags: &str, channel: &str, command: &mut Cmd) {
    let Call { script, slot, ref errand, .. } = *run[0];
    let (common, own): (&[_], _) = match script.takes_all_keys() {
        true => (&["tokens", "removed", "withdrawn"], 4),
        false => (&[], 1),
    };
    command.arg(common.len() + run.len() * own + errand.iter().len());
    for part in common {
        command.arg(keys.common(part, slot));
    }
    let mut parts: Vec<_> = run.iter().map(|call| call.parts()).collect();
    for _ in 0..own {
        parts.iter_mut().filter_map(Iterator::next).for_each(|key| _ = command.arg(key));
    }
    command.arg(errand.as_ref().map(|errand| &errand.key));
    command.arg(script.name).arg(flags).arg(channel);
    parts.into_iter().flatten().for_each(|arg| _ = command.arg(arg));
}
