//! Objects may be dropped in any order, or forgotten, while requests are outstanding.

use std::any::Any;
use std::mem;
use std::sync::{Mutex, Once};
use std::thread::{self, ThreadId};

use verbs::{Access, ErrorKind, Peer, QpOptions, Rc, WcStatus, WindowType};

use crate::{PATIENCE, bytes, impatient_pair, pair, soft0};

/// The library warns of every destroy that the device refuses, as it does a parent's.
struct Warnings(Mutex<Vec<(ThreadId, String)>>);

static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0
            .lock()
            .unwrap()
            .push((thread::current().id(), record.args().to_string()));
    }

    fn flush(&self) {}
}

fn assert_no_warning(work: impl FnOnce()) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| log::set_logger(&WARNINGS).unwrap());
    log::set_max_level(log::LevelFilter::Warn);
    work();
    let warnings = WARNINGS.0.lock().unwrap().clone();
    let ours = warnings
        .into_iter()
        .find(|(id, _)| *id == thread::current().id());
    assert_eq!(ours, None);
}

/// One of each object, with a bind, a SEND and a receive outstanding.
fn busy_objects(device: &verbs::Device) -> Vec<Box<dyn Any>> {
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(16).unwrap());
    let srq = pd.create_srq(4, 1).unwrap();
    let qp = pd
        .create_qp::<Rc>(&QpOptions::new(&cq).srq(&srq).send_depth(4))
        .unwrap();
    qp.connect(&qp.address().unwrap()).unwrap();
    let mut buffer = pd.allocate_exposed(64, Access::MW_BIND).unwrap();
    let mut window = pd.create_window(WindowType::Type1).unwrap();
    qp.bind(0, &mut window, &buffer, Access::REMOTE_WRITE)
        .unwrap();
    for at in [48, 32] {
        srq.recv(1, buffer.split_off(at)).unwrap();
    }
    qp.send(2, buffer.split_off(16)).unwrap();
    vec![
        Box::new(pd),
        Box::new(cq),
        Box::new(srq),
        Box::new(qp),
        Box::new(buffer),
        Box::new(window),
    ]
}

#[test]
fn each_of_the_720_drop_orders_destroys_everything() {
    let device = soft0();
    assert_no_warning(|| {
        for mut order in 0..720 {
            let mut objects = busy_objects(&device);
            while let len @ 1.. = objects.len() {
                objects.remove(order % len);
                order /= len;
            }
        }
    });
}

#[test]
fn forgetting_any_objects_lets_the_others_go_cleanly() {
    let device = soft0();
    assert_no_warning(|| {
        for forgotten in 0..64 {
            for (index, object) in busy_objects(&device).into_iter().enumerate() {
                if forgotten >> index & 1 == 1 {
                    mem::forget(object);
                }
            }
        }
    });
}

#[test]
fn a_queue_pair_works_after_its_device_domain_and_completion_queue_are_dropped() {
    let (a, mut b) = verbs::pair_between::<Rc>(&soft0(), &soft0(), QpOptions::new).unwrap();
    let Peer { qp, cq, pd, .. } = a;
    let message = pd.allocate_from(b"orphan").unwrap();
    drop((cq, pd));
    b.qp.recv(0, b.pd.allocate(8).unwrap()).unwrap();
    qp.send(0, message).unwrap();
    assert_eq!(bytes(b.complete().unwrap()), b"orphan");
}

#[test]
fn a_forgotten_queue_pair_keeps_its_receive_from_being_reused() {
    let (mut a, b) = pair();
    let Peer { qp, mut cq, pd, .. } = b;
    qp.recv(0, pd.allocate(4096).unwrap()).unwrap();
    mem::forget(qp);
    let later: Vec<_> = (0..16).map(|_| pd.allocate(4096).unwrap()).collect();
    a.qp.send(0, a.pd.allocate_from(&[0xee; 4096]).unwrap())
        .unwrap();
    a.complete().unwrap();
    assert!(later.iter().all(|buffer| buffer[..] == [0; 4096]));
    assert_eq!(bytes(cq.wait(PATIENCE).unwrap()), [0xee; 4096]);
}

#[test]
fn a_dropped_queue_pair_receives_nothing_more() {
    let (mut a, b) = impatient_pair();
    let inbox = b.pd.allocate_exposed(8, Access::empty()).unwrap();
    b.qp.recv(0, inbox.clone()).unwrap();
    drop(b.qp);
    let inbox = inbox.into_local().unwrap();
    a.qp.send(0, b"too late").unwrap();
    assert!(!a.cq.wait(PATIENCE).unwrap().is_ok());
    assert_eq!(inbox[..], [0; 8]);
}

#[test]
fn destroying_a_queue_returns_what_it_held() {
    let (a, _b) = pair();
    a.qp.recv(1, a.pd.allocate(1).unwrap()).unwrap();
    a.qp.send(2, a.pd.allocate_from(b"stalled").unwrap())
        .unwrap();
    let [send, receive] = a.qp.destroy().unwrap().try_into().unwrap();
    assert_eq!(
        (send.id(), send.status(), receive.id()),
        (2, WcStatus::WR_FLUSH_ERR, 1)
    );
    assert_eq!(bytes(send), b"stalled");

    let srq = a.pd.create_srq(4, 1).unwrap();
    srq.recv(3, a.pd.allocate(1).unwrap()).unwrap();
    assert_eq!(srq.clone().destroy().unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(srq.destroy().unwrap()[0].id(), 3);
}
