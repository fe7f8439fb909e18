//! Carries packets and operations between ranks. A request waits for its queue pair and for its
//! host's port, and beyond that for nothing.

use record::{Completion, Header, Operation, Purpose, Verb};
use rustc_hash::FxHashMap;

use crate::agenda::Agenda;
use crate::costs::{Cost, Fabric};
use crate::ledger::Blame;
use crate::results::{Error, Traffic};

/// What an eager mapping adds to each packet.
const FRAME: u64 = 32;
/// `soft0` makes a system call for each of two posts, and then one for all the rest until a poll.
const UNSHARED_POSTS: u32 = 3;

/// Something on its way to a rank.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub from: usize,
    pub to: usize,
    pub sent: f64,
    /// The payload in it.
    pub bytes: u64,
    /// What taking it in costs the rank's processor.
    pub overhead: f64,
    pub blame: Blame,
    pub content: Content,
}

#[derive(Clone, Copy, Debug)]
pub enum Content {
    Packet {
        number: u64,
        purpose: Purpose,
    },
    /// An operation, for the target's device to serve.
    Request(Operation, Completion),
    /// Its answer.
    Response(Completion),
}

/// Who posts something, when, and what held that up.
#[derive(Clone, Copy)]
pub struct Post {
    pub rank: usize,
    pub time: f64,
    pub blame: Blame,
    /// How many requests it has posted since it last polled.
    pub burst: u32,
}

impl Post {
    pub fn alone(rank: usize, time: f64, blame: Blame) -> Self {
        Self {
            rank,
            time,
            blame,
            burst: 0,
        }
    }
}

/// One direction between two ranks.
#[derive(Default)]
struct Link {
    /// When the next request may start, and when the last one arrives.
    free: f64,
    arrival: f64,
    messages: u64,
    bytes: u64,
}

pub struct Network<'a> {
    pub fabric: &'a Fabric,
    headers: Vec<Header>,
    /// By host, when its port is free.
    ports: FxHashMap<u32, f64>,
    links: FxHashMap<(usize, usize), Link>,
    /// When each pair of ranks is connected, the lower rank first.
    connected: FxHashMap<(usize, usize), f64>,
    pub deliveries: Agenda<Delivery>,
}

impl<'a> Network<'a> {
    pub fn new(fabric: &'a Fabric, headers: Vec<Header>) -> Self {
        Self {
            fabric,
            headers,
            ports: FxHashMap::default(),
            links: FxHashMap::default(),
            connected: FxHashMap::default(),
            deliveries: Agenda::new(),
        }
    }

    /// Sends a packet, and returns what that costs the sender's processor.
    pub fn send(
        &mut self,
        post: Post,
        (to, number): (usize, u64),
        purpose: Purpose,
        len: u64,
    ) -> Result<f64, Error> {
        let (own, peer) = (self.headers[post.rank], self.header(post.rank, to)?);
        let cost = (self.fabric).cost(own.packet_verb, own.host != peer.host, len + FRAME, 1)?;
        let cost = self.shared(post, cost);
        if own.host != peer.host && own.packet_verb != Verb::Datagram {
            self.connect(post, to);
        }
        let bytes = if purpose.has_payload() { len } else { 0 };
        self.count((post.rank, to), purpose.starts_message().into(), bytes);
        self.one_way(post, to, &cost, bytes, Content::Packet { number, purpose });
        Ok(cost.overhead + cost.copying)
    }

    /// Starts an operation, and returns what that costs the origin's processor for now.
    pub fn start(
        &mut self,
        post: Post,
        operation: Operation,
        completion: Completion,
    ) -> Result<f64, Error> {
        let target = self.header(post.rank, operation.peer as usize)?.rank as usize;
        let cost = self.shared(post, self.cost(operation)?);
        let request = Content::Request(operation, completion);
        if operation.uses_card {
            self.connect(post, target);
        }
        let is_message = matches!(completion, Completion::Ticket { .. });
        if operation.verb != Verb::Write {
            let is_read = operation.verb == Verb::Read;
            let pair = if is_read {
                (target, post.rank)
            } else {
                (post.rank, target)
            };
            self.count(pair, is_message.into(), operation.len);
            let start = self.occupy(post, target, cost.gap, 0.0);
            let arrival = start + (cost.latency - cost.peer_overhead) / 2.0;
            let overhead = cost.peer_overhead + cost.peer_copying;
            self.deliver(post, (target, arrival), (0, overhead), request);
            return Ok(cost.overhead);
        }
        self.count((post.rank, target), is_message.into(), operation.len);
        let left = self.one_way(post, target, &cost, operation.len, request);
        if self.completes_early(operation) {
            let response = delivery(post, post.rank, (0, 0.0), Content::Response(completion));
            self.deliveries.add(left, response);
        }
        Ok(cost.overhead + cost.copying)
    }

    /// The target's device begins to serve an operation of `origin`'s. Returns what the answer costs
    /// the target's processor, beyond the request's overhead.
    pub fn serve(
        &mut self,
        post: Post,
        origin: usize,
        operation: Operation,
        completion: Completion,
    ) -> Result<f64, Error> {
        let (cost, response) = (self.cost(operation)?, Content::Response(completion));
        if operation.verb != Verb::Write {
            let start = self.occupy(post, origin, 0.0, cost.wire);
            let way_back = (cost.latency + cost.peer_overhead) / 2.0;
            let arrival = start + way_back + (cost.travel - cost.copying).max(0.0);
            let bytes = if operation.verb == Verb::Read {
                operation.len
            } else {
                0
            };
            self.deliver(post, (origin, arrival), (bytes, cost.copying), response);
            return Ok(0.0);
        } else if self.completes_early(operation) {
            return Ok(0.0);
        }
        let time = post.time + cost.peer_overhead + cost.peer_copying;
        let empty = self.fabric.cost(Verb::Write, operation.uses_card, 0, 1)?;
        let acknowledgement = Cost { gap: 0.0, ..empty };
        self.one_way(Post { time, ..post }, origin, &acknowledgement, 0, response);
        Ok(acknowledgement.overhead)
    }

    /// The communication matrix, by row.
    pub fn traffic(&self) -> Vec<Traffic> {
        let used = self
            .links
            .iter()
            .filter(|(_, link)| link.messages + link.bytes > 0);
        let mut cells: Vec<_> = used
            .map(|(&(from, to), link)| Traffic {
                from,
                to,
                messages: link.messages,
                bytes: link.bytes,
            })
            .collect();
        cells.sort_by_key(|cell| (cell.from, cell.to));
        cells
    }

    /// The header of the `peer` that the record of `rank` names.
    fn header(&self, rank: usize, peer: usize) -> Result<Header, Error> {
        self.headers.get(peer).copied().ok_or(Error::Stuck(rank))
    }

    fn cost(&self, operation: Operation) -> Result<Cost, Error> {
        let Operation {
            verb,
            uses_card,
            len,
            requests,
            ..
        } = operation;
        self.fabric.cost(verb, uses_card, len, requests)
    }

    fn shared(&self, post: Post, cost: Cost) -> Cost {
        match self.fabric.needs_peer_cpu && post.burst >= UNSHARED_POSTS {
            true => cost.in_burst(),
            false => cost,
        }
    }

    fn completes_early(&self, operation: Operation) -> bool {
        self.fabric.writes_complete_early && operation.uses_card
    }

    /// Holds a link's requests until its two ranks have connected, which they do on first use.
    fn connect(&mut self, post: Post, to: usize) {
        let pair = (post.rank.min(to), post.rank.max(to));
        let connected = self
            .connected
            .entry(pair)
            .or_insert(post.time + self.fabric.connection);
        let link = self.links.entry((post.rank, to)).or_default();
        link.free = link.free.max(*connected);
    }

    /// Adds to a cell of the communication matrix.
    pub fn count(&mut self, pair: (usize, usize), messages: u64, bytes: u64) {
        let link = self.links.entry(pair).or_default();
        link.messages += messages;
        link.bytes += bytes;
    }

    /// Carries a SEND or WRITE, and returns when its last byte has left.
    fn one_way(&mut self, post: Post, to: usize, cost: &Cost, bytes: u64, content: Content) -> f64 {
        let start = self.occupy(post, to, cost.gap, cost.wire);
        let overhead = cost.peer_overhead + cost.peer_copying;
        let arrival = start + (cost.latency + cost.travel - overhead).max(0.0);
        self.deliver(post, (to, arrival), (bytes, overhead), content);
        start + cost.gap + cost.wire
    }

    /// Takes the queue pair and the port as soon as both are free, and returns when that is.
    fn occupy(&mut self, post: Post, to: usize, gap: f64, wire: f64) -> f64 {
        let link = self.links.entry((post.rank, to)).or_default();
        let mut start = post.time.max(link.free);
        if wire > 0.0 {
            let port = self.ports.entry(self.headers[post.rank].host).or_default();
            start = start.max(*port);
            *port = start + wire;
        }
        link.free = start + gap + wire;
        start
    }

    /// Nothing overtakes what was sent before it on the same link.
    fn deliver(
        &mut self,
        post: Post,
        (to, arrival): (usize, f64),
        load: (u64, f64),
        content: Content,
    ) {
        let link = self.links.entry((post.rank, to)).or_default();
        link.arrival = link.arrival.max(arrival).max(post.time);
        self.deliveries
            .add(link.arrival, delivery(post, to, load, content));
    }
}

fn delivery(post: Post, to: usize, (bytes, overhead): (u64, f64), content: Content) -> Delivery {
    Delivery {
        from: post.rank,
        to,
        sent: post.time,
        bytes,
        overhead,
        blame: post.blame,
        content,
    }
}
