//! The command under an interactive shell, on a terminal of the test's own.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread;

use distmutex::DistMutex;
use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use support::{PATIENCE, wait_until};

use crate::frame::{BINARY, Site, is_alive, is_stopped, parent_of};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const HOLD: &str = "echo $$ > command; while [ -e here ] && [ ! -e go ]; do sleep 0.05; done";

struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    shell: Child,
}

impl Terminal {
    fn open(site: &Site) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let device = ptsname_r(&master).unwrap();
        let folder = Path::new(BINARY).parent().unwrap().display();
        // A test that is started in the background inherits ignored signals.
        let start = format!("exec env --default-signal bash --norc -i <> {device} >&0 2>&0");
        let shell = (site.program("setsid").args(["sh", "-c", &start]))
            .envs([("PS1", "ready> "), ("TERM", "dumb"), ("HISTFILE", "")])
            .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
            .spawn();

        let keyboard = File::from(std::os::fd::OwnedFd::from(master));
        let screen = Arc::<Mutex<String>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..count]));
            }
        });
        let terminal = Self { keyboard, screen, shell: shell.unwrap() };
        terminal.expect("ready> ");
        terminal
    }

    fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and forgets the screen up to its end.
    #[track_caller]
    fn expect(&self, text: &str) {
        let began = std::time::Instant::now();
        wait_until(text, || {
            let mut screen = self.screen.lock().unwrap();
            assert!(began.elapsed() < PATIENCE / 2, "no {text:?} in {screen:?}");
            screen.find(text).map(|at| drop(screen.drain(..at + text.len()))).is_some()
        });
    }

    #[track_caller]
    fn expect_status(&self, status: u8) {
        self.expect("ready> ");
        self.press("echo status=$?.\n");
        self.expect(&format!("status={status}."));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn command_and_its_pipeline_both_read_the_terminal() {
    let site = Site::files();
    let terminal = Terminal::open(&site);
    let command = "sh -c 'read a; echo $a; read b < gate'";
    let pager = "(read a; read b < /dev/tty; echo got $a $b; echo > gate)";
    terminal.press(&format!("mkfifo gate; distmutex run job -- {command} | {pager}\none\ntwo\n"));
    terminal.expect("got one two");
    terminal.expect_status(0);
}

#[test]
fn wait_names_the_holder_and_ctrl_c_ends_it() {
    let (site, _server) = Site::redis();
    let client = site.client();
    let _held = DistMutex::new(&client, "job").claim().unwrap();
    let terminal = Terminal::open(&site);
    terminal.press("distmutex run job -- touch ran\n");
    terminal.expect(&format!("waiting for \"job\", held by process {}", std::process::id()));
    terminal.press(CTRL_C);
    terminal.expect_status(130);
    assert_eq!(client.status("job").unwrap().waiters, []);
    assert!(!site.has("ran"));
}

#[test]
fn ctrl_c_ends_the_command_and_the_calling_script_and_frees_the_lock() {
    let (site, _server) = Site::redis();
    let terminal = Terminal::open(&site);
    std::fs::write(site.path("script"), format!("distmutex run job -- sh -c '{HOLD}'; : > next"))
        .unwrap();
    terminal.press("bash script\n");
    let command = site.pid("command");
    terminal.press(CTRL_C);
    terminal.expect_status(130);
    assert!(!is_alive(command) && !site.has("next"));
    assert!(site.is_free("job"));
}

#[test]
fn ctrl_c_arrives_once_and_the_clean_up_runs_under_the_lock() {
    let site = Site::files();
    let terminal = Terminal::open(&site);
    let traps = "trap \"echo INT >> log\" INT; trap \"echo USR1 >> log; echo > seen\" USR1";
    terminal.press(&format!("distmutex run job -- sh -c '{traps}; {HOLD}; exit 7'\n"));
    let distmutex = parent_of(parent_of(site.pid("command")));
    // Held back, so that a second SIGINT could not merge with the first.
    let keeper = parent_of(site.pid("command"));
    let signal = |process, signal| nix::sys::signal::kill(process, signal).unwrap();
    signal(keeper, nix::sys::signal::SIGSTOP);
    terminal.press(CTRL_C);
    site.read("log");
    signal(keeper, nix::sys::signal::SIGCONT);
    // It takes the same way, behind any second SIGINT.
    signal(distmutex, nix::sys::signal::SIGUSR1);
    site.read("seen");
    assert_eq!(site.read("log"), "INT\nUSR1");
    assert!(!site.is_free("job"));
    site.touch("go");
    terminal.expect_status(7);
}

#[test]
fn ctrl_c_reaches_a_command_that_left_the_process_group() {
    let site = Site::files();
    let terminal = Terminal::open(&site);
    terminal.press(&format!("distmutex run job -- setsid sh -c '{HOLD}'\n"));
    site.pid("command");
    terminal.press(CTRL_C);
    terminal.expect_status(130);
}

/// It forks nothing: a shell that is stopped in `vfork` does not show as stopped.
const READ: &str = "sh -c 'echo $$ > command; read line; echo got $line'";

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    let (site, _server) = Site::redis();
    let terminal = Terminal::open(&site);
    terminal.press(&format!("distmutex run job -- {READ}\n"));
    let command = site.pid("command");
    terminal.press(CTRL_Z);
    terminal.expect("Stopped");
    terminal.expect("ready> ");
    wait_until("the command to stop", || is_stopped(command));
    assert!(!site.is_free("job"));
    terminal.press("fg\n");
    wait_until("the command to go on", || !is_stopped(command));
    terminal.press("more\n");
    terminal.expect("got more");
    terminal.expect_status(0);
}

#[test]
fn job_that_stays_stopped_is_ended_before_the_next_holder() {
    let (site, _server) = Site::redis();
    let terminal = Terminal::open(&site);
    terminal.press(&format!("distmutex run --lease 4 job -- {READ}\n"));
    let command = site.pid("command");
    terminal.press(CTRL_Z);
    terminal.expect("Stopped");
    terminal.expect("ready> ");
    let _next = DistMutex::new(&site.client(), "job").claim().unwrap();
    assert!(!is_alive(command));
    terminal.press("fg\n");
    terminal.expect("so the command was ended");
    terminal.expect_status(75);
}

#[test]
fn watch_fits_the_screen() {
    let site = Site::files();
    let _held = site.client().claim_all((10..30).map(|number| number.to_string())).unwrap();
    let terminal = Terminal::open(&site);
    terminal.press("stty rows 10; distmutex status --watch\n");
    terminal.expect("\x1b[H\x1b[JNAME");
    terminal.expect("... and 13 more lines");
    terminal.press(CTRL_C);
    terminal.expect_status(130);
}
