//! Code that runs in child processes, on the site of the test that spawns it.

use support::{Child, Parent, Role};

use super::{Primitive, Site};

pub type Worker = fn(&Site, &Parent);

/// Makes each function a worker, which `spawn!` can start.
macro_rules! workers {
    ($($worker:ident),+) => {
        #[test]
        #[ignore = "the body of child processes"]
        fn workers() {
            $($crate::frame::workers::define(stringify!($worker), $worker);)+
        }
    };
}

/// Starts a worker of the calling module in a child process.
macro_rules! spawn {
    ($site:expr, $worker:ident) => {
        $crate::frame::workers::spawn($site, module_path!(), stringify!($worker))
    };
}

pub fn define(role: &str, worker: Worker) {
    Role::define(role, |parent| {
        let mut site = Site::new();
        [site.url, site.prefix, site.name] = [0, 1, 2].map(|index| parent.arg(index));
        site.primitive = Primitive::ALL[parent.arg(3).parse::<usize>().unwrap()];
        worker(&site, parent);
    });
}

pub fn spawn(site: &Site, module: &str, role: &str) -> Child {
    let (_crate, module) = module.split_once("::").unwrap();
    let primitive = (site.primitive as usize).to_string();
    let args = [&site.url, &site.prefix, &site.name, &primitive];
    Role::defined_in(&format!("{module}::workers"), role).spawn(&args.map(String::as_str))
}
