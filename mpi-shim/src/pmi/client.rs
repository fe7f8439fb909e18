//! A PMI-1 client, for Hydra, Slurm and `farside mpirun`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::bootstrap::Bootstrap;
use super::reply::{Reply, process_mapping};
use crate::base::os::wait_readable;
use crate::base::{Failure, Result, WorldRank};

/// The longest line that a server may send. Values are at most 1024 bytes.
const MAX_LINE: u64 = 8192;
const BARRIER_OUT: &str = "barrier_out";
/// The most ranks in a job.
pub const MAX_RANKS: usize = 1 << 24;

/// A connection to the launcher.
#[derive(Debug)]
pub struct Client {
    socket: BufReader<UnixStream>,
    rank: WorldRank,
    size: usize,
    application: Option<u32>,
    /// The name of the job's key-value store.
    store: String,
    /// Whether the last request, the arrival at a barrier, is not known to have been read.
    has_just_arrived: bool,
    /// Whether the end of a barrier came while the answer to another request was awaited.
    has_left_barrier: bool,
    /// Whether the server takes `init` after `finalize`. Hydra and Slurm hang up instead.
    can_resume: bool,
    is_finalized: bool,
    /// What keys begin with. A key cannot be stored twice, so it grows with each `resume`.
    prefix: String,
}

impl Client {
    /// Takes over the socket that `PMI_FD` names; `None` if no launcher started this process.
    pub fn from_env() -> Result<Option<Self>> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        if std::env::var_os("PMI_FD").is_none() {
            return refuse_other_launchers(|name| std::env::var(name).ok()).map(|()| None);
        }
        let descriptor: RawFd = variable("PMI_FD")?;
        let (rank, size) = (variable("PMI_RANK")?, variable("PMI_SIZE")?);
        if TAKEN.swap(true, Ordering::Relaxed) {
            let reason = "a launched process can start MPI only once";
            return Err(Failure::Startup(reason.into()));
        }
        if !is_socket(descriptor) {
            return Err(Failure::Startup(format!(
                "PMI_FD={descriptor} is not an open socket; unset it to run as a single rank"
            )));
        }
        // SAFETY: the descriptor is open, the launcher gave it to this process for PMI alone, and
        // `TAKEN` lets only one client own it.
        let socket = unsafe {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            UnixStream::from_raw_fd(descriptor)
        };
        Self::new(socket, WorldRank(rank), size).map(Some)
    }

    /// Greets the server at the other end of `socket`.
    pub fn new(socket: UnixStream, rank: WorldRank, size: usize) -> Result<Self> {
        if rank.index() >= size || size > MAX_RANKS {
            return Err(Failure::Startup(format!(
                "PMI_RANK={rank} must be less than PMI_SIZE={size}, which is at most {MAX_RANKS}"
            )));
        }
        socket.set_nonblocking(false).map_err(broken)?;
        let mut client = Self {
            socket: BufReader::new(socket),
            rank,
            size,
            application: None,
            store: String::new(),
            has_just_arrived: false,
            has_left_barrier: false,
            can_resume: false,
            is_finalized: false,
            prefix: String::new(),
        };
        client.greet()?;
        let reply = client.ask("get_appnum", "appnum")?;
        client.application = reply.field("appnum").and_then(|text| text.parse().ok());
        let reply = client.ask("get_my_kvsname", "my_kvsname")?;
        client.store = required(&reply, "kvsname")?;
        Ok(client)
    }

    fn greet(&mut self) -> Result<()> {
        let reply = self.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        self.can_resume = reply.field("resumable").is_some();
        Ok(())
    }

    fn look_up(&mut self, key: &str) -> Result<String> {
        let command = format!("get kvsname={} key={key}", self.store);
        required(&self.ask(&command, "get_result")?, "value")
    }

    fn tell(&mut self, command: &str) -> Result<()> {
        // Slurm takes whatever one read brings for one request, and would lose a second.
        if std::mem::take(&mut self.has_just_arrived) {
            while self.has_unread_request() && !self.has_spoken(Duration::from_millis(1)) {}
            // The read that took the arrival gets time to end, even if the launcher loses its core.
            self.has_spoken(Duration::from_millis(20));
        }
        let line = format!("cmd={command}\n");
        self.socket
            .get_mut()
            .write_all(line.as_bytes())
            .map_err(broken)
    }

    /// Reads a reply, which must be of the kind `expected`.
    fn hear(&mut self, expected: &str) -> Result<Reply> {
        let mut line = String::new();
        let mut limited = self.socket.by_ref().take(MAX_LINE);
        if limited.read_line(&mut line).map_err(broken)? == 0 {
            return Err(Failure::Launcher("it closed the PMI connection".into()));
        }
        let reply = Reply(line);
        if reply.field("cmd") == Some(BARRIER_OUT)
            && expected != BARRIER_OUT
            && !std::mem::replace(&mut self.has_left_barrier, true)
        {
            return self.hear(expected);
        }
        if reply.field("cmd") != Some(expected) || !reply.0.ends_with('\n') {
            let line = reply.0.trim();
            return Err(Failure::Launcher(format!(
                "expected cmd={expected}, but it said {line:?}"
            )));
        }
        Ok(reply)
    }

    fn ask(&mut self, command: &str, expected: &str) -> Result<Reply> {
        self.tell(command)?;
        let reply = self.hear(expected)?;
        if !reply.succeeded() {
            return Err(Failure::Launcher(format!(
                "it refused a request: {}",
                reply.0.trim()
            )));
        }
        Ok(reply)
    }

    fn has_unread_request(&self) -> bool {
        let (descriptor, mut bytes) = (self.socket.get_ref().as_raw_fd(), 0 as libc::c_int);
        // SAFETY: the call writes only the one count.
        unsafe { libc::ioctl(descriptor, libc::TIOCOUTQ, &mut bytes) == 0 && bytes > 0 }
    }

    fn has_spoken(&self, patience: Duration) -> bool {
        let descriptor = self.socket.get_ref().as_raw_fd();
        !self.socket.buffer().is_empty() || wait_readable([descriptor], patience) != 0
    }
}

impl Bootstrap for Client {
    fn rank(&self) -> WorldRank {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn application(&self) -> Option<u32> {
        self.application
    }

    fn hosts(&mut self) -> Result<Vec<u32>> {
        let mapping = self.look_up("PMI_process_mapping").unwrap_or_default();
        if let Some(hosts) = process_mapping(&mapping, self.size) {
            return Ok(hosts);
        }
        let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        super::hosts::by_name(self, name.trim())
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let Self { store, prefix, .. } = self;
        let command = format!("put kvsname={store} key={prefix}{key} value={value}");
        self.ask(&command, "put_result").map(drop)
    }

    fn get(&mut self, key: &str) -> Result<String> {
        self.look_up(&format!("{}{key}", self.prefix))
    }

    fn enter_barrier(&mut self) -> Result<()> {
        self.tell("barrier_in")?;
        self.has_just_arrived = true;
        Ok(())
    }

    fn leave_barrier(&mut self, patience: Duration) -> Result<bool> {
        if std::mem::take(&mut self.has_left_barrier) {
            return Ok(true);
        } else if !self.has_spoken(patience) {
            return Ok(false);
        }
        self.has_just_arrived = false;
        self.hear(BARRIER_OUT).map(|_| true)
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.socket.get_ref().as_raw_fd())
    }

    fn check(&mut self) -> Result<()> {
        if self.has_spoken(Duration::ZERO) && self.socket.fill_buf().map_err(broken)?.is_empty() {
            return Err(Failure::Launcher("it closed the PMI connection".into()));
        }
        Ok(())
    }

    fn pause(&mut self) -> Result<()> {
        match self.can_resume {
            true => self.finalize(),
            false => Ok(()),
        }
    }

    fn resume(&mut self) -> Result<()> {
        if self.is_finalized && !self.can_resume {
            let reason = "this launcher takes no rank back after MPI_Finalize; open a session before that call";
            return Err(Failure::Startup(reason.into()));
        }
        self.prefix.push_str("re-");
        match std::mem::take(&mut self.is_finalized) {
            true => self.greet(),
            false => Ok(()),
        }
    }

    fn finalize(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.is_finalized, true) {
            true => Ok(()),
            false => self.ask("finalize", "finalize_ack").map(drop),
        }
    }

    fn abort(&mut self, code: i32) {
        // If the launcher has gone, there is nobody to tell.
        let _ = self.tell(&format!("abort exitcode={code}"));
    }
}

fn broken(cause: io::Error) -> Failure {
    Failure::Launcher(format!("the PMI connection broke: {cause}"))
}

fn required(reply: &Reply, name: &str) -> Result<String> {
    let missing = || Failure::Launcher(format!("its reply {:?} has no {name}", reply.0.trim()));
    reply.field(name).map(String::from).ok_or_else(missing)
}

fn variable<T: std::str::FromStr>(name: &str) -> Result<T> {
    let text = std::env::var(name).unwrap_or_default();
    let bad = |_| Failure::Startup(format!("{name} should be a number, but is {text:?}"));
    text.parse().map_err(bad)
}

fn is_socket(descriptor: RawFd) -> bool {
    // SAFETY: `stat` is plain data, and `fstat` writes only to it, whatever the descriptor.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        libc::fstat(descriptor, &mut status) == 0 && status.st_mode & libc::S_IFMT == libc::S_IFSOCK
    }
}

/// Under a launcher that does not speak PMI-1, every process would take itself for the whole job.
fn refuse_other_launchers(variable: impl Fn(&str) -> Option<String>) -> Result<()> {
    let ranks = |name| variable(name).and_then(|text| text.parse::<u32>().ok());
    let (of_open_mpi, of_slurm) = (ranks("OMPI_COMM_WORLD_SIZE"), ranks("SLURM_STEP_NUM_TASKS"));
    // PMIx does not put the job's size in the environment.
    let is_alone = of_open_mpi.or(of_slurm) == Some(1) && ranks("PMIX_RANK") == Some(0);
    let advice = if of_open_mpi > Some(1) {
        "Open MPI's launcher does not speak PMI-1; use farside mpirun, mpiexec.hydra or srun --mpi=pmi2"
    } else if variable("PMIX_RANK").is_some() && !is_alone {
        "the launcher speaks only PMIx; use srun --mpi=pmi2, farside mpirun or mpiexec.hydra"
    } else if of_slurm > Some(1) {
        "srun gave no PMI_FD; use srun --mpi=pmi2"
    } else if variable("PMI_PORT").is_some() {
        "the launcher gave PMI_PORT, but only PMI_FD is supported; leave out -pmi-port"
    } else if ranks("PMI_SIZE") > Some(1) {
        "the launcher gave PMI_SIZE but no PMI_FD; use srun --mpi=pmi2, farside mpirun or mpiexec.hydra"
    } else {
        return Ok(());
    };
    Err(Failure::Startup(advice.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A client whose server has already said `script` and nothing more.
    fn scripted(script: &str) -> (Result<Client>, UnixStream) {
        let (ours, mut server) = UnixStream::pair().unwrap();
        server.write_all(script.as_bytes()).unwrap();
        server.shutdown(std::net::Shutdown::Write).unwrap();
        (Client::new(ours, WorldRank(1), 2), server)
    }

    const SLURM_GREETING: &str = "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n\
        cmd=appnum rc=0 appnum=-1\ncmd=my_kvsname rc=0 kvsname=7.0\n";

    #[test]
    fn hosts_are_compared_by_name_when_the_launcher_has_no_mapping() {
        let (client, _server) = scripted(&format!(
            "{SLURM_GREETING}cmd=get_result rc=1\ncmd=put_result rc=0\ncmd=barrier_out rc=0\n\
             cmd=barrier_out rc=0\ncmd=get_result rc=0 value=(vector,(0,2,1))\n"
        ));
        let mut client = client.unwrap();
        assert_eq!(client.application(), None);
        assert_eq!(client.hosts(), Ok(vec![0, 1]));
    }

    #[test]
    fn a_barrier_may_end_while_a_rank_in_it_looks_up_a_peer() {
        let (client, _server) = scripted(&format!(
            "{SLURM_GREETING}cmd=barrier_out\ncmd=get_result rc=0 value=7\n"
        ));
        let mut client = client.unwrap();
        client.enter_barrier().unwrap();
        assert_eq!(client.get("key").unwrap(), "7");
        assert_eq!(client.leave_barrier(Duration::ZERO), Ok(true));
    }

    #[test]
    fn a_request_from_inside_a_barrier_waits_until_the_arrival_has_been_read() {
        let (ours, mut server) = UnixStream::pair().unwrap();
        server.write_all(SLURM_GREETING.as_bytes()).unwrap();
        server
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let mut client = Client::new(ours, WorldRank(1), 2).unwrap();
        // Takes what was there when it looked. A longer read could go on into what its start let through.
        let read = |mut server: &UnixStream| {
            let (descriptor, mut bytes) = (server.as_raw_fd(), [0u8; 1024]);
            // SAFETY: the call writes at most the array's length.
            let len = unsafe {
                libc::recv(
                    descriptor,
                    bytes.as_mut_ptr().cast(),
                    bytes.len(),
                    libc::MSG_PEEK,
                )
            };
            let len = usize::try_from(len).unwrap();
            server.read_exact(&mut bytes[..len]).unwrap();
            String::from_utf8_lossy(&bytes[..len]).into_owned()
        };
        read(&server);
        client.enter_barrier().unwrap();
        let asking = std::thread::spawn(move || client.get("key"));
        std::thread::sleep(Duration::from_millis(50));
        assert_eq!(read(&server), "cmd=barrier_in\n");
        assert_eq!(read(&server), "cmd=get kvsname=7.0 key=key\n");
        server.write_all(b"cmd=get_result rc=0 value=7\n").unwrap();
        assert_eq!(asking.join().unwrap().unwrap(), "7");
    }

    #[test]
    fn a_rank_of_a_launcher_without_pmi_does_not_run_alone() {
        let outcome = |variables: &str| {
            refuse_other_launchers(|name| {
                let mut pairs = variables.split(' ').filter_map(|it| it.split_once('='));
                pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
            })
        };
        for alone in [
            "",
            "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0",
            "OMPI_COMM_WORLD_SIZE=1",
        ] {
            assert_eq!(outcome(alone), Ok(()), "{alone}");
        }
        for several in [
            "PMIX_RANK=0",
            "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=3",
            "SLURM_STEP_NUM_TASKS=4",
            "OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0",
            "PMI_SIZE=2",
        ] {
            let error = outcome(several).unwrap_err().to_string();
            assert!(error.contains("--mpi=pmi2"), "{error}");
        }
    }

    #[test]
    fn a_launcher_that_has_gone_is_an_error() {
        let (client, _server) = scripted(SLURM_GREETING);
        let error = client.unwrap().check().unwrap_err();
        assert_eq!(
            error.to_string(),
            "the launcher failed: it closed the PMI connection"
        );
    }

    #[test]
    fn a_reply_of_the_wrong_kind_is_quoted() {
        let error = scripted("hello\n").0.unwrap_err().to_string();
        assert!(
            error.ends_with(r#"expected cmd=response_to_init, but it said "hello""#),
            "{error}"
        );
    }
}
