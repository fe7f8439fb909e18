//! The two sides of a case: their queues, their memory, and waiting for what they must see.

use std::ptr::NonNull;
use std::thread;
use std::time::Duration;

use verbs::cm::{Connection, Listener, Options};
use verbs::{
    Access, AsyncEvent, Buffer, Capability, Completion, CompletionQueue, Connected, Device,
    ErrorKind, Exposed, Memory, PathOptions, ProtectionDomain, QpOptions, QpState, QueuePair, Rc,
    Refused, Service, WcStatus,
};

use crate::card::card;
use crate::subject::{has, is_variant, open_two, patience};

/// How long a case watches for what must not happen. A slow device passes, and never fails, by it.
pub const PAUSE: Duration = Duration::from_millis(25);

/// Lengths around those at which a device changes its way: words, cache lines, packets and rings.
pub const LENGTHS: [usize; 24] = [
    0, 1, 3, 7, 8, 9, 47, 48, 49, 64, 65, 113, 255, 1024, 1025, 4095, 4096, 4097, 8192, 32767,
    32768, 32769, 65537, 600_003,
];

/// A queue pair with a device, a domain and a completion queue of its own.
pub struct Side<T = Rc> {
    /// Only iWARP needs one.
    pub connection: Option<Connection>,
    pub qp: QueuePair<T>,
    pub cq: CompletionQueue,
    pub pd: ProtectionDomain,
}

/// A and B, connected.
pub fn pair() -> (Side, Side) {
    pair_with(|options| options, &PathOptions::new())
}

/// A and B, connected. iWARP has no use for `path`.
pub fn pair_with(options: impl Fn(QpOptions) -> QpOptions, path: &PathOptions) -> (Side, Side) {
    let (mut a, mut b) = unconnected(options);
    connect(&mut a, &mut b, path);
    (a, b)
}

pub fn unconnected<T: Service>(options: impl Fn(QpOptions) -> QpOptions) -> (Side<T>, Side<T>) {
    let side = |device: Device| Side::new(&device.create_pd().unwrap(), &options);
    open_two().map(side).into()
}

pub fn connect(a: &mut Side, b: &mut Side, path: &PathOptions) {
    (a.connection, b.connection) = connect_qps(&a.qp, &b.qp, path).unzip();
}

/// Returns the connection's two ends, if it needed the connection manager.
pub fn connect_qps(
    a: &QueuePair,
    b: &QueuePair,
    path: &PathOptions,
) -> Option<(Connection, Connection)> {
    if has(Capability::ManualConnect) {
        exchange_addresses(a, b, path);
        return None;
    }
    Some(connect_through_cm(a, b, &Options::new(), &Options::new()))
}

pub fn exchange_addresses<T: Connected>(a: &QueuePair<T>, b: &QueuePair<T>, path: &PathOptions) {
    a.connect_with(&b.address().unwrap(), path).unwrap();
    b.connect_with(&a.address().unwrap(), path).unwrap();
}

pub fn connect_through_cm(
    a: &QueuePair,
    b: &QueuePair,
    asking: &Options,
    answering: &Options,
) -> (Connection, Connection) {
    let listener = listen(b.pd().device());
    thread::scope(|threads| {
        let accepting = threads.spawn(|| listener.next(patience())?.accept(b, answering));
        let active = Connection::connect(a, listener.local_addr(), asking).unwrap();
        (active, accepting.join().unwrap().unwrap())
    })
}

pub fn listen(device: &Device) -> Listener {
    Listener::bind(device, (device.ip_address().unwrap(), 0)).unwrap()
}

/// `len` bytes, none of them 0, that differ with `seed` and from any shift of themselves.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    const PRIME: usize = 1021;
    let mut random = fastrand::Rng::with_seed(seed);
    let period: Vec<u8> = (0..len.min(PRIME)).map(|_| random.u8(1..)).collect();
    let mut bytes = period.repeat(len.div_ceil(PRIME));
    bytes.truncate(len);
    bytes
}

/// As `assert_eq!`, without printing megabytes.
#[track_caller]
pub fn assert_bytes(found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len(), "the lengths differ");
    if found != expected {
        let at = found
            .iter()
            .zip(expected)
            .position(|(x, y)| x != y)
            .unwrap();
        let (len, found, expected) = (found.len(), found[at], expected[at]);
        panic!("byte {at} of {len} is {found}, not {expected}");
    }
}

/// Checks that a post was refused for the reason `kind`, and that it gave its memory back.
#[track_caller]
pub fn assert_refused(posted: Result<(), Refused>, kind: ErrorKind) {
    let refused = posted.expect_err("the post was accepted");
    assert_eq!(refused.error.kind(), kind, "{refused}");
    assert!(!matches!(refused.memory, Memory::None), "{refused}");
}

/// Checks a post to a queue pair in ERR, and says whether the device is one that refuses it.
#[track_caller]
pub fn is_refused_in_err(posted: Result<(), Refused>) -> bool {
    let refuses = card().is_some_and(|card| !card.flushes);
    match refuses {
        true => assert_refused(posted, ErrorKind::InvalidInput),
        false => posted.unwrap(),
    }
    refuses
}

/// Retries `attempt` until it gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    testkit::until(patience().as_secs(), what, attempt)
}

/// Waits, with no call on any device, until `memory` holds `expected`.
#[track_caller]
pub fn assert_becomes(memory: &Buffer<Exposed>, expected: &[u8]) {
    let what = format!("{} bytes to be placed", expected.len());
    eventually(&what, || (memory.to_vec() == expected).then_some(()));
}

/// The rights that a device can give.
pub fn all_rights() -> Access {
    match has(Capability::Atomics) {
        true => Access::REMOTE,
        false => Access::REMOTE_READ | Access::REMOTE_WRITE,
    }
}

/// Zeroed words that are never freed. `soft0` reaches them by another way than its own memory.
fn leak_words(len: usize) -> (NonNull<u8>, usize) {
    let words = vec![0u64; len.div_ceil(8).max(1)].leak();
    let len = size_of_val(words);
    (NonNull::from(words).cast(), len)
}

impl<T: Service> Side<T> {
    pub fn new(pd: &ProtectionDomain, options: impl FnOnce(QpOptions) -> QpOptions) -> Self {
        let cq = pd.device().create_cq(1024).unwrap();
        Self::with_cq(pd, cq, options)
    }

    pub fn with_cq(
        pd: &ProtectionDomain,
        cq: CompletionQueue,
        options: impl FnOnce(QpOptions) -> QpOptions,
    ) -> Self {
        Self {
            connection: None,
            qp: pd.create_qp(&options(QpOptions::new(&cq))).unwrap(),
            cq,
            pd: pd.clone(),
        }
    }

    pub fn device(&self) -> &Device {
        self.pd.device()
    }

    /// `len` zeroed bytes.
    pub fn buffer(&self, len: usize) -> Buffer {
        if !is_variant("heap") {
            return self.pd.allocate(len).unwrap();
        }
        let (start, whole) = leak_words(len);
        // SAFETY: the memory lives for ever, and nothing else knows of it.
        let mut buffer = unsafe { self.pd.adopt(start, whole) }.unwrap();
        drop(buffer.split_off(len));
        buffer
    }

    pub fn holding(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.buffer(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// `len` zeroed bytes. Their region ends with them if `len` is a multiple of 8.
    pub fn exposed(&self, len: usize, access: Access) -> Buffer<Exposed> {
        if !is_variant("heap") {
            return self.pd.allocate_exposed(len, access).unwrap();
        }
        let (start, whole) = leak_words(len);
        // SAFETY: as in `buffer`.
        let buffer = unsafe { self.pd.adopt_exposed(start, whole, access) };
        buffer.unwrap().slice(..len)
    }

    /// A copy of `bytes` to which a peer has every right.
    pub fn exposing(&self, bytes: &[u8]) -> Buffer<Exposed> {
        let memory = self.exposed(bytes.len(), all_rights());
        memory.write_at(0, bytes);
        memory
    }

    /// Memory for a READ to fill.
    pub fn sink(&self, len: usize) -> Buffer<Exposed> {
        self.exposed(len, self.pd.read_sink_access())
    }

    /// Posts a receive of `len` bytes for each of `ids`.
    pub fn post_receives(&self, ids: impl IntoIterator<Item = u64>, len: usize) {
        for id in ids {
            self.qp.recv(id, self.buffer(len)).unwrap();
        }
    }

    /// The next completion, whatever its status.
    #[track_caller]
    pub fn next(&mut self) -> Completion {
        self.cq.wait(patience()).unwrap()
    }

    /// The next completion, which must be that of `id`, with `status`.
    #[track_caller]
    pub fn ends(&mut self, id: u64, status: WcStatus) -> Completion {
        let completion = self.next();
        assert_eq!((completion.id(), completion.status()), (id, status));
        completion
    }

    #[track_caller]
    pub fn succeeds(&mut self, id: u64) -> Completion {
        self.ends(id, WcStatus::SUCCESS)
    }

    /// The bytes of the next completion, which must be the receive `id`.
    #[track_caller]
    pub fn receives(&mut self, id: u64) -> Buffer {
        self.succeeds(id).into_buffer().unwrap()
    }

    /// Checks that no completion comes.
    #[track_caller]
    pub fn stays_quiet(&mut self) {
        let error = self.cq.wait(PAUSE).expect_err("a completion came");
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }

    pub fn state(&self) -> QpState {
        self.qp.state().unwrap()
    }

    #[track_caller]
    pub fn next_event(&self) -> AsyncEvent {
        self.device().wait_event(patience()).unwrap()
    }
}

/// Checks that the connection still carries a SEND. B must have no receive posted.
#[track_caller]
pub fn assert_works<T: Connected>(a: &mut Side<T>, b: &mut Side<T>) {
    const ID: u64 = 4242;
    b.post_receives([ID], 16);
    a.qp.send(ID, a.holding(b"still there")).unwrap();
    assert_bytes(&b.receives(ID), b"still there");
    a.succeeds(ID);
}
