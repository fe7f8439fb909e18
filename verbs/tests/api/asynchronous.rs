//! Waiting in Tokio tasks.

use std::future::{Future, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;
use std::{mem, thread};

use tokio::runtime::Builder;
use tokio::time::timeout;
use verbs::cm::{Connection, Listener, Options};
use verbs::{Access, EventSource, EventType, Peer, QpOptions};

use crate::{PATIENCE, bytes, pair, soft0};

fn run<T>(work: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime
        .block_on(async { timeout(PATIENCE, work).await })
        .unwrap()
}

#[test]
fn cancelled_and_forgotten_waits_lose_no_completion() {
    let (a, mut b) = pair();
    run(async {
        for round in 0..50 {
            b.qp.recv(round.into(), b.pd.allocate(1).unwrap()).unwrap();
            let mut wait = Box::pin(b.cq.wait_async());
            assert!(poll_fn(|task| Poll::Ready(wait.as_mut().poll(task).is_pending())).await);
            a.qp.post(verbs::Request::send(&[round]).unsignalled())
                .unwrap();
            if round % 10 == 0 {
                mem::forget(wait)
            } else {
                drop(wait)
            }
            assert_eq!(bytes(b.cq.wait_async().await.unwrap()), [round]);
        }
    });
}

#[test]
fn a_task_that_waits_for_events_hears_of_a_refused_write() {
    let (a, b) = pair();
    let read_only = b.pd.allocate_exposed(8, Access::REMOTE_READ).unwrap();
    let event = run(async {
        let mut wait = pin!(b.pd.device().wait_event_async());
        assert!(poll_fn(|task| Poll::Ready(wait.as_mut().poll(task).is_pending())).await);
        a.qp.write(0, b"x", read_only.remote()).unwrap();
        wait.await.unwrap()
    });
    assert_eq!(event.kind, EventType::QP_ACCESS_ERR);
    assert_eq!(event.source, EventSource::Qp(b.qp.id()));
}

#[test]
fn a_waiting_task_sleeps_in_whichever_runtime_it_is() {
    let (a, mut b) = pair();
    for _ in 0..2 {
        b.qp.recv(0, b.pd.allocate(4).unwrap()).unwrap();
        let mut polls = 0;
        thread::scope(|threads| {
            threads.spawn(|| {
                thread::sleep(Duration::from_millis(100));
                a.qp.send(0, b"wake").unwrap();
            });
            let mut wait = pin!(b.cq.wait_async());
            let counted = poll_fn(|task| {
                polls += 1;
                wait.as_mut().poll(task)
            });
            assert_eq!(bytes(run(counted).unwrap()), b"wake");
        });
        assert!(polls <= 4, "polled {polls} times");
    }
}

#[test]
fn spawned_tasks_connect_and_disconnect() {
    let device = soft0();
    let listener = Listener::bind(&device, (device.ip_address().unwrap(), 0)).unwrap();
    let address = listener.local_addr();
    let [client, server] = [(); 2].map(|()| Peer::new(&device, QpOptions::new).unwrap());
    run(async {
        let serving = tokio::spawn(async move {
            let (incoming, options) = (
                listener.next_async().await?,
                Options::new().private_data("hi"),
            );
            incoming
                .accept_async(&server.qp, &options)
                .await?
                .wait_disconnect_async()
                .await
        });
        let connection = Connection::connect_async(&client.qp, address, &Options::new()).await;
        assert!(connection.unwrap().private_data().starts_with(b"hi"));
        serving.await.unwrap().unwrap();
    });
}
