//! Child processes talk, freeze and leave nothing behind.

use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use support::{Redis, Role, wait_until};

#[test]
fn frozen_child_answers_once_resumed() {
    let echo = Role::define("echo", |parent| {
        for line in parent.lines() {
            parent.send(parent.arg(0) + &line);
        }
    });
    let mut child = echo.spawn(&["re: "]);
    child.freeze();
    child.send("hello");
    assert_eq!(child.receive_timeout(Duration::from_millis(100)), None);
    child.resume();
    child.expect("re: hello");
    assert!(child.wait().success());
}

#[test]
fn killed_test_leaves_no_server_or_folder() {
    let owner = Role::define("owner", |parent| {
        let server = Redis::start();
        server.freeze();
        parent.send(server.port().to_string());
        parent.send(server.socket_path().to_string_lossy());
        parent.receive();
    });
    let mut child = owner.spawn(&[]);
    let address = format!("127.0.0.1:{}", child.receive());
    let socket = PathBuf::from(child.receive());
    assert!(TcpStream::connect(&address).is_ok() && socket.exists());
    child.kill();
    wait_until("the port to close", || TcpStream::connect(&address).is_err());
    wait_until("the folder to go", || !socket.parent().unwrap().exists());
}
