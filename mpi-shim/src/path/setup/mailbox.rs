//! A UD queue pair for the few short messages of set-up, any of which may be lost.

use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use verbs::{
    AddressHandle, Buffer, CompletionQueue, GRH_LEN, ProtectionDomain, QpAddress, QpOptions,
    QueuePair, Ud,
};

use crate::base::Result;
use crate::pmi::garbled;

/// A datagram's header and the longest message.
const SLOT: usize = 256;
/// Sends in flight. The card frees one as soon as it has left.
const SENDS: usize = 32;
/// Calls that may wait at once, at most. Callers beyond these send again.
const RECEIVES: usize = 224;

/// A queue pair's address as it travels.
pub type Address = [u8; QpAddress::BYTES];

pub struct Mailbox {
    pub address: Address,
    qp: QueuePair<Ud>,
    sent: CompletionQueue,
    received: CompletionQueue,
    free: Vec<Buffer>,
    handles: FxHashMap<Address, AddressHandle>,
    /// Whether an event has been taken, and not yet all the completions that came before it.
    may_have_mail: bool,
}

impl Mailbox {
    pub fn new(pd: &ProtectionDomain, ranks: usize) -> Result<Self> {
        let (device, most) = (pd.device(), pd.device().attributes().max_qp_wr as usize);
        let [sends, receives] = [SENDS, RECEIVES.min(16 * ranks)].map(|count| count.min(most));
        let (sent, received) = (
            device.create_cq(sends as u32)?,
            device.create_cq(receives as u32)?,
        );
        let options = QpOptions::new(&sent).recv_cq(&received);
        let qp =
            pd.create_qp::<Ud>(&options.send_depth(sends as u32).recv_depth(receives as u32))?;
        let mut slots = pd.allocate((sends + receives) * SLOT)?.into_chunks(SLOT);
        for slot in slots.by_ref().take(receives) {
            qp.recv(0, slot).map_err(verbs::Error::from)?;
        }
        received.arm()?;
        Ok(Self {
            address: qp.address()?.to_bytes(),
            qp,
            sent,
            received,
            free: slots.collect(),
            handles: FxHashMap::default(),
            may_have_mail: false,
        })
    }

    pub fn descriptor(&self) -> RawFd {
        self.received.as_fd().as_raw_fd()
    }

    /// Sends `message`, or loses it if the queue is full.
    pub fn send<M: Pod>(&mut self, to: &Address, message: &M) -> Result<()> {
        const { assert!(GRH_LEN + size_of::<M>() <= SLOT) };
        while self.free.is_empty()
            && let Some(completion) = self.sent.poll()?
        {
            let completion = completion.into_result().map_err(verbs::Error::from)?;
            self.free.extend(completion.into_buffer());
        }
        let handle = match self.handles.entry(*to) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.qp.pd().create_address_handle(&parse(to)?)?),
        };
        if let Some(slot) = self.free.pop() {
            let mut slot = slot.selecting(..size_of::<M>());
            slot.copy_from_slice(bytemuck::bytes_of(message));
            self.qp
                .send_to(0, slot, handle)
                .map_err(verbs::Error::from)?;
        }
        Ok(())
    }

    /// The next message. After `None`, another makes the descriptor readable.
    pub fn receive<M: Pod>(&mut self) -> Result<Option<M>> {
        if !self.may_have_mail && self.received.clear_events()? > 0 {
            self.received.arm()?;
            self.may_have_mail = true;
        }
        while self.may_have_mail
            && let Some(completion) = self.received.poll()?
        {
            let completion = completion.into_result().map_err(verbs::Error::from)?;
            let slot = completion.into_buffer().expect("a receive has its buffer");
            let message = bytemuck::try_pod_read_unaligned(&slot).ok();
            self.qp
                .recv(0, slot.selecting(..))
                .map_err(verbs::Error::from)?;
            if message.is_some() {
                return Ok(message);
            }
        }
        self.may_have_mail = false;
        Ok(None)
    }
}

pub fn parse(address: &Address) -> Result<QpAddress> {
    QpAddress::from_bytes(address).ok_or_else(garbled)
}
