//! Which queue pair each connection carries, for a card model that ties the two together.

use super::endpoint::{Endpoint, State};
use super::manager::Manager;

/// An endpoint whose queue pair has been connected.
pub struct Connection {
    pub id: u32,
    pub qp: u32,
    pub peer_qp: u32,
    pub is_established: bool,
    /// The peer has ended it, or has answered this side's ending it.
    pub has_ended: bool,
}

impl Manager {
    pub fn connections(&self) -> Vec<Connection> {
        let describe = |endpoint: &Endpoint| {
            let has_ended = match endpoint.state {
                _ if endpoint.remote == 0 || endpoint.ours.qp_num == 0 => return None,
                State::ReplySent | State::Established | State::DisconnectSent => false,
                State::DisconnectReceived | State::TimeWait | State::Closed => true,
                _ => return None,
            };
            Some(Connection {
                id: endpoint.id,
                qp: endpoint.ours.qp_num,
                peer_qp: endpoint.theirs.qp_num,
                is_established: endpoint.state == State::Established,
                has_ended,
            })
        };
        self.endpoints.values().filter_map(describe).collect()
    }

    /// Frees an endpoint's queue pair to be connected again.
    pub fn forget_qp(&mut self, id: u32) {
        if let Some(endpoint) = self.endpoints.get_mut(&id) {
            endpoint.ours.qp_num = 0;
        }
    }
}
