//! The life of a queue pair on its device: creation, changes of state and destruction.

use std::mem;
use std::sync::{Arc, Mutex, Weak};

use provider::abi::QpType;
use provider::{QpHandle, QpInit};
use soft_rdma::DataPath;

use super::QpOptions;
use crate::cq::{CqCore, Source};
use crate::error::Call;
use crate::ledger::{Fault, Gate, WorkQueue};
use crate::srq::SrqCore;
use crate::sync::{lock, unique_id};
use crate::{
    ErrorKind, GRH_LEN, Gid, ProtectionDomain, QpAttr, QpAttrMask, QpCap, QpNumber, QpState, Result,
};

/// What a queue pair shares with its connection, its scopes and its completion queues.
pub(crate) struct QpCore {
    pub pd: ProtectionDomain,
    pub id: u64,
    /// Alive while `groups` is `Some`, and equally while a gate is not `Destroyed`.
    pub(super) handle: QpHandle,
    pub(super) data_path: Option<DataPath>,
    pub number: QpNumber,
    pub(super) capacity: QpCap,
    pub(super) send: Arc<WorkQueue>,
    /// Unused beside a shared receive queue.
    pub(super) recv: Arc<WorkQueue>,
    send_cq: Arc<CqCore>,
    recv_cq: Arc<CqCore>,
    pub srq: Option<Arc<SrqCore>>,
    /// The multicast groups that it has joined. Locked before either ledger.
    groups: Mutex<Option<Vec<(Gid, u16)>>>,
}

impl QpCore {
    /// The result must be given to [`Self::close`].
    pub(super) fn new(
        call: Call,
        pd: &ProtectionDomain,
        qp_type: QpType,
        options: &QpOptions,
    ) -> Result<Arc<Self>> {
        let QpOptions {
            send_cq,
            recv_cq,
            srq,
            ..
        } = options.clone();
        for cq in [&send_cq, &recv_cq] {
            pd.device()
                .check_owns(call, cq.device(), "completion queue")?;
        }
        let header = if qp_type == QpType::UD {
            GRH_LEN as u32
        } else {
            0
        };
        if let Some(srq) = &srq {
            srq.admit(call, pd, &recv_cq, header)?;
        }
        let id = unique_id();
        let (handle, number, capacity) = create(call, pd, qp_type, options, id)?;
        let core = Arc::new_cyclic(|this: &Weak<Self>| {
            let queue = |depth, width| WorkQueue::new(pd, this.clone(), depth, width);
            let recv = queue(capacity.max_recv_wr, capacity.max_recv_sge);
            if srq.is_some() {
                recv.ledger.lock().defer_to_shared();
            }
            Self {
                pd: pd.clone(),
                id,
                handle,
                data_path: pd.device().data_path(),
                number: QpNumber(number),
                capacity,
                send: queue(capacity.max_send_wr, capacity.max_send_sge),
                recv,
                send_cq,
                recv_cq,
                srq,
                groups: Mutex::new(Some(Vec::new())),
            }
        });
        core.set_ready(false);
        core.recv.ledger.lock().header = header;
        for (queue, cq) in core.queues() {
            cq.attach(queue);
        }
        lock(&pd.0.queue_pairs).insert(id, Arc::downgrade(&core));
        Ok(core)
    }

    pub(super) fn queues(&self) -> [(&Arc<WorkQueue>, &CqCore); 2] {
        [(&self.send, &self.send_cq), (&self.recv, &self.recv_cq)]
    }

    /// Has waiting on its completion queues act on the events of `source`.
    pub fn subscribe(&self, source: &Arc<dyn Source>) -> std::io::Result<()> {
        (self.queues().iter()).try_for_each(|(_, cq)| cq.subscribe(source))
    }

    /// Fails if it is connected, has been, or has failed. Its old requests and sequence numbers would
    /// otherwise reach the new peer.
    pub fn check_unused(&self, call: Call) -> Result<()> {
        // After a connection that closed in good order, iWARP is back in its first state.
        let was_ready = self.send.ledger.lock().gate != Gate::Early;
        match self.query()?.qp_state {
            QpState::RESET | QpState::INIT if !was_ready => Ok(()),
            state => {
                let reason = format!(
                    "the queue pair has been connected or has failed (it is in {state}); make a \
                     new one for each connection"
                );
                Err(call.error(ErrorKind::WrongState, reason))
            }
        }
    }

    /// Opens or shuts the send queue, unless it is closed for good.
    pub fn set_ready(&self, ready: bool) {
        let mut ledger = self.send.ledger.lock();
        if matches!(ledger.gate, Gate::Open | Gate::Early) {
            ledger.gate = if ready { Gate::Open } else { Gate::Early };
        }
    }

    pub fn modify(&self, attributes: &QpAttr, mask: QpAttrMask) -> Result<()> {
        let call = self.pd.call("modify a queue pair");
        let groups = lock(&self.groups);
        groups.as_ref().ok_or_else(|| Fault::Closed.error(call))?;
        // SAFETY: `groups` keeps the handle alive.
        let modify = || unsafe { self.pd.context().modify_qp(self.handle, attributes, mask) };
        match mask
            .contains(QpAttrMask::STATE)
            .then_some(attributes.qp_state)
        {
            Some(QpState::RESET) => {
                let (mut send, recv) = (self.send.ledger.lock(), self.recv.ledger.lock());
                if send.owed().or(recv.owed()).is_some() {
                    let reason = "RESET would lose its requests; move it to ERR and poll them";
                    return Err(call.error(ErrorKind::Busy, reason));
                }
                call.check(modify()).map(|()| send.reset())
            }
            Some(QpState::RTS | QpState::ERR) => {
                call.check(modify()).map(|()| self.set_ready(true))
            }
            _ => call.check(modify()),
        }
    }

    pub fn set_error(&self) -> Result<()> {
        match self.modify(&in_state(QpState::ERR), QpAttrMask::STATE) {
            Err(error) if error.kind() == ErrorKind::WrongState => Ok(()),
            outcome => outcome,
        }
    }

    pub fn query(&self) -> Result<QpAttr> {
        let groups = lock(&self.groups);
        if groups.is_none() {
            return Ok(in_state(QpState::ERR));
        }
        // SAFETY: `groups` keeps the handle alive.
        let attributes = unsafe { self.pd.context().query_qp(self.handle) };
        self.pd.call("query a queue pair").check(attributes)
    }

    /// Whether its device knows its peer to be on this host.
    pub(super) fn is_within_host(&self) -> bool {
        let (groups, path) = (lock(&self.groups), self.data_path.as_ref());
        groups.is_some() && path.is_some_and(|path| path.is_within_host(self.handle) == Ok(true))
    }

    pub(super) fn set_member(&self, call: Call, group: (Gid, u16), member: bool) -> Result<()> {
        let (context, mut groups) = (self.pd.context(), lock(&self.groups));
        let groups = groups.as_mut().ok_or_else(|| Fault::Closed.error(call))?;
        // SAFETY: `groups` keeps the handle alive.
        call.check(unsafe {
            match member {
                true => context.attach_mcast(self.handle, &group.0, group.1),
                false => context.detach_mcast(self.handle, &group.0, group.1),
            }
        })?;
        groups.retain(|&other| other != group);
        groups.extend(member.then_some(group));
        Ok(())
    }

    pub fn holds_expired_loan(&self) -> bool {
        let holds = |(queue, _): &(&Arc<WorkQueue>, _)| queue.ledger.lock().holds_expired_loan();
        self.queues().iter().any(holds)
    }

    /// Destroys the queue pair on the device. Its completion queues then report its outstanding
    /// requests as flushed.
    pub fn stop(&self) -> Result<()> {
        let (context, mut groups) = (self.pd.context(), lock(&self.groups));
        let Some(joined) = &mut *groups else {
            return Ok(());
        };
        let mut ledgers = [self.send.ledger.lock(), self.recv.ledger.lock()];
        for (queue, cq) in self.queues() {
            cq.expect_stop(queue);
        }
        ledgers
            .iter_mut()
            .for_each(|ledger| ledger.gate = Gate::Closed);
        // SAFETY: the handle is alive, and all three locks keep others from it until it is marked
        // dead. If a step fails that matters, so does the last.
        let destroyed = unsafe {
            for (gid, lid) in joined.drain(..) {
                let _ = context.detach_mcast(self.handle, &gid, lid);
            }
            if ledgers.iter().any(|ledger| ledger.owed().is_some()) {
                // The flush wakes whoever sleeps on a completion queue.
                let _ = context.modify_qp(self.handle, &in_state(QpState::ERR), QpAttrMask::STATE);
            }
            context.destroy_qp(self.handle)
        };
        self.pd.call("destroy a queue pair").check(destroyed)?;
        *groups = None;
        ledgers
            .iter_mut()
            .for_each(|ledger| ledger.gate = Gate::Destroyed);
        Ok(())
    }

    /// Stops it and takes it off every list. If the device refuses, leaks it with all it holds.
    pub(super) fn close(self: &Arc<Self>) -> Result<()> {
        let leak = mem::ManuallyDrop::new(self.clone());
        self.stop()?;
        drop(mem::ManuallyDrop::into_inner(leak));
        lock(&self.pd.0.queue_pairs).remove(&self.id);
        for (queue, cq) in self.queues() {
            cq.detach(queue);
        }
        Ok(())
    }
}

pub(super) fn in_state(qp_state: QpState) -> QpAttr {
    QpAttr {
        qp_state,
        ..QpAttr::default()
    }
}

fn create(
    call: Call,
    pd: &ProtectionDomain,
    qp_type: QpType,
    options: &QpOptions,
    token: u64,
) -> Result<(QpHandle, u32, QpCap)> {
    let limits = pd.device().attributes();
    for (what, asked, limit) in [
        (
            "requests",
            options.send_depth.max(options.recv_depth),
            limits.max_qp_wr,
        ),
        (
            "segments",
            options.send_segments.max(options.recv_segments),
            limits.max_sge,
        ),
    ] {
        call.at_most(what, asked, limit)?;
    }
    let own = u32::from(options.srq.is_none());
    let attempt = |max_inline_data| {
        let mut init = QpInit {
            qp_type,
            send_cq: options.send_cq.handle,
            recv_cq: options.recv_cq.handle,
            srq: options.srq.as_ref().map(|srq| srq.handle),
            cap: QpCap {
                max_send_wr: options.send_depth,
                max_recv_wr: options.recv_depth * own,
                max_send_sge: options.send_segments,
                max_recv_sge: options.recv_segments * own,
                max_inline_data,
            },
            signal_all: false,
            token,
        };
        // SAFETY: the domain and `options` keep the handles alive, and all are of one device.
        let (handle, number) = unsafe { pd.context().create_qp(pd.0.handle, &mut init) }?;
        Ok((handle, number, init.cap))
    };
    // No attribute tells how much a device takes inline.
    call.check(match options.max_inline {
        Some(bytes) => attempt(bytes),
        None => attempt(64).or_else(|_| attempt(32)).or_else(|_| attempt(0)),
    })
}
