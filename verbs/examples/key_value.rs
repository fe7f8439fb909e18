//! A key-value store whose server does nothing but expose a table: `key_value [DEVICE]`.
//!
//! The client finds a key's slot with READs and fills it with a WRITE. That suits one client;
//! several would claim slots with `Request::compare_swap`.

use std::error::Error;

use verbs::{Access, Buffer, Device, Exposed, Peer, RemoteBuffer};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SLOTS: usize = 1024;
/// A slot is a key, which is never 0, and a value.
const SLOT: usize = 16;

struct Client {
    peer: Peer,
    table: RemoteBuffer,
    sink: Buffer<Exposed>,
}

impl Client {
    fn get(&mut self, key: u64) -> Result<Option<u64>> {
        Ok(self.find(key)?.1)
    }

    fn put(&mut self, key: u64, value: u64) -> Result<()> {
        let (slot, _) = self.find(key)?;
        let entry = [key.to_le_bytes(), value.to_le_bytes()];
        self.peer.qp.write(0, entry.as_flattened(), slot)?;
        self.peer.complete()?;
        Ok(())
    }

    /// The slot where `key` is or belongs, and its value.
    fn find(&mut self, key: u64) -> Result<(RemoteBuffer, Option<u64>)> {
        let home = key as usize % SLOTS;
        for index in (home..SLOTS).chain(0..home) {
            let slot = self.table.slice(index * SLOT..(index + 1) * SLOT);
            self.peer.qp.read(0, self.sink.clone(), slot)?;
            self.peer.complete()?;
            let mut entry = [[0; 8]; 2];
            self.sink.read_at(0, entry.as_flattened_mut());
            match entry.map(u64::from_le_bytes) {
                [0, _] => return Ok((slot, None)),
                [found, value] if found == key => return Ok((slot, Some(value))),
                _ => {}
            }
        }
        Err("the table is full".into())
    }
}

fn main() -> Result<()> {
    let name = std::env::args().nth(1);
    let device = name.map_or_else(Device::open_default, |name| Device::open(&name))?;
    let (peer, server) = verbs::pair_on(&device)?;
    let rights = Access::REMOTE_READ | Access::REMOTE_WRITE;
    let table = server.pd.allocate_exposed(SLOTS * SLOT, rights)?;

    // Between processes, `remote().to_bytes()` travels in a SEND or as a connection's private data.
    let mut client = Client {
        sink: peer.pd.allocate_read_sink(SLOT)?,
        table: table.remote(),
        peer,
    };
    for (key, value) in [(7, 49), (7 + SLOTS as u64, 1), (7, 50)] {
        client.put(key, value)?;
    }
    for key in [7, 7 + SLOTS as u64, 8] {
        println!("{}: {key} is {:?}", device.name(), client.get(key)?);
    }
    Ok(())
}
