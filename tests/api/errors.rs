//! Errors go through `?`, and no output shows a password.

use std::time::Duration;

use distmutex::{Client, DistMutex, DistRwLock, DistSemaphore, Error, TryLockError};
use support::Redis;

type Boxed = Box<dyn std::error::Error + Send + Sync>;

const PASSWORD: &str = "opensesame";

fn propagated<E, Outer: From<E>>(failed: Result<impl Sized, E>) -> Outer {
    let call = || -> Result<_, Outer> { Ok(failed?) };
    call().err().expect("the call fails")
}

#[test]
fn errors_keep_their_type_through_anyhow_and_box() {
    let folder = tempfile::tempdir().unwrap();
    let client = Client::connect(format!("file://{}", folder.path().display())).unwrap();
    let (nameless, busy) = (DistMutex::new(&client, ""), DistMutex::new(&client, "busy"));
    let _claim = busy.claim().unwrap();

    let error: anyhow::Error = propagated(nameless.lock());
    assert!(matches!(error.downcast_ref(), Some(Error::InvalidName(_))));
    let error: Boxed = propagated(nameless.lock());
    assert!(matches!(error.downcast_ref(), Some(Error::InvalidName(_))));

    let error: anyhow::Error = propagated(busy.try_lock());
    assert_eq!(error.downcast_ref(), Some(&TryLockError::WouldBlock));
    let error: Boxed = propagated(nameless.try_lock());
    assert_eq!(error.to_string(), "invalid lock name: it is empty");
}

#[test]
fn no_debug_output_or_error_shows_a_password() {
    let server = Redis::builder().password(PASSWORD).start();
    assert!(server.url().contains(PASSWORD));
    let builder = Client::builder(server.url()).restart_grace(Duration::ZERO);
    let client = builder.clone().connect().unwrap();
    let (mutex, rwlock) = (DistMutex::new(&client, "a"), DistRwLock::new(&client, "b"));
    let semaphore = DistSemaphore::new(&client, "c", 1);
    let (guard, permit) = (mutex.lock().unwrap(), semaphore.acquire().unwrap());
    let denied = Client::connect(server.url().replace(PASSWORD, &PASSWORD.repeat(2))).unwrap_err();
    assert!(matches!(denied, Error::Denied(_)), "{denied}");

    let shown = format!(
        "{:?} {:?} {denied:?} {denied}",
        (builder.sentinel_credentials(None, PASSWORD), &client, client.status("a")),
        (&mutex, &rwlock, &semaphore, &guard, guard.watch_lease(), permit),
    );
    assert!(!shown.contains(PASSWORD), "{shown}");
}
