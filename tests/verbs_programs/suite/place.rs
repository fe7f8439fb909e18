//! Where programs run: each place has a network of its own, and a link.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use testkit::{Background, Confined, Finished, Host, Run, dist};

use crate::DEADLINE;

pub struct Place {
    sandbox: Sandbox,
    link: &'static str,
    requires_traffic: bool,
}

enum Sandbox {
    Host(Host),
    Confined(Confined),
}

impl Place {
    pub fn shm() -> Self {
        Self::on(Host::alone("shm"), "shm")
    }

    pub fn tcp() -> Self {
        Self::on(Host::alone("tcp"), "tcp")
    }

    pub fn confined() -> Self {
        let (sandbox, link) = (Sandbox::Confined(Confined::start()), "auto");
        Self {
            sandbox,
            link,
            requires_traffic: false,
        }
    }

    /// TCP without io_uring.
    pub fn confined_tcp() -> Self {
        let link = "tcp";
        Self {
            link,
            ..Self::confined()
        }
    }

    /// A container that can read the software in `prefix`, and where a run that moves nothing fails.
    /// It has an interface other than loopback, without which libfabric offers no `verbs`.
    pub fn for_stack(prefix: &Path) -> Self {
        let confined = Confined::start();
        confined.reveal(prefix);
        confined.configure(
            "ip link add eth0 type veth peer name eth1; ip address add 10.78.0.1/24 dev eth0
            ip link set eth0 up; ip link set eth1 up",
        );
        Self {
            sandbox: Sandbox::Confined(confined),
            link: "auto",
            requires_traffic: true,
        }
    }

    /// Two hosts joined by a veth pair.
    pub fn pair() -> [Self; 2] {
        Host::pair().map(|host| Self::on(host, "auto"))
    }

    pub fn on(host: Host, link: &'static str) -> Self {
        let sandbox = Sandbox::Host(host);
        Self {
            sandbox,
            link,
            requires_traffic: false,
        }
    }

    /// The address that programs here are reached at.
    pub fn address(&self) -> String {
        match &self.sandbox {
            Sandbox::Host(host) => host.address().to_string(),
            Sandbox::Confined(_) => "127.0.0.1".into(),
        }
    }

    /// A path at which programs here can read `file`.
    pub fn share(&self, file: &Path) -> PathBuf {
        match &self.sandbox {
            Sandbox::Host(_) => file.into(),
            Sandbox::Confined(confined) => confined.share(file),
        }
    }

    /// The `farside` command, with this place's settings.
    pub fn farside(&self) -> Command {
        let mut command = match &self.sandbox {
            Sandbox::Host(host) => host.command(dist().join("bin/farside")),
            Sandbox::Confined(confined) => confined.farside(),
        };
        if self.address() != "127.0.0.1" {
            command.env("FARSIDE_ADDR", Host::INTERFACE);
        }
        command.env("FARSIDE_LINK", self.link);
        command
    }

    /// `farside run`, with a log that explains any failure.
    pub fn run(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = self.farside();
        command.args(["run", "--log", "info"]);
        command.args(self.requires_traffic.then_some("--require-traffic"));
        command.arg("--").args(words);
        command
    }

    /// Starts the command line `line`, and waits until it listens.
    pub fn serve(&self, line: &str, listener: Listener) -> Background {
        let mut server = self.run(line.split_whitespace()).background();
        match listener {
            Listener::Tcp(port) => server.wait_for_port(port, DEADLINE),
            Listener::Cm => server.wait_for_output("rdma_listen: listening", DEADLINE),
        }
        server
    }

    /// Runs the command line `line` as the client of `server`. Both must succeed.
    pub fn call(&self, line: &str, server: Background) -> [Finished; 2] {
        let client = self.run(line.split_whitespace()).finishes_within(DEADLINE);
        assert!(client.status.success(), "{client}\n{server}");
        [server.succeeds_within(DEADLINE), client]
    }
}

/// How a server waits for its client.
#[derive(Clone, Copy)]
pub enum Listener {
    Tcp(u16),
    Cm,
}
