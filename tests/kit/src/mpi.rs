//! Where the MPI tests run: on plain `soft0`, unless `FARSIDE_DEVICE` or `FARSIDE_CARD` names a card
//! or a model. `FARSIDE_RANKS_PER_HOST` says how many ranks then make a host.

use std::process::Command;

use settings::{Eager, Settings};

use crate::Run;

/// The default settings, but for those that say where the tests run.
pub fn mpi_settings() -> Settings {
    let asked = Settings::from_env().unwrap_or_else(|error| panic!("{error}"));
    let mut settings = Settings::default();
    let software = asked.card.is_none().then(|| "soft0".into());
    settings.device = asked.device.or(software);
    (settings.card, settings.ranks_per_host) = (asked.card, asked.ranks_per_host);
    settings
}

/// Whether the card of `settings` is expected to have what their eager mapping needs.
pub fn is_possible(settings: &Settings) -> bool {
    match (settings.eager, card_of(settings)) {
        (Eager::Write, card) => matches!(card, "soft0" | "connectx6-ib"),
        (Eager::Datagram, _) => !is_iwarp(settings),
        _ => true,
    }
}

/// Whether the card of `settings` is an iWARP one, which has neither datagrams nor atomics.
pub fn is_iwarp(settings: &Settings) -> bool {
    matches!(card_of(settings), "e810-iwarp" | "chelsio-t6" | "siw0")
}

fn card_of(settings: &Settings) -> &str {
    let card = settings.card.as_deref().or(settings.device_names().next());
    card.unwrap_or("soft0")
}

/// `settings`, with `send` in place of an eager mapping that their card lacks.
pub fn made_possible(settings: Settings) -> Settings {
    match is_possible(&settings) {
        true => settings,
        false => settings.with_eager(Eager::Send),
    }
}

/// The same for flags of `farside mpirun`, on the card of [`mpi_settings`].
pub fn possible_flags(flags: &str) -> String {
    let replace = |flags: String, &eager: &Eager| {
        let possible = made_possible(mpi_settings().with_eager(eager)).eager;
        flags.replace(&format!("--eager {eager}"), &format!("--eager {possible}"))
    };
    Eager::ALL.iter().fold(flags.into(), replace)
}

/// Runs the tests of this binary that `arguments` select, under the model of `card`.
#[track_caller]
pub fn passes_under_model(card: &str, ranks_per_host: u32, arguments: &str) {
    let finished = Command::new(std::env::current_exe().expect("the test binary has no path"))
        .args(arguments.split_whitespace())
        .args(["--skip", "under_a_model", "--skip", "every_card"])
        .env_remove("FARSIDE_DEVICE")
        .env("FARSIDE_CARD", card)
        .env("FARSIDE_RANKS_PER_HOST", ranks_per_host.to_string())
        .succeeds_within(1800);
    assert!(!finished.stdout.contains(" 0 passed"), "{finished}");
}

/// Declares the tests of the step `cards`: [`passes_under_model`] with these arguments, for each
/// built-in card, with one and with two ranks on a host.
#[macro_export]
macro_rules! under_every_card {
    ($arguments:expr) => {
        mod every_card {
            $crate::under_every_card!($arguments; connectx6_ib connectx6_roce e810_iwarp chelsio_t6 broadcom_roce);
        }
    };
    ($arguments:expr; $($card:ident)*) => {$(
        #[test]
        #[ignore = "is long"]
        fn $card() {
            for ranks_per_host in [1, 2] {
                let card = stringify!($card).replace('_', "-");
                $crate::passes_under_model(&card, ranks_per_host, $arguments);
            }
        }
    )*};
}
