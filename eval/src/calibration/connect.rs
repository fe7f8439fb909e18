//! Makes a rank's queue pairs and memory, and connects them to the other rank's.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mpi_shim::{Communicator, Op, Rank, Tag};
use verbs::cm::{self, Connection, Listener};
use verbs::{
    Access, Capability, Device, PathOptions, QpAddress, QpOptions, QueuePair, RemoteBuffer, Ud,
};

use super::endpoint::{DEPTH, Datagrams, Endpoint, Parts};

/// The longest message. Beyond it, time grows in proportion on every fabric.
const LONGEST: usize = 1 << 20;

/// Gives the other rank `own`, and returns what that gave.
pub fn swap(world: &Communicator, own: &[u8]) -> Result<Vec<u8>> {
    let peer = Rank(1 - world.rank().0);
    Ok(world.scope(|scope| {
        scope.send(own, peer, Tag(0))?;
        Ok(world.receive_vec(peer, Tag(0))?.0)
    })?)
}

/// What MPI's first exchange takes beyond a later one, as it connects. It must be the job's first.
pub fn time_first_contact(world: &Communicator) -> Result<Duration> {
    let (peer, leads) = (Rank(1 - world.rank().0), world.rank() == Rank(0));
    let exchange = || -> Result<_> {
        let start = Instant::now();
        for is_sending in [leads, !leads] {
            match is_sending {
                true => world.send::<u8>(&[], peer, Tag(0))?,
                false => _ = world.receive::<u8>(&mut [], peer, Tag(0))?,
            }
        }
        Ok(start.elapsed())
    };
    Ok(exchange()?.saturating_sub(exchange()?))
}

/// Both ranks call it, and may post once it has returned. Their waits fail at the `deadline`.
pub fn endpoint(world: &Communicator, device: &Device, deadline: Instant) -> Result<Endpoint> {
    let least = |own: usize| world.all_reduce_value(own as u64, Op::Min);
    let both_have = |capability| least(device.supports(capability).into()).map(|has| has == 1);
    let port = device.port(device.default_port())?;
    // Two buffers, a region whose registration is timed, and MPI's own memory must all be locked.
    let lockable = device
        .lockable_bytes()
        .map_or(LONGEST, |all| all as usize / 8);
    // Soft-iWARP reports no limit as 0.
    let allowed = Some(port.max_msg_sz as usize).filter(|&most| most > 0);
    let longest = least(LONGEST.min(lockable).min(allowed.unwrap_or(LONGEST)))? as usize;
    let longest = 1 << longest.max(64).ilog2();

    let (pd, cq) = (device.create_pd()?, device.create_cq(4 * DEPTH)?);
    let options = QpOptions::new(&cq).send_depth(DEPTH).recv_depth(DEPTH);
    let has_atomics = both_have(Capability::Atomics)?;
    let mut access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
    access.set(Access::REMOTE_ATOMIC, has_atomics);
    let outbox = pd.allocate_exposed(longest, access)?;
    let inbox = pd.allocate_exposed(longest, access)?;
    // Pages that were never written would all be the one page of zeros.
    outbox.write_at(0, &vec![1; longest]);
    let remote = |own: RemoteBuffer| {
        RemoteBuffer::from_bytes(&swap(world, &own.to_bytes())?).context("a garbled buffer")
    };
    let (peer_outbox, peer_inbox) = (remote(outbox.remote())?, remote(inbox.remote())?);

    let qp = pd.create_qp(&options)?;
    let connection = if both_have(Capability::ManualConnect)? {
        qp.connect(&peer_address(world, qp.address()?)?)?;
        None
    } else {
        Some(connect_by_manager(world, device, &qp)?)
    };
    let datagrams = || -> Result<_> {
        let mtu = least(port.active_mtu.bytes().unwrap_or(256) as usize)? as usize;
        let qp = pd.create_qp::<Ud>(&options)?;
        Ok(Datagrams {
            peer: qp
                .create_address_handle(&peer_address(world, qp.address()?)?, &PathOptions::new())?,
            inbox: pd.allocate(verbs::GRH_LEN + mtu)?,
            mtu,
            qp,
        })
    };
    let datagrams = both_have(Capability::Ud)?.then(datagrams).transpose()?;
    let parts = Parts {
        qp,
        _connection: connection,
        datagrams,
        cq,
        outbox,
        inbox,
        peer_outbox,
        peer_inbox,
        has_atomics,
    };
    let endpoint = Endpoint::new(parts, deadline)?;
    world.barrier()?;
    Ok(endpoint)
}

fn peer_address(world: &Communicator, own: QpAddress) -> Result<QpAddress> {
    QpAddress::from_bytes(&swap(world, &own.to_bytes())?).context("a garbled address")
}

/// Rank 0 calls, since on iWARP the caller must send first.
fn connect_by_manager(world: &Communicator, device: &Device, qp: &QueuePair) -> Result<Connection> {
    if world.rank() == Rank(0) {
        let address: SocketAddr = String::from_utf8(swap(world, &[])?)?.parse()?;
        return Ok(Connection::connect(qp, address, &cm::Options::new())?);
    }
    let listener = Listener::bind(device, (device.ip_address()?, 0))?;
    swap(world, listener.local_addr().to_string().as_bytes())?;
    let incoming = listener.next(super::LIMIT)?;
    Ok(incoming.accept(qp, &cm::Options::new())?)
}
