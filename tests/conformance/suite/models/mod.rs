//! What a card model enforces beyond the cases. These reach past the safe API's own checks, as a C
//! program would, and each makes the cards that it needs.

mod addresses;
mod connections;
mod limits;
mod requests;

use std::fs;
use std::mem::MaybeUninit;

use verbs::cm::Options;
use verbs::{Device, PathOptions, QpOptions, Rc, Service, Settings, Transport, WcStatus, raw};

use crate::rig::{Side, connect_through_cm, eventually, exchange_addresses};

/// Opens `soft0` as the built-in card `base`, with `changes` in its file.
fn open_as(base: &str, changes: &str) -> Device {
    open_with(base, changes, Settings::default())
}

fn open_with(base: &str, changes: &str, settings: Settings) -> Device {
    let folder = testkit::scratch();
    let file = folder.path().join("card.toml");
    fs::write(&file, format!("format = 1\nextends = {base:?}\n{changes}")).unwrap();
    let settings = settings.with_card(file.to_str().unwrap().into());
    let device = Device::with_settings(&settings).unwrap();
    assert_eq!(device.name(), "soft0");
    device
}

fn side_on<T: Service>(device: &Device) -> Side<T> {
    Side::new(&device.create_pd().unwrap(), |options| options)
}

/// A and B on two such cards, connected by A. Their requests may have 3 segments.
fn pair_as(base: &str, changes: &str) -> (Side, Side) {
    connected([(); 2].map(|()| open_as(base, changes)))
}

fn connected(devices: [Device; 2]) -> (Side, Side) {
    let wide = |options: QpOptions| options.send_segments(3);
    let [mut a, mut b] = devices.map(|device| Side::new(&device.create_pd().unwrap(), wide));
    if a.device().transport() == Transport::IWARP {
        let ends = connect_through_cm(&a.qp, &b.qp, &Options::new(), &Options::new());
        (a.connection, b.connection) = Some(ends).unzip();
    } else {
        exchange_addresses(&a.qp, &b.qp, &PathOptions::new());
    }
    (a, b)
}

/// Posts a request past the safe API, and gives its status, or the `errno` of its refusal. Its
/// memory must be the test's own, and the side must have had no safe request.
fn outcome(side: &Side, request: raw::Request<'_, Rc>) -> Result<WcStatus, i32> {
    let mut space = [MaybeUninit::uninit()];
    // SAFETY: the request borrows only a list of live memory, and has completed on return.
    unsafe {
        let posted = side.qp.post_raw(&mut [request]);
        posted.map_err(|refused| refused.error.errno().unwrap())?;
        Ok(eventually("a completion", || {
            Some(side.cq.poll_raw(&mut space).unwrap().first()?.status())
        }))
    }
}

#[track_caller]
fn assert_fails<T>(outcome: verbs::Result<T>, errno: i32, says: &str) {
    let error = outcome.map(drop).expect_err("it succeeded");
    assert_eq!(error.errno(), Some(errno), "{error}");
    assert!(error.to_string().contains(says), "{error}");
}
