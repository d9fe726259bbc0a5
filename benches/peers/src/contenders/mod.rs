//! Every Rust lock behind one trait, so that all of them run the same loop.

pub mod bare;
pub mod crates;
pub mod ours;

use anyhow::Result;

use crate::protocol::Job;

/// One thread's, or one task's, way to a lock library.
///
/// The methods are async only so that async libraries need no bridge. A blocking library blocks in
/// them, on a thread of its own.
pub trait Contender: Sized + Send {
    /// Runs as tasks on a Tokio runtime instead of threads.
    const ASYNC: bool = false;

    /// What a user would keep to lock one name again and again.
    type Handle;

    async fn connect(job: &Job) -> Result<Self>;

    /// The contender for one more thread of this process.
    fn fork(&self, job: &Job) -> Result<Self>;

    fn handle(&self, name: &str) -> Result<Self::Handle>;

    /// Locks, runs `section` and unlocks. Only a read-write lock looks at `write`.
    async fn hold(
        &mut self,
        handle: &mut Self::Handle,
        write: bool,
        section: impl Section,
    ) -> Result<()>;

    /// Reports what failed in the background.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

/// The critical section. It is handed the stock if the lock carries it.
pub trait Section: AsyncFnOnce(Option<&mut [u8]>) -> Result<()> {}

impl<F: AsyncFnOnce(Option<&mut [u8]>) -> Result<()>> Section for F {}
