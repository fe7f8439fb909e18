//! The application's active messages.

use std::sync::{Arc, Mutex};

use super::*;
use crate::{ActiveMessages, Handler};

#[test]
fn messages_run_in_order_whatever_their_size_and_are_replied_to() {
    const LENS: [usize; 6] = [0, 1, 100_000, 2, 5000, 3];
    under_every_mapping(3, |world| {
        let messages = ActiveMessages::new(world)?;
        let replies = Arc::new(Mutex::new(vec![Vec::new(); world.size()]));
        let kept = Arc::clone(&replies);
        let keep = messages.register(move |reply| {
            let sum: &[u64] = bytemuck::cast_slice(reply.payload());
            kept.lock().unwrap()[reply.source().index()].extend_from_slice(sum);
        })?;
        let add_up = messages.register(move |message| {
            let sum: u64 = bytemuck::cast_slice::<_, u64>(message.payload())
                .iter()
                .sum();
            message.reply(keep, &[sum]).unwrap();
        })?;
        for len in LENS {
            for rank in 0..world.size() {
                messages.send(Rank::from(rank), add_up, &vec![1_u64; len])?;
            }
        }
        messages.flush()?;
        assert_eq!(
            *replies.lock().unwrap(),
            vec![LENS.map(|len| len as u64); 3]
        );
        messages.free()
    });
}

#[test]
fn a_flood_in_both_directions_is_all_handled_by_the_fence() {
    under_every_mapping(2, |world| {
        let messages = ActiveMessages::new(world)?;
        let handled = Arc::new(Mutex::new(0));
        let counted = Arc::clone(&handled);
        let count = messages.register(move |_| *counted.lock().unwrap() += 1)?;
        let echo = messages.register(move |message| {
            let payload = message.payload();
            message.reply(count, payload).unwrap();
        })?;
        (0..3000).try_for_each(|_| messages.send(neighbours(world).0, echo, &[0_u8; 200]))?;
        messages.fence()?;
        assert_eq!(*handled.lock().unwrap(), 3000);
        messages.free()
    });
}

#[test]
fn a_handler_may_only_reply_and_not_to_a_reply() {
    job(1, &on(Link::Shm, Rma::Native), |world| {
        let messages = Arc::new(ActiveMessages::new(world)?);
        let refusals = Arc::new(Mutex::new(Vec::new()));
        let (inner, kept) = (Arc::downgrade(&messages), Arc::clone(&refusals));
        let again = messages.register(move |message| {
            let itself = Handler::from_index(0);
            let sent = inner.upgrade().unwrap().send(Rank(0), itself, b"");
            let outcomes = [sent, message.reply(itself, b"")];
            kept.lock()
                .unwrap()
                .push(outcomes.map(|it| it.err().map(|error| error.class())));
        })?;
        assert_fails(messages.send(Rank(1), again, b""), Class::Rank);
        assert_fails(
            messages.send(Rank(0), Handler::from_index(1), b""),
            Class::Arg,
        );
        messages.send(Rank(0), again, b"")?;
        messages.wait_until(|| refusals.lock().unwrap().len() == 2)?;
        let expected = [
            [Some(Class::Other), None],
            [Some(Class::Other), Some(Class::Arg)],
        ];
        assert_eq!(*refusals.lock().unwrap(), expected);
        messages.fence()
    });
}
