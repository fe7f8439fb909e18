//! Under the model of an iWARP card, ends a queue pair and its connection together, as the one TCP
//! stream beneath them would.

use provider::Result;
use provider::abi::{QpAttr, QpAttrMask, QpState};

use crate::cm::{Connection, Manager};
use crate::link::Links;
use crate::transport::Transport;
use crate::wire::Qpn;

/// Runs after the connection manager has heard from a peer, and after a queue pair has failed.
#[cold]
pub fn follow_iwarp_connections(cm: &mut Manager, transport: &Transport, links: &Links) {
    for connection in cm.connections() {
        if let Err(error) = follow(&connection, cm, transport, links) {
            log::warn!("an iWARP connection and its queue pair disagree: {error}");
        }
    }
}

fn follow(
    connection: &Connection,
    cm: &mut Manager,
    transport: &Transport,
    links: &Links,
) -> Result<()> {
    let qp = transport.lock(Qpn::new(connection.qp));
    let qp = qp.filter(|qp| qp.context.attr.dest_qp_num == connection.peer_qp);
    let Some(mut qp) = qp.filter(|qp| matches!(qp.context.state(), QpState::RTS | QpState::SQD))
    else {
        if connection.has_ended {
            cm.forget_qp(connection.id);
            return Ok(());
        }
        return cm.disconnect(connection.id, &mut links.fabric());
    };
    let may_send = connection.is_established && transport.shared.rules.either_side_sends_first;
    let qp_state = match qp.context.state() {
        _ if connection.has_ended => QpState::ERR,
        QpState::SQD if may_send => QpState::RTS,
        _ => return Ok(()),
    };
    let outcome = qp.modify(
        &QpAttr {
            qp_state,
            ..QpAttr::default()
        },
        QpAttrMask::STATE,
        None,
    );
    transport.settle(&mut qp, None);
    outcome
}
