use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use socket2::{Domain, Socket, Type};

/// These ports, and their cluster bus ports, lie below those given to outgoing connections.
const FIRST: u16 = 11_000;
const COUNT: u16 = 10_000;
/// A cluster node also listens this far above its port.
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A loopback TCP port that no other test, in any process, is given while this value lives.
///
/// Nothing listens on it, so it also serves as a closed port.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// Owning the UDP port of the same number is the reservation. It leaves the TCP port free for
    /// a server to bind, again after each restart, and ends with the process.
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Self {
        let random = RandomState::new();
        (0..COUNT)
            .map(|attempt| FIRST + random.hash_one(attempt) as u16 % COUNT)
            .find_map(|number| Self::try_reserve(number).ok())
            .expect("no free loopback port")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    fn try_reserve(number: u16) -> io::Result<Self> {
        let reservation = UdpSocket::bind(loopback(number))?;
        for port in [number, number + CLUSTER_BUS_OFFSET] {
            // The probe never listens: a child forked meanwhile would keep the port busy.
            let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            probe.set_reuse_address(true)?;
            probe.bind(&loopback(port).into())?;
        }
        Ok(Self { number, _reservation: reservation })
    }
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// The `host:port,host:port` part of a URL.
pub(crate) fn host_list(ports: impl Iterator<Item = u16>) -> String {
    let hosts: Vec<_> = ports.map(|port| loopback(port).to_string()).collect();
    hosts.join(",")
}
