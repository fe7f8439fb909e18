//! Active messages.

use std::sync::mpsc::{Sender, channel};

use super::*;

const RECORD: HandlerId = HandlerId(7);

/// Reports each message. It has large payloads placed if their header starts with an odd byte.
struct Recorder {
    seen: Sender<(u32, Vec<u8>, Vec<u8>)>,
    landing: Vec<u8>,
}

impl Handler for Recorder {
    fn handle(&mut self, _: &mut Core, message: ActiveMessage<'_>) {
        let payload = if message.placed {
            std::mem::take(&mut self.landing)
        } else {
            message.payload.to_vec()
        };
        self.seen
            .send((message.source.0, message.header.to_vec(), payload))
            .unwrap();
    }

    fn place(&mut self, _: WorldRank, header: &[u8], len: usize) -> Option<LentMut<'static>> {
        (header[0] % 2 == 1).then(|| {
            self.landing = vec![0; len];
            kept_mut(&mut self.landing)
        })
    }
}

#[test]
fn active_messages_run_in_order_whatever_their_size_even_if_the_handler_is_late() {
    let sizes = [0, 300_000, 300_000, 5, 15_000, 200_000, 0, 8192];
    let message = |index: usize| {
        (
            vec![index as u8; 1 + index * 36],
            pattern(sizes[index], index),
        )
    };
    everywhere(2, |engine| {
        let (seen, messages) = channel();
        let mut recorder = Some(Recorder {
            seen,
            landing: Vec::new(),
        });
        for _ in 0..2 {
            for (rank, index) in
                (0..2).flat_map(|rank| (0..sizes.len()).map(move |index| (rank, index)))
            {
                let (header, payload) = message(index);
                engine
                    .lock()
                    .send_active(WorldRank(rank), RECORD, &header, &payload[..]);
            }
            engine.swap(0u8);
            if let Some(recorder) = recorder.take() {
                engine.lock().set_handler(RECORD, Box::new(recorder));
            }
            let mut next = [0; 2];
            for _ in 0..2 * sizes.len() {
                let (source, header, payload) =
                    engine.wait_until(|_| messages.try_recv().ok()).unwrap();
                assert!(
                    (header, payload) == message(next[source as usize]),
                    "{next:?}"
                );
                next[source as usize] += 1;
            }
            engine.swap(0u8);
        }
    });
}

/// Sends each count back one lower, and reports zero.
struct Countdown(Sender<()>);

impl Handler for Countdown {
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>) {
        match message.header[0].checked_sub(1) {
            Some(lower) => core.send_active(message.source, RECORD, &[lower], Lent::EMPTY),
            None => self.0.send(()).unwrap(),
        }
    }
}

#[test]
fn a_handler_may_reply_and_a_finalizing_rank_still_serves() {
    everywhere(2, |engine| {
        let (zero, reached) = channel();
        engine.lock().set_handler(RECORD, Box::new(Countdown(zero)));
        if engine.me() == 0 {
            for rank in 0..2 {
                engine
                    .lock()
                    .send_active(WorldRank(rank), RECORD, &[21], Lent::EMPTY);
                engine.wait_until(|_| reached.try_recv().ok()).unwrap();
            }
        }
    });
}
