//! Debian's own binaries on `soft0` acting as a card.

use testkit::{Run, free_port};

use crate::DEADLINE;
use crate::place::{Listener, Place};
use crate::scenarios::PROGRAM;

in_places!([shm confined]: infiniband_needs_no_gid);
in_places!([shm]: roce_refuses_a_program_that_names_no_gid iwarp_needs_the_cm);
in_places!([shm]: the_cm_gives_each_cards_statuses_and_timer);

fn as_card(card: &str, line: &str) -> String {
    format!("env FARSIDE_CARD={card} {line}")
}

fn pingpong(place: &Place, card: &str, program: &str) {
    let port = free_port();
    let line = as_card(card, &format!("{program} -n 50 -p {port}"));
    let server = place.serve(&line, Listener::Tcp(port));
    for side in place.call(&format!("{line} 127.0.0.1"), server) {
        assert!(
            !side.says("50 iters in").stderr.contains("warning"),
            "{side}"
        );
    }
}

fn rping(place: &Place, card: &str) {
    let line = as_card(card, "rping -a 127.0.0.1 -C 5 -S 4000 -V");
    let server = place.serve(&format!("{line} -s"), Listener::Cm);
    place.call(&format!("{line} -c -v"), server)[1].says("rdma-ping-4:");
}

fn udaddy(place: &Place, card: &str) {
    let line = as_card(card, "udaddy");
    let server = place.serve(&line, Listener::Cm);
    place.call(&format!("{line} -s 127.0.0.1"), server)[1].says("data transfers complete");
}

/// The client of `ibv_rc_pingpong` with `options`, whose server must fail and say `cause`.
fn assert_pingpong_fails(place: &Place, card: &str, options: &str, cause: &str) {
    let port = free_port();
    let line = as_card(card, &format!("ibv_rc_pingpong {options} -p {port}"));
    let server = place.serve(&line, Listener::Tcp(port));
    let mut client = place.run(format!("{line} 127.0.0.1").split_whitespace());
    assert!(!client.finishes_within(DEADLINE).status.success());
    let server = server.finishes_within(DEADLINE);
    server.says("Failed to modify QP to RTR").says(cause);
}

fn devinfo(place: &Place, card: &str) -> testkit::Finished {
    let mut command = place.farside();
    command.args(["run", "--card", card, "--", "ibv_devinfo", "-v"]);
    command.succeeds_within(DEADLINE)
}

fn infiniband_needs_no_gid(place: &Place) {
    let card = "connectx6-ib";
    devinfo(place, card)
        .says("link_layer:\t\tInfiniBand")
        .says("ATOMIC_HCA");
    for kind in ["rc", "uc", "ud", "srq"] {
        pingpong(place, card, &format!("ibv_{kind}_pingpong"));
    }
    rping(place, card);
    udaddy(place, card);
}

fn roce_refuses_a_program_that_names_no_gid(place: &Place) {
    let card = "broadcom-roce";
    assert_pingpong_fails(place, card, "", "needs a GID");
    for program in [
        "ibv_rc_pingpong -g 0",
        "ibv_rc_pingpong -g 3",
        "ibv_ud_pingpong -g 3",
    ] {
        pingpong(place, card, program);
    }
    rping(place, card);
    udaddy(place, card);
}

fn iwarp_needs_the_cm(place: &Place) {
    let card = "e810-iwarp";
    devinfo(place, card).says("iWARP (1)").says("ATOMIC_NONE");
    assert_pingpong_fails(place, card, "-g 0", "only the connection manager");
    rping(place, card);
    // Its client posts a receive just after the server has disconnected.
    let line = as_card(
        "chelsio-t6",
        &format!("ib_write_bw -R -F -n 100 -p {}", free_port()),
    );
    let server = place.serve(&line, Listener::Cm);
    place.call(&format!("{line} 127.0.0.1"), server)[1].says("BW average");
}

fn the_cm_gives_each_cards_statuses_and_timer(place: &Place) {
    for (card, says) in [
        (
            "connectx6-roce",
            "no listener 8, by peer 28, min_rnr_timer 0",
        ),
        ("e810-iwarp", "no listener -104, by peer -111"),
    ] {
        let mut command = place.run([
            PROGRAM.as_os_str(),
            "print_reject_statuses_and_rnr_timer".as_ref(),
        ]);
        command
            .env("FARSIDE_CARD", card)
            .succeeds_within(DEADLINE)
            .says(says);
    }
}
