//! The server's side of PMI-1: a key-value store and a barrier, with no I/O of its own.

use std::collections::HashMap;

use super::Rank;

const MAX_KEY: usize = 64;
const MAX_VALUE: usize = 1024;
/// The longest request that a client may send.
pub const MAX_LINE: usize = 4096;

/// What the launcher must do about a request.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Send this line to the rank that asked.
    Reply(String),
    /// Nothing yet: the rank waits in the barrier.
    Wait,
    /// Send this line to every rank.
    Release(&'static str),
    /// End the job with this code.
    Abort(i32),
    /// End the job: the request is not PMI-1.
    Refuse,
}

/// How far a rank has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Started,
    Initialized,
    InBarrier,
    Finalized,
}

/// The state that the ranks of one job share.
pub struct Server {
    store: HashMap<String, String>,
    /// The number of each rank's program.
    programs: Vec<usize>,
    stages: Vec<Stage>,
    in_barrier: usize,
}

impl Server {
    pub fn new(programs: Vec<usize>) -> Self {
        let size = programs.len();
        // One node, numbered 0, holds every rank.
        let mapping = (
            "PMI_process_mapping".into(),
            format!("(vector,(0,1,{size}))"),
        );
        Self {
            store: HashMap::from([mapping]),
            programs,
            stages: vec![Stage::Started; size],
            in_barrier: 0,
        }
    }

    pub fn stage(&self, rank: Rank) -> Stage {
        self.stages[rank.0]
    }

    pub fn has_waiters(&self) -> bool {
        self.in_barrier > 0
    }

    /// Serves one line, given without its newline.
    pub fn handle(&mut self, rank: Rank, line: &str) -> Action {
        let field = |name| field(line, name);
        let reply = match field("cmd") {
            Some("abort") => {
                let code = field("exitcode").and_then(|code| code.parse().ok());
                return Action::Abort(code.unwrap_or(1));
            }
            // A rank in the last barrier still answers its peers, and so looks them up.
            Some("get") => match field("key").and_then(|key| self.store.get(key)) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            _ if self.stage(rank) == Stage::InBarrier => return Action::Refuse,
            Some("barrier_in") => return self.enter_barrier(rank),
            Some("init") => {
                self.stages[rank.0] = Stage::Initialized;
                let code = if field("pmi_version") == Some("1") {
                    0
                } else {
                    -1
                };
                // `resumable` says that `init` may follow `finalize`, as it does for a late session.
                format!("response_to_init pmi_version=1 pmi_subversion=1 resumable=1 rc={code}")
            }
            Some("finalize") => {
                self.stages[rank.0] = Stage::Finalized;
                "finalize_ack".into()
            }
            Some("get_maxes") => {
                format!("maxes kvsname_max=256 keylen_max={MAX_KEY} vallen_max={MAX_VALUE}")
            }
            Some("get_appnum") => format!("appnum appnum={}", self.programs[rank.0]),
            Some("get_universe_size") => format!("universe_size size={}", self.stages.len()),
            Some("get_my_kvsname") => format!("my_kvsname kvsname=kvs_{}_0", std::process::id()),
            Some("put") => match (field("key"), field("value")) {
                (Some(key), Some(value)) if key.len() <= MAX_KEY && value.len() <= MAX_VALUE => {
                    self.store.insert(key.into(), value.into());
                    "put_result rc=0 msg=success".into()
                }
                _ => "put_result rc=-1 msg=key_or_value_missing_or_too_long".into(),
            },
            _ => return Action::Refuse,
        };
        Action::Reply(format!("cmd={reply}\n"))
    }

    fn enter_barrier(&mut self, rank: Rank) -> Action {
        self.stages[rank.0] = Stage::InBarrier;
        self.in_barrier += 1;
        if self.in_barrier < self.stages.len() {
            return Action::Wait;
        }
        self.in_barrier = 0;
        self.stages.fill(Stage::Initialized);
        Action::Release("cmd=barrier_out\n")
    }
}

/// The value of `name` in a line of `name=value` words.
fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let mut words = line.split(' ');
    words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(server: &mut Server, rank: usize, line: &str) -> String {
        match server.handle(Rank(rank), line) {
            Action::Reply(line) => line,
            other => panic!("{line:?} gave {other:?}"),
        }
    }

    #[test]
    fn one_rank_gets_what_another_put() {
        let mut server = Server::new(vec![0; 2]);
        reply(&mut server, 0, "cmd=put kvsname=k key=address value=a=b");
        let found = reply(&mut server, 1, "cmd=get kvsname=k key=address");
        assert_eq!(found, "cmd=get_result rc=0 msg=success value=a=b\n");
        assert!(reply(&mut server, 1, "cmd=get kvsname=k key=other").contains("rc=-1"));
    }

    #[test]
    fn the_mapping_puts_every_rank_on_one_node() {
        let found = reply(
            &mut Server::new(vec![0; 3]),
            0,
            "cmd=get key=PMI_process_mapping",
        );
        assert!(found.ends_with("value=(vector,(0,1,3))\n"));
    }

    #[test]
    fn the_barrier_opens_for_the_last_rank_and_can_be_used_again() {
        let mut server = Server::new(vec![0; 2]);
        for _ in 0..2 {
            assert_eq!(server.handle(Rank(1), "cmd=barrier_in"), Action::Wait);
            assert_eq!(server.handle(Rank(1), "cmd=barrier_in"), Action::Refuse);
            assert!(reply(&mut server, 1, "cmd=get key=PMI_process_mapping").contains("rc=0"));
            let last = server.handle(Rank(0), "cmd=barrier_in");
            assert_eq!(last, Action::Release("cmd=barrier_out\n"));
        }
    }

    #[test]
    fn an_oversized_value_is_refused_and_not_stored() {
        let mut server = Server::new(vec![0; 1]);
        let put = format!("cmd=put key=k value={}", "x".repeat(MAX_VALUE + 1));
        assert!(reply(&mut server, 0, &put).contains("rc=-1"));
        assert!(reply(&mut server, 0, "cmd=get key=k").contains("rc=-1"));
    }

    #[test]
    fn lines_that_are_not_requests_are_refused() {
        for line in ["", "cmd", "cmd=", "=", "mcmd=spawn", "cmd=dance"] {
            assert_eq!(
                Server::new(vec![0; 1]).handle(Rank(0), line),
                Action::Refuse
            );
        }
    }
}
