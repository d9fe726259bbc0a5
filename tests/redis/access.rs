//! ACL users: the least rights that work, and what a missing one does.

use distmutex::{Client, ClientBuilder, DistMutex, DistRwLock, DistSemaphore, Error, Lease};
use support::redis::Value;
use support::{Fault, Proxy, Redis, operation, wait_until};

use crate::input::refusal;
use crate::large_values::text;
use crate::rig::{
    AGES, BEAT, LEASE, NAME, builder, calls, claim, claim_many, keys, names, waiter, waiting,
    within,
};

const PREFIX: &str = "myapp:";

/// The command that the deployment page gives, word by word.
fn documented_acl() -> Vec<&'static str> {
    let page = include_str!("../../docs/redis.md");
    page.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap().split(' ').collect()
}

fn limited_server() -> Redis {
    let server = Redis::start();
    server.run(&documented_acl());
    server
}

fn url(port: u16) -> String {
    format!("redis://locks:change-me@127.0.0.1:{port}")
}

fn limited(server: &Redis) -> ClientBuilder {
    builder(url(server.port())).prefix(PREFIX)
}

fn change_rights(server: &Redis, rule: &str) {
    server.run(&["ACL", "SETUSER", "locks", rule]);
}

fn use_mutexes_and_values(first: &Client, second: &Client) {
    let mut held = DistMutex::shared(first, NAME, 0).claim().unwrap();
    let [own, other] = [first, second].map(|client| {
        let mutex = DistMutex::shared(client, NAME, 0);
        waiting(move || mutex.claim().unwrap())
    });
    *held = 1;
    held.unlock().unwrap();
    let mut held = own.join().unwrap();
    *held += 1;
    held.unlock().unwrap();
    assert_eq!(*other.join().unwrap(), 2);
    assert_eq!(second.peek(NAME), Ok(Some(2)));
    DistMutex::shared(second, NAME, 0).remove().unwrap();
    let large = DistMutex::shared(first, "large", String::new());
    *large.lock().unwrap() = text('a');
    assert!(*large.lock().unwrap() == text('a'));

    let fixed = DistMutex::new(&first.with_lease(Lease::fixed(AGES)), NAME);
    let _guards = (fixed.lock().unwrap(), fixed.lock().unwrap());
    assert_busy!(DistMutex::new(second, NAME).lock_timeout(BEAT + BEAT / 2));
    first.unlock_many(claim_many(first, &names(3))).unwrap();
}

fn use_readers_and_permits(first: &Client, second: &Client) {
    let brief = DistRwLock::new(&first.with_lease(Lease::fixed(LEASE / 10)), NAME);
    let renewed = DistRwLock::new(&second.with_lease(Lease::renewed(LEASE)), NAME);
    let (_lapsing, reader) = (brief.read().unwrap(), renewed.read().unwrap());
    reader.watch_lease().sleep(LEASE).unwrap();
    reader.unlock().unwrap();
    renewed.write().unwrap().unlock().unwrap();

    let permit = DistSemaphore::new(first, "pool", 1).acquire().unwrap();
    assert_busy!(DistSemaphore::new(second, "pool", 1).try_acquire());
    permit.unlock().unwrap();
}

fn operate(first: &Client, second: &Client) {
    let held = claim(&first.with_lease(Lease::renewed(AGES)));
    assert_eq!(second.list("").unwrap().len(), 1);
    assert_eq!(second.force_unlock(NAME, second.status(NAME).unwrap().holders[0].token), Ok(true));
    assert_eq!(held.watch_lease().sleep(5 * BEAT), Err(Error::LeaseLost));
}

#[test]
fn documented_rights_serve_every_feature_and_each_is_used() {
    let server = limited_server();
    let proxy = Proxy::start(server.port());
    let settings = Client::builder(url(proxy.port()) + "/1").prefix(PREFIX).turn(AGES);
    let [first, second] = [(); 2].map(|()| settings.clone().connect().unwrap());
    use_mutexes_and_values(&first, &second);
    use_readers_and_permits(&first, &second);
    operate(&first, &second);

    // A lost reply leaves a tombstone.
    proxy.on(operation("acquire"), Fault::DropReplyAndCut);
    claim(&first).unlock().unwrap();
    // This one waits for a replica, which never comes.
    let replicated = settings.replica_acks(1).connect().unwrap();
    assert_outage!(DistMutex::new(&replicated, NAME).try_lock());

    let denials: Vec<Value> = server.query(&["ACL", "LOG"]);
    let for_redisson = |denial: &Value| format!("{denial:?}").contains("redisson_lock__channel");
    assert_eq!(denials.iter().find(|denial| !for_redisson(denial)), None);

    let commands = documented_acl().into_iter().filter_map(|rule| rule.strip_prefix('+'));
    // Redis 6.2 counts a subcommand under its command.
    let uses = |command: &str| {
        calls(&server, command) + calls(&server, command.split('|').next().unwrap())
    };
    assert_eq!(commands.filter(|command| uses(command) == 0).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn documented_rights_serve_over_a_restart() {
    let user = documented_acl()[2..].join(" ");
    let server = Redis::builder().config(format!("user {user}")).start();
    let connect = || Client::builder(url(server.port())).prefix(PREFIX).connect().unwrap();
    let earlier = claim(&connect());
    let snapshot = server.snapshot();
    drop(earlier);
    let held = claim(&connect());
    server.restart_from(&snapshot);
    assert_eq!(connect().status(NAME).unwrap().holders[0].token, held.fencing_token());
    assert_eq!(held.unlock(), Ok(()));
}

#[test]
fn user_without_its_prefix_is_denied_at_connect() {
    let server = limited_server();
    let denied = Client::connect(url(server.port()));
    assert_matches!(denied, Err(Error::Denied(why)) if why.contains("docs/redis.md"));
}

#[test]
fn user_without_channels_is_denied_at_connect() {
    let server = limited_server();
    change_rights(&server, "resetchannels");
    assert_matches!(limited(&server).connect(), Err(Error::Denied(why)) if why.contains("channel"));
}

#[test]
fn clients_that_lose_their_channels_poll_and_release_wholly() {
    let server = limited_server();
    let [first, second] = [(); 2].map(|()| limited(&server).connect().unwrap());
    let held = claim(&first);
    let next = waiter(&second);
    change_rights(&server, "resetchannels");
    wait_until("the server to drop the subscribers", || {
        server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).is_empty()
    });
    assert_eq!(held.unlock(), Ok(()));
    within(BEAT, || next.join().unwrap().unlock().unwrap());
    assert_eq!(keys(&server, &format!("*{NAME}")), [""; 0]);
}

#[test]
fn release_that_may_not_publish_still_hands_over() {
    let server = limited_server();
    change_rights(&server, "-publish");
    let [first, second] = [(); 2].map(|()| limited(&server).connect().unwrap());
    let held = claim(&first);
    let next = waiter(&second);
    assert_eq!(held.unlock(), Ok(()));
    assert_eq!(first.status(NAME).unwrap().holders.len(), 1);
    within(BEAT, || next.join().unwrap().unlock().unwrap());
}

#[test]
fn missing_right_is_denied_and_leaves_no_lock_for_good() {
    let server = limited_server();
    for command in ["info", "evalsha", "subscribe", "time", "set", "hset", "pexpire"] {
        change_rights(&server, &format!("-{command}"));
        let attempt =
            limited(&server).connect().and_then(|client| DistMutex::new(&client, NAME).claim());
        match attempt {
            Err(Error::Denied(why)) if why.contains("docs/redis.md") => {}
            other => panic!("without {command}: {other:?}"),
        }
        wait_until("nothing to be left", || keys(&server, &format!("{PREFIX}{NAME}")).is_empty());
        change_rights(&server, &format!("+{command}"));
    }
}

#[test]
fn user_that_may_not_select_is_denied() {
    let server = limited_server();
    change_rights(&server, "-select");
    assert_matches!(refusal(url(server.port()) + "/1"), Error::Denied(why) if why.contains("select"));
}
