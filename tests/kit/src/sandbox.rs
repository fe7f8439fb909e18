//! Other places to run a command: a locked-down container, other hosts, and the guest.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use tempfile::TempDir;

use crate::{Background, Run, dist, repository, scratch, shell};

/// The address of `rxe0` in the guest.
pub const RXE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
/// The address of `siw0` in the guest.
pub const SIW_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 1, 1);

const SETUP_SECONDS: u64 = 60;

/// As [`shell`], in a new guest that has `rxe0` and `siw0`; `tools/rxe-vm` describes it. The guest
/// sees this machine's files, read-only, and the command's `FARSIDE_*` variables.
pub fn guest(script: &str) -> Command {
    let bash = shell(script);
    let mut command = Command::new(repository().join("tools/rxe-vm"));
    command.arg(bash.get_program()).args(bash.get_args());
    command.env("RXE_VM_TIMEOUT", "0"); // The test's deadline bounds it.
    command
}

/// Keeps alive the namespaces that `launcher` makes for the command it is given.
fn hold_namespaces(launcher: &mut Command) -> Background {
    let mut holder = launcher
        .args(["/bin/sh", "-c", "echo ready; read _"])
        .background();
    holder.wait_for_output("ready\n", SETUP_SECONDS);
    holder
}

/// One container made by `tools/confined`, which needs root. Its commands run as `nobody`, share
/// a private loopback network, and start in [`Self::home`].
pub struct Confined {
    holder: Background,
    home: TempDir,
    dist: OnceLock<PathBuf>,
}

impl Confined {
    /// Makes a container.
    pub fn start() -> Self {
        Self {
            holder: hold_namespaces(&mut Self::tool()),
            home: scratch(),
            dist: OnceLock::new(),
        }
    }

    /// A folder that `nobody` can write to.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Copies a file or folder to where `nobody` can read it, and returns the copy's path.
    pub fn share(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let copy = self.home().join(path.file_name().expect("a named file"));
        shell(r#"cp -RH "$1" "$2"; chmod -R a+rX "$2""#)
            .args([path, &copy])
            .succeeds_within(SETUP_SECONDS);
        copy
    }

    /// Lets `nobody` reach `folder` at its own path, for software that cannot be moved. In the
    /// container, an empty folder replaces any private one that it lies in.
    pub fn reveal(&self, folder: &Path) {
        let is_private = |path: &&Path| path.metadata().is_ok_and(|it| it.mode() & 1 == 0);
        let Some(private) = folder.ancestors().skip(1).filter(is_private).last() else {
            return;
        };
        self.configure(&format!(
            r#"held=$(mktemp -d -p .); mount --bind {folder:?} "$held"
            mount -t tmpfs -o mode=755 empty {private:?}
            mkdir -p {folder:?}; mount --move "$held" {folder:?}"#
        ));
    }

    /// A copy of `target/dist` that `nobody` can read.
    pub fn dist(&self) -> &Path {
        self.dist.get_or_init(|| self.share(dist()))
    }

    /// The `farside` command of [`Self::dist`], in the container.
    pub fn farside(&self) -> Command {
        self.command(self.dist().join("bin/farside"))
    }

    /// `program`, in the container.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Self::tool();
        command
            .args(["--join", &self.holder.id().to_string(), "--home"])
            .arg(self.home())
            .arg(program)
            .current_dir(self.home());
        command
    }

    /// Runs a shell script as root in the container's mounts and network, in [`Self::home`], and
    /// panics if it fails.
    pub fn configure(&self, script: &str) {
        Command::new("nsenter")
            .args([
                "--mount",
                "--net",
                "--target",
                &self.holder.id().to_string(),
            ])
            .arg(format!("--wd={}", self.home().display()))
            .args(["/bin/sh", "-ec", script])
            .succeeds_within(SETUP_SECONDS);
    }

    fn tool() -> Command {
        Command::new(repository().join("tools/confined"))
    }
}

/// A network namespace with a host name of its own, which needs root. It has no name in the file
/// system, so it ends with the test.
pub struct Host {
    holder: Background,
    address: Ipv4Addr,
}

impl Host {
    /// The interface that joins the two hosts of a [`Self::pair`].
    pub const INTERFACE: &str = "eth0";

    /// A host called `name` that has only loopback.
    pub fn alone(name: &str) -> Self {
        let holder = hold_namespaces(Command::new("unshare").args(["--net", "--uts"]));
        let address = Ipv4Addr::LOCALHOST;
        let host = Self { holder, address };
        host.configure(&format!("hostname {name}; ip link set lo up"));
        host
    }

    /// `host1` at 10.78.0.1 and `host2` at 10.78.0.2, joined by a veth pair.
    pub fn pair() -> [Self; 2] {
        let link = Self::INTERFACE;
        let mut hosts = ["host1", "host2"].map(Self::alone);
        hosts[0].configure(&format!(
            "ip link add {link} type veth peer name {link} netns {}",
            hosts[1].id()
        ));
        for (host, number) in hosts.iter_mut().zip(1..) {
            host.address = Ipv4Addr::new(10, 78, 0, number);
            host.configure(&format!(
                "ip address add {}/24 dev {link}; ip link set {link} up",
                host.address
            ));
        }
        hosts
    }

    /// The address that its peer reaches it at.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// The process whose namespaces these are, for `nsenter --net --uts --target`.
    pub fn id(&self) -> u32 {
        self.holder.id()
    }

    /// `program`, on this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--net", "--uts", "--target", &self.id().to_string()])
            .arg(program);
        command
    }

    /// Runs a shell script on this host, and panics if it fails.
    pub fn configure(&self, script: &str) {
        self.command("/bin/sh")
            .args(["-ec", script])
            .succeeds_within(SETUP_SECONDS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn confined_commands_are_unprivileged_and_share_one_container() {
        let confined = Confined::start();
        let run = |script| {
            let mut command = confined.command("sh");
            command.args(["-ec", script]).succeeds_within(60).stdout
        };
        let limits = run("id -un; ulimit -l; touch here ~/there; echo kept >/dev/shm/note");
        assert_eq!(limits, "nobody\n64\n");
        assert_eq!(run("cat /dev/shm/note; ls"), "kept\nhere\nthere\n");
        assert_eq!(run("grep -c : /proc/net/dev"), "1\n");
    }

    #[test]
    #[ignore = "needs root"]
    fn paired_hosts_reach_each_other() {
        let [first, second] = Host::pair();
        let script = format!("hostname; echo >/dev/tcp/{}/1", second.address());
        let mut command = first.command("bash");
        let attempt = command.args(["-c", &script]).finishes_within(60);
        attempt.says("host1").says("Connection refused");
    }
}
