//! A logger is safe code that runs inside the library, and may panic there. It is set for the whole
//! process, so this test has one of its own.
#![forbid(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;

use mpi_shim::settings::Progress;
use mpi_shim::{Rank, Settings, Tag, run_threads};

thread_local!(static IS_BROKEN: Cell<bool> = const { Cell::new(false) });

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        assert!(!IS_BROKEN.take(), "cannot log: {}", record.args());
    }

    fn flush(&self) {}
}

#[test]
fn a_receive_that_unwinds_from_the_logger_is_no_longer_posted() {
    // The ranks wait for each other outside MPI, where the job's own deadline does not reach.
    testkit::within(200, unwind_from_the_logger);
}

fn unwind_from_the_logger() {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    // The port goes down, and says so, when the second request is posted.
    let faults = "down=2,up=1ms".parse().unwrap();
    let settings = Settings::default().with_device("soft0".into());
    let (settings, turn) = (settings.with_faults(faults), Barrier::new(2));
    let outcome = run_threads(2, &settings.with_progress(Progress::Poll), |world| {
        if world.rank() == Rank(1) {
            world.receive(&mut [0_u8], Rank(0), Tag(0))?;
            (0..2).for_each(|_| _ = turn.wait());
            let sent = world.send(&[0xff_u8; 24], Rank(0), Tag(1));
            turn.wait();
            return sent;
        }
        world.send(&[0_u8], Rank(1), Tag(0))?;
        // Rank 1 would fail if this rank stopped before it had the message.
        turn.wait();
        let mut inbox = [0_u8; 24];
        // Before it sleeps, a receive posts the request for a wake.
        IS_BROKEN.set(true);
        let receive = AssertUnwindSafe(|| world.receive(&mut inbox, Rank(1), Tag(1)));
        assert!(catch_unwind(receive).is_err());
        (0..2).for_each(|_| _ = turn.wait());
        let failure = world.try_probe(Rank(1), Tag(2)).unwrap_err();
        assert!(failure.to_string().contains("a panic unwound"), "{failure}");
        assert_eq!(inbox, [0; 24]);
        Err(failure)
    });
    assert!(outcome.is_err());
}
