//! The transport's timers, in virtual time.

use std::time::{Duration, Instant};

use provider::abi::{QpAttr, QpState, QpType, SendFlags, WcStatus, WrOpcode};

use super::Node;
use crate::transport::Route;

struct Connection {
    nodes: [Node; 2],
    now: Instant,
}

impl Connection {
    fn new(faults: &str, attributes: QpAttr) -> Self {
        let now = Instant::now();
        let mut nodes =
            [1, 2].map(|slot| Node::new(slot, QpType::RC, 1024, &faults.parse().unwrap(), now));
        let numbers = nodes.each_ref().map(|node| node.qp);
        nodes[0].connect(numbers[1], attributes);
        nodes[1].connect(numbers[0], attributes);
        Self { nodes, now }
    }

    fn send(&mut self) {
        let key = self.nodes[1].key;
        self.nodes[0].post(1, WrOpcode::SEND, SendFlags::SIGNALED, (0, 8), (0, key));
    }

    /// The sender's next completion and the whole milliseconds until it, if it comes within `limit`.
    fn outcome(&mut self, limit: Duration) -> Option<(WcStatus, u128)> {
        let start = self.now;
        while self.now - start < limit {
            let next = Node::step(&mut self.nodes, self.now);
            if let Some(wc) = self.nodes[0].poll() {
                return Some((wc.status, (self.now - start).as_millis()));
            }
            self.now = next.unwrap_or(start + limit);
        }
        None
    }
}

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn silence_fails_after_each_retry_has_timed_out_and_flushes_the_rest() {
    // 67.1 ms, four times.
    let mut connection = Connection::new(
        "drop=1",
        QpAttr {
            timeout: 14,
            retry_cnt: 3,
            ..Node::attributes(0)
        },
    );
    connection.send();
    connection.send();
    assert_eq!(
        connection.outcome(MINUTE),
        Some((WcStatus::RETRY_EXC_ERR, 268))
    );
    assert_eq!(
        connection.outcome(MINUTE),
        Some((WcStatus::WR_FLUSH_ERR, 0))
    );
    let sender = &mut connection.nodes[0];
    assert_eq!(
        sender.transport.named(sender.qp).unwrap().query().qp_state,
        QpState::ERR
    );
}

#[test]
fn a_peer_that_is_gone_fails_requests_when_a_card_would_and_within_half_a_second() {
    for (timeout, millis) in [(12, 134), (20, 500), (0, 500)] {
        let mut connection = Connection::new(
            "drop=1",
            QpAttr {
                timeout,
                ..Node::attributes(0)
            },
        );
        connection.send();
        connection.nodes[0]
            .transport
            .lose(Route(0), crate::transport::Remains::Nothing);
        assert_eq!(
            connection.outcome(MINUTE),
            Some((WcStatus::RETRY_EXC_ERR, millis))
        );
    }
}

#[test]
fn a_timeout_of_zero_waits_for_ever() {
    let mut connection = Connection::new(
        "drop=1",
        QpAttr {
            timeout: 0,
            ..Node::attributes(0)
        },
    );
    connection.send();
    assert_eq!(connection.outcome(MINUTE), None);
}

#[test]
fn a_missing_receive_fails_after_the_waits_that_the_peer_asks_for() {
    // 10.24 ms, twice.
    let mut connection = Connection::new(
        "",
        QpAttr {
            min_rnr_timer: 20,
            rnr_retry: 2,
            ..Node::attributes(0)
        },
    );
    connection.send();
    assert_eq!(
        connection.outcome(MINUTE),
        Some((WcStatus::RNR_RETRY_EXC_ERR, 20))
    );
}

#[test]
fn seven_rnr_retries_last_until_the_receive_is_posted() {
    let mut connection = Connection::new(
        "",
        QpAttr {
            min_rnr_timer: 0,
            ..Node::attributes(0)
        },
    );
    connection.send();
    assert_eq!(connection.outcome(MINUTE), None);
    connection.nodes[1].post_receive(2, 0, 8);
    assert_eq!(connection.outcome(MINUTE), Some((WcStatus::SUCCESS, 0)));
}

#[test]
fn a_slow_peer_costs_no_retry_while_it_has_not_answered_a_probe() {
    let mut connection = Connection::new(
        "delay=10s",
        QpAttr {
            retry_cnt: 0,
            timeout: 14,
            ..Node::attributes(0)
        },
    );
    connection.nodes[0].wire.cable.lock().has_probes = true;
    connection.nodes[1].post_receive(2, 0, 8);
    connection.send();
    assert_eq!(
        connection.outcome(MINUTE),
        Some((WcStatus::SUCCESS, 20_000))
    );
}
