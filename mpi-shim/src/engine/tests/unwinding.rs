//! A panic that unwinds through the engine leaves no buffer with it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;

use super::*;

const TRAP: HandlerId = HandlerId(9);

struct Calling<F>(F);

impl<F: FnMut() + Send> Handler for Calling<F> {
    fn handle(&mut self, _: &mut Core, _: ActiveMessage<'_>) {
        self.0();
    }
}

#[test]
fn a_blocking_receive_that_unwinds_has_given_up_its_buffer() {
    let turn = Barrier::new(2);
    run_threads(2, &defaults().with_progress(Progress::Poll), |engine| {
        engine.swap(0u8);
        if engine.me() == 1 {
            engine
                .lock()
                .send_active(WorldRank(0), TRAP, &[], Lent::EMPTY);
            turn.wait();
            let _ = engine.send(at(0, 1), [0xff; 24][..].into(), SendMode::Standard);
            turn.wait();
            return;
        }
        let mut buffer = [0; 24];
        engine
            .lock()
            .set_handler(TRAP, Box::new(Calling(|| panic!("on purpose"))));
        let receive = || engine.recv(at(1, 1), buffer.as_mut_slice().into());
        assert!(catch_unwind(AssertUnwindSafe(receive)).is_err());
        (0..2).for_each(|_| _ = turn.wait());
        let failure = engine.progress().unwrap_err();
        assert_eq!(failure.to_string(), "a panic unwound through an MPI call");
        assert_eq!(buffer, [0; 24]);
    });
}

#[test]
fn a_call_made_while_another_panic_unwinds_does_not_stop_the_rank() {
    struct Swapper<'a>(&'a Engine);

    impl Drop for Swapper<'_> {
        fn drop(&mut self) {
            self.0.swap(0u8);
        }
    }

    job(2, &defaults(), |engine| {
        let unwind = || {
            let _swapper = Swapper(engine);
            std::panic::resume_unwind(Box::new(()))
        };
        assert!(catch_unwind(AssertUnwindSafe(unwind)).is_err());
        assert_eq!(engine.swap(engine.me()), 1 - engine.me());
    });
}

#[test]
fn a_handler_that_calls_the_engine_panics_and_does_not_hang() {
    let engine = std::sync::Arc::new(run_threads(1, &defaults(), |engine| engine).remove(0));
    let inner = std::sync::Arc::downgrade(&engine);
    let reenter = Calling(move || drop(inner.upgrade().unwrap().progress()));
    engine.lock().set_handler(TRAP, Box::new(reenter));
    engine
        .lock()
        .send_active(engine.rank(), TRAP, &[], Lent::EMPTY);
    let panic = catch_unwind(AssertUnwindSafe(|| engine.progress())).unwrap_err();
    assert!(
        panic
            .downcast_ref::<&str>()
            .unwrap()
            .contains("made an MPI call")
    );
}
