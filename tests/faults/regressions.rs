//! The bugs that the fault run has found, each in its smallest form.

use std::time::{Duration, Instant};

use distmutex::{Client, DistMutex, Error, TryLockError};
use support::{Fault, Proxy, Redis, operation, wait_until};

/// A call that gets the lock and then fails on the value has to give the lock back. That took the
/// two tries of an ordinary release, on top of the call's own bound.
#[test]
fn try_lock_that_fails_on_the_value_keeps_its_bound() {
    let server = Redis::start();
    let direct = Client::connect(server.url()).unwrap();
    DistMutex::shared(&direct, "stock", String::new()).lock().unwrap().push_str("no number");

    let proxy = Proxy::start(server.port());
    let stock = DistMutex::shared(&Client::connect(proxy.url()).unwrap(), "stock", 0_u32);
    let [first, _second] = [(); 2].map(|()| proxy.on(operation("release"), Fault::Swallow));
    let began = Instant::now();
    let answer = stock.try_lock().err();
    let took = began.elapsed();

    assert!(matches!(answer, Some(TryLockError::Error(Error::Decode(_)))), "{answer:?}");
    assert!(first.has_fired());
    assert!(took < Duration::from_millis(3500), "it took {took:?}");
    wait_until("the lock to come free", || direct.status("stock").unwrap().holders.is_empty());
}
