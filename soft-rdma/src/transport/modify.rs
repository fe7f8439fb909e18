//! A queue pair's state transitions, and the attributes that each needs and allows.

use provider::abi::{QpAttr, QpAttrMask as Mask, QpState, QpType};
use provider::{Error, Result};

use super::checks::check_limit;
use super::context::{Context, mtu_shift};
use crate::limits::MAX_READS;
use crate::wire::Qpn;

/// The attributes that a transition requires, and the others that it allows.
fn transition(service: QpType, from: QpState, to: QpState) -> Option<(Mask, Mask)> {
    let none = Mask::empty();
    let only = |applies: bool, mask: Mask| if applies { mask } else { none };
    let connected = |mask| only(service != QpType::UD, mask);
    let reliable = |mask| only(service == QpType::RC, mask);
    let admission = if service == QpType::UD {
        Mask::QKEY
    } else {
        Mask::ACCESS_FLAGS
    };
    let placement = Mask::PKEY_INDEX | Mask::PORT | admission;
    let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
    let responding = Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let migration = Mask::ALT_PATH | Mask::PATH_MIG_STATE;
    let while_sending =
        Mask::CUR_STATE | admission | connected(migration) | reliable(Mask::MIN_RNR_TIMER);
    Some(match (from, to) {
        (_, QpState::RESET) => (none, none),
        (QpState::RESET, QpState::INIT) => (placement, none),
        (QpState::RESET, _) => return None,
        (_, QpState::ERR) => (none, none),
        (QpState::INIT, QpState::INIT) => (none, placement),
        (QpState::INIT, QpState::RTR) => (
            connected(Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN)
                | reliable(responding),
            Mask::PKEY_INDEX | admission | connected(Mask::ALT_PATH),
        ),
        (QpState::RTR, QpState::RTS) => (Mask::SQ_PSN | reliable(retries), while_sending),
        (QpState::RTS | QpState::SQD, QpState::RTS) => (none, while_sending),
        (QpState::SQE, QpState::RTS) => (none, Mask::CUR_STATE | admission),
        (QpState::RTS, QpState::SQD) => (none, Mask::EN_SQD_ASYNC_NOTIFY),
        (QpState::SQD, QpState::SQD) => (
            none,
            Mask::PKEY_INDEX
                | admission
                | connected(Mask::AV | migration)
                | reliable(Mask::PORT | retries | responding),
        ),
        _ => return None,
    })
}

fn names(mask: Mask) -> String {
    let mut text = String::new();
    bitflags::parser::to_writer(&mask, &mut text).expect("a String takes any text");
    text
}

fn check_values(attr: &QpAttr, mask: Mask) -> Result<()> {
    let ranges = [
        (
            Mask::PKEY_INDEX,
            "pkey_index",
            u32::from(attr.pkey_index),
            0,
        ),
        (Mask::TIMEOUT, "timeout", attr.timeout.into(), 31),
        (Mask::RETRY_CNT, "retry_cnt", attr.retry_cnt.into(), 7),
        (Mask::RNR_RETRY, "rnr_retry", attr.rnr_retry.into(), 7),
        (
            Mask::MIN_RNR_TIMER,
            "min_rnr_timer",
            attr.min_rnr_timer.into(),
            31,
        ),
        (
            Mask::MAX_QP_RD_ATOMIC,
            "max_rd_atomic",
            attr.max_rd_atomic.into(),
            MAX_READS.into(),
        ),
        (
            Mask::MAX_DEST_RD_ATOMIC,
            "max_dest_rd_atomic",
            attr.max_dest_rd_atomic.into(),
            MAX_READS.into(),
        ),
    ];
    for (field, name, value, most) in ranges {
        if mask.contains(field) {
            check_limit(name, value, most)?;
        }
    }
    if mask.contains(Mask::PORT) && attr.port_num != 1 {
        Err(Error::invalid(format!(
            "soft0 has only port 1, not {}",
            attr.port_num
        )))
    } else if mask.contains(Mask::PATH_MTU) && attr.path_mtu.bytes().is_none() {
        Err(Error::invalid(format!(
            "path_mtu {} is not one of the IBV_MTU values",
            attr.path_mtu.0
        )))
    } else if mask.contains(Mask::ALT_PATH) {
        Err(Error::unsupported("soft0 has no alternate paths"))
    } else {
        Ok(())
    }
}

/// Takes the attributes that `mask` names, all or none, and returns the state to move to.
pub fn apply(qp: &mut Context, attr: &QpAttr, mask: Mask) -> Result<QpState> {
    let from = qp.state();
    let to = if mask.contains(Mask::STATE) {
        attr.qp_state
    } else {
        from
    };
    let refuse = |why: String| {
        Err(Error::invalid(format!(
            "{} cannot move from {from} to {to}{why}",
            qp.number
        )))
    };
    let Some((required, allowed)) = transition(qp.service, from, to) else {
        return refuse(String::new());
    };
    let surplus = mask - required - allowed - Mask::STATE;
    if !mask.contains(required) {
        return refuse(format!(" without {}", names(required - mask)));
    } else if !surplus.is_empty() {
        return refuse(format!(
            " with {}, which that step does not set",
            names(surplus)
        ));
    } else if mask.contains(Mask::CUR_STATE) && attr.cur_qp_state != from {
        return refuse(format!(": cur_qp_state says {}", attr.cur_qp_state));
    }
    check_values(attr, mask)?;

    if (from, to) == (QpState::RTS, QpState::SQD) {
        qp.attr.en_sqd_async_notify = 0;
    }
    macro_rules! copy {
        ($($bit:ident: $field:ident),*) => {$(
            if mask.contains(Mask::$bit) {
                qp.attr.$field = attr.$field;
            }
        )*};
    }
    copy!(
        ACCESS_FLAGS: qp_access_flags, PORT: port_num, QKEY: qkey, AV: ah_attr,
        PATH_MTU: path_mtu, TIMEOUT: timeout, RETRY_CNT: retry_cnt, RNR_RETRY: rnr_retry,
        MAX_QP_RD_ATOMIC: max_rd_atomic, MIN_RNR_TIMER: min_rnr_timer, SQ_PSN: sq_psn,
        MAX_DEST_RD_ATOMIC: max_dest_rd_atomic, DEST_QPN: dest_qp_num,
        EN_SQD_ASYNC_NOTIFY: en_sqd_async_notify
    );
    qp.attr.dest_qp_num = Qpn::new(qp.attr.dest_qp_num).get();
    if mask.contains(Mask::PATH_MTU) {
        qp.mtu_shift = mtu_shift(attr.path_mtu);
    }
    Ok(to)
}
