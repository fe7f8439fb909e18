//! Jobs of threads, each rank with a device of its own.

mod active;
mod allocation;
mod connecting;
mod guest;
mod mappings;
mod one_sided;
mod paths;
mod progress;
mod registration;
mod scale;
mod tagged;
mod unwinding;

use settings::{Eager, Link, Progress, Rendezvous, Settings};
use testkit::{Run, is_iwarp, is_possible, made_possible, mpi_settings as defaults};

use super::*;
use crate::Counters;

/// For what holds only of plain `soft0`, wherever the other tests run.
fn soft0() -> Settings {
    Settings::default().with_device("soft0".into())
}

/// Settings for a built-in card with some keys changed, and what keeps its file.
fn model(card: &str, changes: &str) -> (Settings, impl Sized + use<>) {
    let folder = testkit::scratch();
    let file = folder.path().join("card.toml");
    std::fs::write(&file, format!("format = 1\nextends = {card:?}\n{changes}")).unwrap();
    (
        Settings::default().with_card(file.display().to_string()),
        folder,
    )
}

/// Runs `test` in a process of its own.
fn alone(test: impl FnOnce()) {
    match testkit::role() {
        Some(_) => test(),
        None => _ = testkit::rerun_as("alone").succeeds_within(300),
    }
}

/// Settings in which any two of link, eager, rendezvous and progress meet in every way.
fn covering() -> Vec<Settings> {
    let mut all = Vec::new();
    for (row, eager) in [Eager::Send, Eager::Write, Eager::Datagram]
        .into_iter()
        .enumerate()
    {
        for (column, rendezvous) in [Rendezvous::Read, Rendezvous::Write, Rendezvous::Copy]
            .into_iter()
            .enumerate()
        {
            let progress = [Progress::Hybrid, Progress::Poll, Progress::Thread][(row + column) % 3];
            let link = if (row + 2 * column) % 3 == 0 {
                Link::Tcp
            } else {
                Link::Shm
            };
            all.push(
                defaults()
                    .with_eager(eager)
                    .with_rendezvous(rendezvous)
                    .with_progress(progress)
                    .with_link(link),
            );
        }
    }
    all.retain(is_possible);
    all
}

/// Runs a job, and finalizes it.
fn job<T: Send>(size: usize, settings: &Settings, rank: impl Fn(&Engine) -> T + Sync) -> Vec<T> {
    println!(
        "{size} ranks: {} {} {} {}",
        settings.link, settings.eager, settings.rendezvous, settings.progress
    );
    run_threads(size, settings, |engine| {
        let outcome = rank(&engine);
        engine.finalize().unwrap();
        outcome
    })
}

/// Runs a job under the default settings, and under each of the covering.
fn everywhere(size: usize, rank: impl Fn(&Engine) + Sync) {
    // A link is only soft0's.
    let has_links = defaults().device.is_none_or(|device| device == "soft0");
    let automatic = [defaults(), defaults().with_link(Link::Tcp)];
    for settings in automatic
        .into_iter()
        .filter(|_| has_links)
        .chain(covering())
    {
        job(size, &settings, &rank);
    }
}

/// Runs a job under each of the covering while soft0 loses, repeats and reorders packets.
fn despite_faults(size: usize, rank: impl Fn(&Engine) + Sync) {
    for mut settings in covering() {
        settings
            .set("faults", "drop=0.01,duplicate=0.01,reorder=0.01,seed=7")
            .unwrap();
        job(size, &settings, &rank);
    }
}

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes[..len.min(1021)]);
    // Doubling is quick without optimization, and the period is prime to every packet size.
    let mut filled = 1021;
    while filled < len {
        bytes.copy_within(..filled.min(len - filled), filled);
        filled *= 2;
    }
    bytes
}

fn at(peer: u32, tag: u32) -> Envelope {
    Envelope {
        peer: WorldRank(peer),
        context: ContextId(3),
        tag: MatchTag(tag),
    }
}

fn kept(bytes: &[u8]) -> Lent<'static> {
    // SAFETY: each test keeps its buffers until their operations have ended.
    unsafe { Lent::from(bytes).extend() }
}

fn kept_mut(bytes: &mut [u8]) -> LentMut<'static> {
    // SAFETY: as for `kept`.
    unsafe { LentMut::from(bytes).extend() }
}

/// Its first byte, for the peers on every path.
fn name(memory: &Memory) -> Result<RemoteAddress> {
    memory.remote(Locality::ALL)
}

/// Safe calls on slices. Those that only start take buffers that the test keeps until they end.
impl Engine {
    fn me(&self) -> u32 {
        self.rank().0
    }

    fn tell(&self, to: Envelope, bytes: &[u8]) {
        self.send(to, bytes.into(), SendMode::Standard).unwrap();
    }

    fn hear(&self, from: Envelope, capacity: usize) -> (Vec<u8>, Outcome) {
        let mut bytes = vec![0; capacity];
        let status = self.recv(from, bytes.as_mut_slice().into()).unwrap();
        bytes.truncate(status.len);
        (bytes, status)
    }

    fn start_send(&self, to: Envelope, bytes: &[u8], mode: SendMode) -> RequestId {
        self.lock().isend(to, kept(bytes), mode)
    }

    fn start_receive(&self, from: Envelope, buffer: &mut [u8]) -> RequestId {
        self.lock().irecv(from, kept_mut(buffer))
    }

    /// Swaps a value with the other rank of two.
    fn swap<P: bytemuck::Pod>(&self, value: P) -> P {
        let other = at(1 - self.me(), 999_999);
        self.tell(other, bytemuck::bytes_of(&value));
        bytemuck::pod_read_unaligned(&self.hear(other, size_of::<P>()).0)
    }
}
