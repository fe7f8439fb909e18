//! When the application's memory is registered, kept and copied.
//!
//! Most of these run alone in a process, since any thread's unmapping has the cache bypassed.

use std::ptr::null_mut;

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE, c_void};
use settings::Registration;

use super::*;

const LEN: usize = 256 << 10;

fn card() -> Settings {
    Settings::default().with_card("connectx6-ib".into())
}

/// What sender and receiver count for 20 messages from one buffer to one buffer.
fn repeat(settings: &Settings, len: usize, trusts_peers: bool) -> Vec<Counters> {
    job(2, &settings.clone().with_eager(Eager::Send), |engine| {
        if trusts_peers {
            // SAFETY: the peer is this test.
            unsafe { engine.keep_remote_keys() };
        }
        engine.swap([0u8; 1024]);
        let (before, mut buffer) = (engine.counters(), vec![0; len]);
        for round in 0..20 {
            if engine.me() == 0 {
                buffer.fill(round);
                engine.tell(at(1, 0), &buffer);
            } else {
                engine.recv(at(0, 0), buffer.as_mut_slice().into()).unwrap();
                assert_eq!([buffer[0], buffer[len / 2], buffer[len - 1]], [round; 3]);
            }
        }
        engine.counters().since(&before)
    })
}

fn times_registered(counts: &[Counters], len: usize) -> [u64; 2] {
    [0, 1].map(|rank| (counts[rank].registered_bytes - counts[rank].buffer_bytes) / len as u64)
}

#[test]
fn a_buffer_that_comes_again_is_kept_unless_a_peer_could_use_its_key() {
    alone(|| {
        let times =
            |settings: Settings, trusts| times_registered(&repeat(&settings, LEN, trusts), LEN);
        assert!(matches!(times(card(), true), [1..=5, 1..=5]));
        assert!(matches!(times(card(), false), [20, 1..=5]));
        let pushed = card().with_rendezvous(Rendezvous::Write);
        assert!(matches!(times(pushed, false), [1..=5, 20]));
        // On iWARP the memory that a READ fills has a remote right too.
        let iwarp = || Settings::default().with_card("e810-iwarp".into());
        assert_eq!(
            times(iwarp().with_registration(Registration::Cache), false),
            [20, 20]
        );
        assert_eq!(
            times(card().with_registration(Registration::Each), true),
            [20, 20]
        );
    });
}

#[test]
fn what_cannot_be_kept_is_copied_while_that_is_cheaper_than_registering() {
    const SHORT: usize = 64 << 10;
    let counts = repeat(&card(), SHORT, false);
    assert_eq!(times_registered(&counts, SHORT), [0, 0]);
    assert!(counts[0].copied_bytes >= 20 * SHORT as u64);
    let counts = repeat(&card().with_registration(Registration::Each), SHORT, false);
    assert_eq!(times_registered(&counts, SHORT), [20, 20]);
}

/// A rank that keeps every registration that it can.
fn keeping(settings: Settings, test: impl Fn(&Engine) + Sync) {
    let settings = settings.with_device("soft0".into());
    job(
        1,
        &settings.with_registration(Registration::Cache),
        |engine| {
            // SAFETY: there is no peer.
            unsafe { engine.keep_remote_keys() };
            test(engine)
        },
    );
}

/// Offers `len` bytes to a peer, and says whether no kept registration served them.
fn misses(engine: &Engine, start: *mut c_void, len: usize) -> bool {
    let before = engine.counters().registrations;
    // SAFETY: they are mapped, and nothing reads them.
    let bytes = kept(unsafe { std::slice::from_raw_parts(start.cast(), len) });
    let exposure = engine
        .lock()
        .transport()
        .paths()
        .expose_source(WorldRank(0), bytes);
    exposure.is_none() || engine.counters().registrations > before
}

fn await_kept(engine: &Engine, start: *mut c_void, len: usize) {
    let is_kept = || (!misses(engine, start, len)).then_some(());
    testkit::until(60, "a registration to be kept", is_kept);
}

fn map(at: *mut c_void, len: usize, flags: i32) -> *mut c_void {
    // SAFETY: the tests give a fixed address only within their own mappings.
    unsafe {
        libc::mmap(
            at,
            len,
            PROT_READ | PROT_WRITE,
            MAP_ANONYMOUS | flags,
            -1,
            0,
        )
    }
}

#[test]
fn no_registration_outlives_a_change_to_its_pages() {
    fn map_again(at: *mut c_void, len: usize) {
        assert_eq!(map(at, len, MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE), at);
    }
    const PART: usize = LEN / 4;
    const MOVE: i32 = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: each changes only the mapping of twice `LEN` bytes that it is given, or a new one.
    let changes: [fn(*mut c_void); 6] = unsafe {
        [
            |at| {
                libc::munmap(at.byte_add(LEN - PART), PART);
                map_again(at.byte_add(LEN - PART), PART);
            },
            |at| _ = map(at, PART, MAP_PRIVATE | libc::MAP_FIXED),
            |at| _ = libc::madvise(at.byte_add(PART), PART, libc::MADV_DONTNEED),
            |at| _ = libc::mremap(map(null_mut(), PART, MAP_PRIVATE), PART, PART, MOVE, at),
            |at| {
                // Only half of this mapping is kept, which must not have split it.
                let to = map(null_mut(), 3 * LEN, MAP_PRIVATE);
                assert_eq!(libc::mremap(at, 2 * LEN, 3 * LEN, MOVE, to), to);
                map_again(at, LEN);
            },
            |at| {
                let to = map(null_mut(), LEN, MAP_PRIVATE);
                assert_eq!(
                    libc::mremap(at, LEN, LEN, MOVE | libc::MREMAP_DONTUNMAP, to),
                    to
                );
            },
        ]
    };
    alone(|| {
        keeping(card(), |engine| {
            for (index, change) in changes.into_iter().enumerate() {
                let start = map(null_mut(), 2 * LEN, MAP_PRIVATE);
                await_kept(engine, start, LEN);
                change(start);
                assert!(misses(engine, start, LEN), "change {index}");
                await_kept(engine, start, LEN);
            }
            let shared = map(null_mut(), LEN, libc::MAP_SHARED);
            assert!((0..4).all(|_| misses(engine, shared, LEN)));
        })
    });
}

#[test]
fn an_address_that_is_mapped_again_while_its_unmapping_is_in_flight_is_not_taken_for_the_old() {
    alone(|| {
        keeping(card(), |engine| {
            // It is too small a hole for anything else that the test maps.
            let (len, start) = (
                crate::base::os::page_size(),
                map(null_mut(), LEN, MAP_PRIVATE),
            );
            let start = start.wrapping_byte_add(len);
            let (address, (ask, asked)) = (start.expose_provenance(), std::sync::mpsc::channel());
            let unmapper = std::thread::spawn(move || {
                let start = std::ptr::with_exposed_provenance_mut(address);
                for () in asked {
                    // SAFETY: nothing else uses the page.
                    unsafe { libc::munmap(start, len) };
                }
            });
            for _ in 0..100 {
                await_kept(engine, start, len);
                ask.send(()).unwrap();
                while map(start, len, MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE) != start {
                    std::thread::yield_now();
                }
                assert!(misses(engine, start, len));
            }
            drop(ask);
            unmapper.join().unwrap();
        })
    });
}

#[test]
fn kept_registrations_are_bounded_and_give_way_under_the_limit_on_locked_memory() {
    const MIB: usize = 1 << 20;
    alone(|| {
        let memory = map(null_mut(), 32 * MIB, MAP_PRIVATE).expose_provenance();
        let part = |offset: usize| std::ptr::with_exposed_provenance_mut(memory + offset);
        keeping(card(), |engine| {
            (0..300).for_each(|index| await_kept(engine, part(64 * index), 64));
            assert!(misses(engine, part(0), 64));
        });
        let (settings, _file) = model("connectx6-ib", "memlock = \"8 MiB\"");
        keeping(settings, |engine| {
            (0..16).for_each(|index| await_kept(engine, part(2 * MIB * index), 2 * MIB));
            assert!(misses(engine, part(0), 2 * MIB));
            let window = engine.allocate(4 * MIB).unwrap();
            let refusal = engine.allocate(3 * MIB).err().unwrap().to_string();
            assert!(refusal.contains("ulimit -l"), "{refusal}");
            drop(window);
        });
    });
}

#[test]
fn a_message_that_would_leave_the_library_no_locked_memory_is_copied() {
    const LONG: usize = 7_900_000;
    alone(|| {
        let (settings, _file) = model("connectx6-roce", "memlock = \"8 MiB\"");
        for rendezvous in [Rendezvous::Read, Rendezvous::Write] {
            job(2, &settings.clone().with_rendezvous(rendezvous), |engine| {
                let bytes = pattern(LONG, 1);
                match engine.me() {
                    0 => engine.tell(at(1, 0), &bytes),
                    _ => assert!(engine.hear(at(0, 0), LONG).0 == bytes),
                }
                assert!(engine.counters().copied_bytes >= LONG as u64);
            });
        }
    });
}
