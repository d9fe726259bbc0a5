//! Processes and folders that do not outlive the test process, however it ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use crate::wait_until;

/// A shell that cleans up if this process ends without dropping it: a static is never dropped,
/// and a killed process drops nothing. It waits on a pipe that only this process holds open.
struct Cleanup(process::Child);

impl Cleanup {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "cleanup"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Its own group, so that it survives the Ctrl-C that ends the tests.
            .process_group(0)
            .spawn();
        Self(shell.expect("start sh"))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub(crate) struct Folder {
    dir: TempDir,
    _cleanup: Cleanup,
}

impl Folder {
    pub fn new() -> Self {
        let dir = TempDir::with_prefix("distmutex-").expect("create a temporary folder");
        // The pause lets the server that writes here die first.
        let cleanup = Cleanup::new(r#"sleep 1; rm -rf -- "$1""#, dir.path());
        Self { dir, _cleanup: cleanup }
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.join(name), contents).expect("write to the temporary folder");
    }

    /// A command that runs in this folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.dir).stdin(Stdio::null());
        command
    }
}

/// A child process that is killed on drop.
pub(crate) struct Process {
    pub child: process::Child,
    /// `None` once the child is reaped, when its id may pass to another process.
    cleanup: Option<Cleanup>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.spawn().unwrap_or_else(|error| {
            let program = command.get_program();
            panic!("cannot start {program:?}: {error}; ./tests/run installs what the tests need")
        });
        let cleanup = Some(Cleanup::new(r#"kill -KILL "$1""#, child.id().to_string()));
        Self { child, cleanup }
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("poll the process")?;
        self.cleanup = None;
        Some(status)
    }

    /// Returns once every thread has stopped: they run on until one of them takes the signal.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let unreaped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&self.child)), unreaped))
            .expect("wait for the process to stop");
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        assert!(self.cleanup.is_some(), "{signal:?} for a process that has ended");
        kill_process(Pid::from_child(&self.child), signal).expect("signal the process");
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.cleanup = None;
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A server process that can be started again and again in one folder.
pub(crate) struct Daemon {
    process: Mutex<Option<Process>>,
    pub folder: Folder,
}

impl Daemon {
    const LOG: &str = "server.log";

    pub fn new() -> Self {
        Self { process: Mutex::new(None), folder: Folder::new() }
    }

    pub fn launch(&self, command: &mut Command) {
        let log = File::create(self.folder.join(Self::LOG)).expect("create the log");
        command.stdout(log.try_clone().expect("share the log")).stderr(log);
        *self.process.lock() = Some(Process::spawn(command));
    }

    /// Fails at once, with the server's log, if it exits instead.
    pub fn wait_until(&self, what: &str, mut ready: impl FnMut() -> bool) {
        wait_until(what, || {
            assert!(self.is_running(), "the server exited:\n{}", self.log());
            ready()
        });
    }

    pub fn is_running(&self) -> bool {
        let mut process = self.process.lock();
        process.as_mut().is_some_and(|process| process.exit_status().is_none())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join(Self::LOG)).expect("read the log")
    }

    pub fn control(&self, action: fn(&Process)) {
        action(self.process.lock().as_ref().expect("the server was killed"));
    }

    pub fn kill(&self) {
        *self.process.lock() = None;
    }
}

/// Gives a type with a `daemon` field the controls that all servers share.
macro_rules! daemon_controls {
    () => {
        /// Kills the server with `SIGKILL` and waits until it is gone. Its port stays reserved.
        pub fn kill(&self) {
            self.daemon.kill();
        }

        /// Stops the server with `SIGSTOP`: connections stay open, and no later request is answered.
        pub fn freeze(&self) {
            self.daemon.control($crate::process::Process::freeze);
        }

        /// Undoes [`freeze`](Self::freeze).
        pub fn resume(&self) {
            self.daemon.control($crate::process::Process::resume);
        }

        /// Whether the process exists, frozen or not.
        pub fn is_running(&self) -> bool {
            self.daemon.is_running()
        }

        /// What the server has logged since it last started.
        pub fn log(&self) -> String {
            self.daemon.log()
        }
    };
}
pub(crate) use daemon_controls;
