//! Real child processes that talk to the test in lines.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use crate::process::Process;
use crate::{PATIENCE, wait_for};

const ROLE_VARIABLE: &str = "DISTMUTEX_TEST_ROLE";
/// Parts the test harness's own output from the role's.
const ROLE_BEGINS: &str = "the role begins";
/// What the harness prints amid the lines of a role that lives long.
const HARNESS_NOTICE: &str = "has been running for over 60 seconds";

/// Code of this test binary that runs in a child process.
///
/// The child runs the same test again, so define roles first, before any server starts.
///
/// ```no_run
/// # use support::Role;
/// let greeter = Role::define("greeter", |parent| {
///     parent.send(format!("{} {}", parent.arg(0), parent.receive()));
/// });
/// let mut child = greeter.spawn(&["hello"]);
/// child.send("world");
/// child.expect("hello world");
/// ```
pub struct Role {
    name: String,
    test: String,
}

impl Role {
    /// In a child spawned for this role, runs `body` and exits. Anywhere else, only returns.
    ///
    /// Call it on the test's own thread, or in the `main` of a program without a test harness.
    pub fn define(name: &str, body: impl FnOnce(&Parent)) -> Self {
        if env::var(ROLE_VARIABLE).is_ok_and(|role| role == name) {
            Parent.send(format!("\n{ROLE_BEGINS}"));
            body(&Parent);
            process::exit(0);
        }
        // The harness names each thread after its test.
        Self::defined_in(thread::current().name().expect("a test's own thread"), name)
    }

    /// The role `name` that another test defines, for tests whose servers start before their body.
    /// `test` is its full name, such as `roles::worker`; it may be `#[ignore]`d.
    pub fn defined_in(test: &str, name: &str) -> Self {
        Self { name: name.to_owned(), test: test.to_owned() }
    }

    /// Starts a process in this role. It reads `args` with [`Parent::arg`].
    pub fn spawn(&self, args: &[&str]) -> Child {
        self.spawn_with_env(args, &[])
    }

    /// As [`spawn`](Self::spawn), with more environment variables.
    pub fn spawn_with_env(&self, args: &[&str], variables: &[(&str, &str)]) -> Child {
        assert!(
            env::var_os(ROLE_VARIABLE).is_none(),
            "a child cannot spawn: define every role before the first spawn"
        );
        let mut command = Command::new(env::current_exe().expect("find the test binary"));
        if self.test != "main" {
            command.args([&self.test, "--exact", "--nocapture", "--include-ignored"]);
        }
        command.env(ROLE_VARIABLE, &self.name).envs(variables.iter().copied());
        for (index, arg) in args.iter().enumerate() {
            command.env(argument_variable(index), arg);
        }
        let child = Child::spawn(&mut command);
        while child.receive() != ROLE_BEGINS {}
        child
    }
}

fn argument_variable(index: usize) -> String {
    format!("{ROLE_VARIABLE}_ARG_{index}")
}

/// A role's link to the test that spawned it.
pub struct Parent;

impl Parent {
    /// One of the arguments of [`Role::spawn`].
    pub fn arg(&self, index: usize) -> String {
        env::var(argument_variable(index)).expect("an argument of the role")
    }

    /// Sends a line to the test.
    pub fn send(&self, line: impl AsRef<str>) {
        println!("{}", line.as_ref());
    }

    /// Waits for a line from the test, for as long as it takes.
    pub fn receive(&self) -> String {
        self.lines().next().expect("the test closed the input")
    }

    /// The test's lines, until it calls [`Child::wait`].
    pub fn lines(&self) -> impl Iterator<Item = String> {
        io::stdin().lines().map_while(Result::ok)
    }
}

/// A child process, killed on drop. Its standard error is the test's.
pub struct Child {
    process: Process,
    input: Option<ChildStdin>,
    lines: Receiver<String>,
}

impl Child {
    /// Starts any program. For code of the test binary, see [`Role`].
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let output = BufReader::new(process.child.stdout.take().expect("piped above"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let lines = output.lines().map_while(Result::ok);
            lines.filter(|line| !line.ends_with(HARNESS_NOTICE)).try_for_each(|it| sender.send(it))
        });
        let input = process.child.stdin.take();
        Self { process, input, lines }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.child.id()
    }

    /// Sends a line to the child.
    #[track_caller]
    pub fn send(&mut self, line: impl AsRef<str>) {
        let input = self.input.as_mut().expect("the input is closed");
        writeln!(input, "{}", line.as_ref()).expect("write to the child");
    }

    /// The child's next line. Panics if it ends or stays silent for [`PATIENCE`].
    #[track_caller]
    pub fn receive(&self) -> String {
        self.receive_timeout(PATIENCE).expect("the child stayed silent")
    }

    /// The child's next line, or `None` after `timeout`. Panics if it has ended without one.
    #[track_caller]
    pub fn receive_timeout(&self, timeout: Duration) -> Option<String> {
        match self.lines.recv_timeout(timeout) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => panic!("the child ended without another line"),
        }
    }

    /// Asserts that the child's next line is `line`.
    #[track_caller]
    pub fn expect(&self, line: &str) {
        assert_eq!(self.receive(), line);
    }

    /// The lines not yet received, up to the end of the output. Call it once the child has ended.
    pub fn remaining_lines(&self) -> Vec<String> {
        self.lines.iter().collect()
    }

    /// Closes the child's input and waits for it to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.input = None;
        wait_for("the child to end", || self.process.exit_status())
    }

    /// Kills the child with `SIGKILL` and waits until it is gone.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Stops the child with `SIGSTOP`, and waits until it has stopped.
    pub fn freeze(&self) {
        self.process.freeze();
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn resume(&self) {
        self.process.resume();
    }
}
