//! The text that a back end keeps about a contender comes back as it went in.

use std::thread;

use distmutex::{DistSemaphore, Kind};
use fastrand::Rng;

use crate::frame::Site;

/// The most bytes kept of a thread's name.
const KEPT: usize = 64;

fn any_thread_name_and_number_of_permits_come_back(site: &Site) {
    let (client, mut random) = (site.client(), Rng::with_seed(1));
    for _ in 0..40 {
        let length = random.usize(..80);
        let mut character = || match random.bool() {
            true => char::from(random.choice(*b" \n\t\r:%{}'\"\\01").unwrap()),
            false => random.char('\u{1}'..),
        };
        let name: String = (0..length).map(|_| character()).collect();
        let permits = (random.u32(..) >> random.u32(..32)).max(1);

        let semaphore = DistSemaphore::new(&client, &site.name, permits);
        let holder = thread::Builder::new().name(name.clone()).spawn(move || semaphore.acquire());
        let _permit = holder.unwrap().join().unwrap().unwrap();

        let mut status = site.status();
        assert_eq!(status.kind, Some(Kind::Semaphore { permits }));
        let who = status.holders.remove(0).who.unwrap();
        assert_eq!(who.pid, std::process::id());
        assert_eq!(who.thread, name[..name.floor_char_boundary(KEPT)]);
        assert!(!who.to_string().contains(char::is_control), "{who:?}");
    }
}

cases!(Mutex on [file redis zookeeper]: [any_thread_name_and_number_of_permits_come_back]);
