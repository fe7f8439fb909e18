//! Under the model of an iWARP card, ends a queue pair and its connection together, as the one TCP
//! stream beneath them would.

use provider::Result;
use provider::abi::{QpAttr, QpAttrMask, QpState};

use super::Engine;
use crate::cm::Connection;
use crate::wire::Qpn;

impl Engine {
    /// Runs after the connection manager has heard from a peer, and after a queue pair has failed.
    #[cold]
    pub(super) fn follow_iwarp_connections(&mut self) {
        for connection in self.cm.connections() {
            if let Err(error) = self.follow(&connection) {
                log::warn!("an iWARP connection and its queue pair disagree: {error}");
            }
        }
    }

    fn follow(&mut self, connection: &Connection) -> Result<()> {
        let qp = Qpn::new(connection.qp);
        let attr = self.transport.query_qp(qp).ok();
        let state = attr.filter(|attr| attr.dest_qp_num == connection.peer_qp);
        let may_send =
            connection.is_established && self.transport.shared.rules.either_side_sends_first;
        let qp_state = match state.map(|attr| attr.qp_state) {
            Some(QpState::RTS | QpState::SQD) if connection.has_ended => QpState::ERR,
            Some(QpState::SQD) if may_send => QpState::RTS,
            Some(QpState::RTS | QpState::SQD) => return Ok(()),
            _ if connection.has_ended => {
                self.cm.forget_qp(connection.id);
                return Ok(());
            }
            _ => return self.cm.disconnect(connection.id, &mut self.fabric),
        };
        let attr = QpAttr {
            qp_state,
            ..QpAttr::default()
        };
        self.transport.modify_qp(qp, &attr, QpAttrMask::STATE, None)
    }
}
