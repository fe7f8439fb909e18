//! Finds out what a device can do beyond its attributes, by trying where libibverbs cannot say.

use provider::abi::{
    AhAttr, GlobalRoute, LINK_LAYER_ETHERNET, Mtu, MwType, QpAttr, QpAttrMask as Mask, QpCap,
    QpState, QpType, SrqAttr, Transport,
};
use provider::{Context, CqHandle, CqInit, Features, PdHandle, QpHandle, QpInit, Result};

use super::context::Hardware;

/// What the InfiniBand transport, and so RoCE, always gives.
const INFINIBAND: Features = Features::IMMEDIATE
    .union(Features::RNR_RETRY)
    .union(Features::WRITE_COMPLETION_PLACES);

const PORT: u8 = 1;

/// The features that `device` is known to have. iWARP promises none of the transport's.
pub(super) fn of(device: &Hardware) -> Features {
    // Under `farside run`, libibverbs lists the software device, which may be acting as a card.
    let is_software = device.name() == soft_rdma::NAME;
    let is_plain = is_software && crate::Settings::from_env().is_ok_and(|it| it.card.is_none());
    let mut features = Features::empty();
    features.set(Features::NEEDS_PEER_CPU, is_plain);
    let gathers = is_plain || (!is_software && device.quirks.gathers_inline());
    features.set(Features::GATHERS_INLINE, gathers);
    features.set(Features::WINDOWS, makes_windows(device) == Ok(true));
    features.set(Features::SRQ, exists(try_srq(device)));
    if device.transport() == Transport::IWARP {
        return features;
    }
    let tried = try_queue_pairs(device).unwrap_or_else(|error| {
        log::warn!("{}: cannot tell its features: {error}", device.name());
        Features::empty()
    });
    features | INFINIBAND | tried
}

/// Whether the driver has the call, even if that failed for now.
fn exists<T>(outcome: Result<T>) -> bool {
    !outcome.is_err_and(|error| error.errno == libc::EOPNOTSUPP)
}

/// The kernel reports `max_srq`, and an older rdma-core may lack the calls.
fn try_srq(device: &Hardware) -> Result<()> {
    let mut size = SrqAttr {
        max_wr: 1,
        max_sge: 1,
        ..SrqAttr::default()
    };
    let pd = device.alloc_pd()?;
    // SAFETY: each object is made here, and destroyed once, after its last use.
    unsafe {
        let made = device.create_srq(pd, &mut size, 0);
        let tried = made.and_then(|srq| device.destroy_srq(srq));
        device.dealloc_pd(pd).and(tried)
    }
}

fn makes_windows(device: &Hardware) -> Result<bool> {
    let pd = device.alloc_pd()?;
    // SAFETY: each object is made here, and destroyed once, after its last use.
    unsafe {
        let made = [MwType::TYPE_1, MwType::TYPE_2].into_iter().any(|mw_type| {
            let window = device.alloc_mw(pd, mw_type);
            window.and_then(|window| device.dealloc_mw(window)).is_ok()
        });
        device.dealloc_pd(pd).map(|()| made)
    }
}

fn try_queue_pairs(device: &Hardware) -> Result<Features> {
    let init = CqInit {
        entries: 2,
        channel: None,
        token: 0,
    };
    let pd = device.alloc_pd()?;
    // SAFETY: each object is made here, and destroyed once, after its last use.
    unsafe {
        let found = device.create_cq(&init).and_then(|(cq, _)| {
            let trial = Trial { device, pd, cq };
            let mut found = Features::empty();
            found.set(Features::CQ_RESIZE, exists(device.resize_cq(cq, 8)));
            found.set(Features::UC, trial.passes(QpType::UC, |_, _| Ok(true)));
            found.set(Features::UD, trial.passes(QpType::UD, |_, _| Ok(true)));
            let in_order = trial.passes(QpType::RC, |qp, number| {
                // Drivers answer only for a queue pair that is ready to send.
                connect_to_itself(device, qp, number).map(|()| device.writes_in_order(qp))
            });
            found.set(Features::WRITE_IN_ORDER, in_order);
            device.destroy_cq(cq).map(|()| found)
        });
        device.dealloc_pd(pd).and(found)
    }
}

/// What a throw-away queue pair needs. The handles are alive.
struct Trial<'a> {
    device: &'a Hardware,
    pd: PdHandle,
    cq: CqHandle,
}

impl Trial<'_> {
    /// Whether a queue pair of this type can be made, and `test` holds for it and its number.
    fn passes(&self, qp_type: QpType, test: impl FnOnce(QpHandle, u32) -> Result<bool>) -> bool {
        let mut init = QpInit {
            qp_type,
            send_cq: self.cq,
            recv_cq: self.cq,
            srq: None,
            cap: QpCap {
                max_send_wr: 1,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            signal_all: false,
            token: 0,
        };
        // SAFETY: the domain and the queue are alive, and the queue pair is destroyed once.
        let outcome = unsafe {
            let made = self.device.create_qp(self.pd, &mut init);
            made.and_then(|(qp, number)| {
                let passed = test(qp, number);
                self.device.destroy_qp(qp).and(passed)
            })
        };
        outcome.unwrap_or_else(|error| {
            log::debug!("{}: a trial {qp_type} queue: {error}", self.device.name());
            false
        })
    }
}

/// # Safety
///
/// `qp` is a live RC queue pair of `device`.
unsafe fn connect_to_itself(device: &Hardware, qp: QpHandle, number: u32) -> Result<()> {
    let port = device.query_port(PORT)?;
    let attributes = QpAttr {
        port_num: PORT,
        path_mtu: Mtu::MTU_256,
        dest_qp_num: number,
        ah_attr: AhAttr {
            grh: GlobalRoute {
                dgid: device.query_gid(PORT, 0)?.unwrap_or_default().gid,
                hop_limit: 1,
                ..GlobalRoute::default()
            },
            dlid: port.lid,
            is_global: (port.link_layer == LINK_LAYER_ETHERNET).into(),
            port_num: PORT,
            ..AhAttr::default()
        },
        ..QpAttr::default()
    };
    let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN;
    let responder = Mask::RQ_PSN | Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
    let steps = [
        (
            QpState::INIT,
            Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS,
        ),
        (QpState::RTR, path | responder),
        (
            QpState::RTS,
            retries | Mask::SQ_PSN | Mask::MAX_QP_RD_ATOMIC,
        ),
    ];
    steps.into_iter().try_for_each(|(qp_state, mask)| {
        let attributes = QpAttr {
            qp_state,
            ..attributes
        };
        // SAFETY: the caller vouches for the queue pair.
        unsafe { device.modify_qp(qp, &attributes, mask | Mask::STATE) }
    })
}
