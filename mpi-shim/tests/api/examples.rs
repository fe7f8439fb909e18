//! The examples give the right answers.
#![allow(dead_code, reason = "the examples' `main` functions are not called")]

#[path = "../../examples/heat.rs"]
mod heat;
#[path = "../../examples/ring.rs"]
mod ring;
#[path = "../../examples/teams.rs"]
mod teams;

use crate::job;

#[test]
fn the_token_visits_every_rank() {
    assert_eq!(job(1, ring::pass_token), [[0]]);
    assert_eq!(job(4, ring::pass_token)[0], [0, 1, 2, 3]);
}

#[test]
fn the_rod_settles_on_a_straight_line() {
    let rod = job(3, |world| heat::settle(world, 1e-4)).concat();
    for (index, cell) in rod.iter().enumerate() {
        assert!((cell - (index + 1) as f64 / 13.0).abs() < 0.01, "{rod:?}");
    }
}

#[test]
fn each_team_elects_its_best() {
    let outcomes = job(5, |world| {
        teams::elect(world).map(|(team, winner)| (team.size(), winner))
    });
    assert_eq!(outcomes, [(3, 2), (2, 1), (3, 2), (2, 1), (3, 2)]);
}
