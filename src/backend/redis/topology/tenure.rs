//! Making sure that a primary which answered had not just been replaced.
//!
//! `SENTINEL FAILOVER` promotes a replica without a word to the old primary, which with the other
//! replicas is still a majority. All that it does from then on is lost, releases too. But the
//! promoted replica acknowledges nothing more. So an answer counts if every replica has
//! acknowledged it, or else if the sentinels say afterwards that they have promoted nobody.

use crate::backend::redis::link::Link;
use crate::backend::redis::node::Node;
use crate::clock::Moment;
use crate::error::Result;

/// How long a replica beyond the majority gets, before the sentinels are asked in its place.
const LAG_MILLIS: u32 = 25;

/// A question to the replicas, which has been sent behind some scripts.
pub(in crate::backend::redis) struct Tenure {
    replicas: u32,
}

impl Tenure {
    /// Adds the question to `packed`, unless `awaited_acks` will answer it.
    pub fn ask(node: &Node, awaited_acks: u32, packed: &mut Vec<u8>) -> Option<Self> {
        let (replicas, in_step) = node.witnesses().filter(|&(all, _)| all > awaited_acks)?;
        redis::cmd("WAIT").arg(in_step).arg(LAG_MILLIS).write_packed_command(packed);
        Some(Self { replicas })
    }

    /// Reads the answer. After an error, what the scripts did may not last.
    pub fn check(&self, node: &Node, link: &mut Link, deadline: Moment) -> Result<()> {
        let answer = link.receive(deadline)?;
        // A refusal is for the `WAIT` of a grant to report: it must not hold up a release.
        match link.parse::<u32>(answer) {
            Ok(acks) if acks >= self.replicas => Ok(()),
            _ => node.topology()?.vouch_for(node, deadline),
        }
    }
}
