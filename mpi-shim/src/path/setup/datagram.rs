//! Set-up by datagrams, which needs no IP address: REQUEST, ACCEPT and READY, as InfiniBand's own
//! connection manager has them. The first two are sent again until the next one answers them.

use std::collections::BTreeSet;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use verbs::cm::MAX_CONNECT_DATA;
use verbs::{PathOptions, ProtectionDomain, QueuePair};

use super::mailbox::{Address, Mailbox, parse};
use super::notice::{Notice, QueuePairs, Setup};
use crate::base::{Result, os};
use crate::path::directory::Contact;
use crate::path::link::LinkId;

/// The wait before a message is sent again. It doubles so many times, to about a second.
const FIRST_WAIT: Duration = Duration::from_millis(16);
const DOUBLINGS: u32 = 6;
/// A REQUEST that has been sent this often, which takes about 20 s, counts as unanswered.
const REQUESTS: u32 = 20;
/// The queue pairs' `timeout`, 1 s: about what Linux's connection manager gives them.
const ACK_TIMEOUT: u8 = 18;

const REQUEST: u32 = 1;
const ACCEPT: u32 = 2;
const READY: u32 = 3;
/// The answer to a REQUEST that is not wanted.
const REFUSE: u32 = 4;
/// The answer to an ACCEPT of a call that has been given up.
const WITHDRAW: u32 = 5;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Message {
    job: u32,
    kind: u32,
    /// The caller's count of its calls, from 1.
    call: u64,
    /// The sender's mailbox, and the queue pair that it is connecting.
    sender: Address,
    qp: Address,
    data: [[u8; 8]; MAX_CONNECT_DATA / 8],
}

/// A link's latest call, made or accepted.
struct Attempt {
    peer: Address,
    /// Its REQUEST or ACCEPT.
    message: Message,
    times_sent: u32,
    /// When that is sent again; `None` once it has been answered.
    due: Option<Instant>,
}

/// The latest call from one peer.
enum Answer {
    Accepted(LinkId),
    Refused(Message),
}

pub struct ByDatagram {
    mailbox: Mailbox,
    job: u32,
    calls_made: u64,
    attempts: FxHashMap<LinkId, Attempt>,
    /// The links of this rank's own calls.
    outgoing: FxHashMap<u64, LinkId>,
    incoming: FxHashMap<Address, (u64, Answer)>,
    last_call: Option<Message>,
    timers: BTreeSet<(Instant, u32)>,
}

impl ByDatagram {
    pub fn listen(pd: &ProtectionDomain, job: u32, ranks: usize) -> Result<Self> {
        Ok(Self {
            mailbox: Mailbox::new(pd, ranks)?,
            job,
            calls_made: 0,
            attempts: FxHashMap::default(),
            outgoing: FxHashMap::default(),
            incoming: FxHashMap::default(),
            last_call: None,
            timers: BTreeSet::new(),
        })
    }

    fn message(&self, kind: u32, call: u64, data: &[u8]) -> Message {
        let (job, sender) = (self.job, self.mailbox.address);
        let mut message = Message {
            job,
            kind,
            call,
            sender,
            ..Zeroable::zeroed()
        };
        message.data.as_flattened_mut()[..data.len()].copy_from_slice(data);
        message
    }

    /// Sends `message` until it is answered.
    fn begin(
        &mut self,
        link: LinkId,
        qp: &QueuePair,
        peer: Address,
        mut message: Message,
    ) -> Result<()> {
        message.qp = qp.address()?.to_bytes();
        self.attempts.insert(
            link,
            Attempt {
                peer,
                message,
                times_sent: 0,
                due: None,
            },
        );
        self.transmit(link, Instant::now())
    }

    fn transmit(&mut self, link: LinkId, now: Instant) -> Result<()> {
        let attempt = self.attempts.get_mut(&link).expect("it is under way");
        let wait = FIRST_WAIT * (1 << attempt.times_sent.min(DOUBLINGS));
        // Callers that have overrun a mailbox together must not return together.
        let due = now + wait + wait * (os::random() % 256) as u32 / 512;
        (attempt.due, attempt.times_sent) = (Some(due), attempt.times_sent.saturating_add(1));
        self.timers.insert((due, link.0));
        self.mailbox.send(&attempt.peer, &attempt.message)
    }

    /// Stops sending the message of `link`, and says whether it was still unanswered.
    fn settle(&mut self, link: LinkId) -> bool {
        let due = self.attempts.get_mut(&link).and_then(|it| it.due.take());
        due.is_some_and(|due| self.timers.remove(&(due, link.0)))
    }

    /// The link on which the call of `message` was accepted, unless that attempt is over.
    fn accepted(&self, message: &Message) -> Option<LinkId> {
        let &(_, Answer::Accepted(link)) = self.incoming.get(&message.sender)? else {
            return None;
        };
        let own = &self.attempts.get(&link)?.message;
        (own.kind == ACCEPT && own.call == message.call).then_some(link)
    }

    fn on_request(&mut self, request: Message) -> Result<Option<Notice>> {
        match self.incoming.get(&request.sender) {
            Some((call, Answer::Refused(refusal))) if *call == request.call => {
                self.mailbox.send(&request.sender, refusal)?;
            }
            // An ACCEPT has a timer of its own.
            Some((call, _)) if *call >= request.call => {}
            _ => {
                self.last_call = Some(request);
                return Ok(Some(Notice::Call(request.data.concat())));
            }
        }
        Ok(None)
    }

    fn on_accept(&mut self, accept: Message, qps: QueuePairs<'_>) -> Result<Option<Notice>> {
        let (link, mut notice) = (self.outgoing.get(&accept.call).copied(), None);
        if let Some(link) = link.filter(|&link| self.settle(link)) {
            let qp = qps(link).expect("a link that calls has a queue pair");
            if let Err(failure) = connect(qp, &accept) {
                return Ok(Some(Notice::Failed(link, failure.to_string())));
            }
            notice = Some(Notice::Established(link, accept.data.concat()));
        }
        let kind = if link.is_some() { READY } else { WITHDRAW };
        self.mailbox
            .send(&accept.sender, &self.message(kind, accept.call, &[]))?;
        Ok(notice)
    }

    fn on_message(&mut self, message: Message, qps: QueuePairs<'_>) -> Result<Option<Notice>> {
        let link = match message.kind {
            _ if message.job != self.job => None,
            REQUEST => return self.on_request(message),
            ACCEPT => return self.on_accept(message, qps),
            REFUSE => self.outgoing.get(&message.call).copied(),
            READY | WITHDRAW => self.accepted(&message),
            _ => None,
        };
        Ok(link
            .filter(|&link| self.settle(link))
            .map(|link| match message.kind {
                READY => Notice::Established(link, Vec::new()),
                _ => Notice::Refused(link, message.data.concat()),
            }))
    }
}

fn connect(qp: &QueuePair, peer: &Message) -> Result<()> {
    Ok(qp.connect_with(&parse(&peer.qp)?, &PathOptions::new().timeout(ACK_TIMEOUT))?)
}

impl Setup for ByDatagram {
    fn describe(&self, contact: &mut Contact) {
        contact.mailbox = self.mailbox.address;
    }

    fn descriptor(&self) -> RawFd {
        self.mailbox.descriptor()
    }

    fn dial(&mut self, link: LinkId, qp: &QueuePair, peer: &Contact, hello: &[u8]) -> Result<()> {
        self.calls_made += 1;
        self.outgoing.insert(self.calls_made, link);
        self.begin(
            link,
            qp,
            peer.mailbox,
            self.message(REQUEST, self.calls_made, hello),
        )
    }

    fn accept(&mut self, link: LinkId, qp: &QueuePair, hello: &[u8]) -> Result<()> {
        let request = self.last_call.expect("someone has called");
        connect(qp, &request).inspect_err(|_| self.refuse(&[]))?;
        self.incoming
            .insert(request.sender, (request.call, Answer::Accepted(link)));
        self.begin(
            link,
            qp,
            request.sender,
            self.message(ACCEPT, request.call, hello),
        )
    }

    fn refuse(&mut self, reason: &[u8]) {
        let request = self.last_call.expect("someone has called");
        let refusal = self.message(REFUSE, request.call, reason);
        self.incoming
            .insert(request.sender, (request.call, Answer::Refused(refusal)));
        // If it fails, it fails again when the caller repeats itself, and is reported then.
        let _ = self.mailbox.send(&request.sender, &refusal);
    }

    fn forget(&mut self, link: LinkId) {
        self.settle(link);
        let attempt = self.attempts.remove(&link);
        if let Some(attempt) = attempt.filter(|it| it.message.kind == REQUEST) {
            self.outgoing.remove(&attempt.message.call);
        }
    }

    fn next(&mut self, now: Instant, qps: QueuePairs<'_>) -> Result<Option<Notice>> {
        while let Some(message) = self.mailbox.receive()? {
            if let Some(notice) = self.on_message(message, qps)? {
                return Ok(Some(notice));
            }
        }
        while let Some(&(_, link)) = self.timers.first().filter(|timer| timer.0 <= now) {
            let link = LinkId(link);
            self.settle(link);
            // An ACCEPT never gives up, since the caller may be using the connection already.
            let attempt = &self.attempts[&link];
            if attempt.message.kind == REQUEST && attempt.times_sent >= REQUESTS {
                return Ok(Some(Notice::Unanswered(link)));
            }
            self.transmit(link, now)?;
        }
        Ok(None)
    }
}
