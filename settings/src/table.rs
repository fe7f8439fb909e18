//! The table of settings, and reading it from the environment.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Once;

use log::LevelFilter;

use crate::value::{self, Value};
use crate::{
    Eager, Error, Io, Link, Progress, Registration, Rendezvous, Rma, Secret, log_to_stderr,
};

/// One row of [`TABLE`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The name that [`Settings::set`] takes, and the flag without its dashes.
    pub name: &'static str,
    /// The environment variable.
    pub variable: &'static str,
    /// What the setting does.
    pub help: &'static str,
    /// The words that it takes, the default first; empty if it takes free text or a number.
    pub choices: &'static [&'static str],
}

impl Entry {
    /// Whether the setting may be a flag. A secret may not, since `ps` would show it.
    pub fn has_flag(&self) -> bool {
        self.name != "key"
    }
}

macro_rules! table {
    ($($field:ident: $stored:ty, $builder:ident($given:ty), $name:literal, $variable:literal,
        $read:path, $help:literal;)*) => {
        /// A value for every setting. `None` leaves the choice to Farside.
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct Settings {
            $(#[doc = $help] pub $field: $stored,)*
            /// Under a card model, which pretended host this is. The openings of `soft0` that have
            /// the same number share one card's queue pairs. MPI sets it; it has no variable.
            pub card_host: u64,
        }

        /// Every setting.
        pub const TABLE: &[Entry] = &[$(Entry {
            name: $name,
            variable: $variable,
            help: $help,
            choices: <$stored>::CHOICES,
        },)*];

        impl Settings {
            $(
                #[doc = $help]
                #[must_use]
                pub fn $builder(mut self, value: $given) -> Self {
                    self.$field = value.into();
                    self
                }
            )*

            /// Sets a setting from text. Its `name` is its flag without the dashes, such as
            /// `eager-limit`, or else `key`.
            pub fn set(&mut self, name: &str, text: &str) -> Result<(), Error> {
                let bad = |variable, expected| Error::BadValue {
                    variable,
                    value: text.into(),
                    expected,
                };
                match name {
                    $($name => self.$field = $read(text).map_err(|e| bad($variable, e))?,)*
                    _ => return Err(Error::UnknownName(name.into())),
                }
                Ok(())
            }
        }
    };
}

table! {
    device: Option<String>, with_device(String), "device", "FARSIDE_DEVICE",
        value::devices,
        "The device to use; by default the best card, or soft0 where there is none. MPI also takes two, such as mlx5_0,soft0: between hosts, and within one";
    card: Option<String>, with_card(String), "card", "FARSIDE_CARD",
        value::card,
        "The card that soft0 acts as: a name that `farside devices` lists, or a TOML file. It makes soft0 the default device";
    check: crate::Check, with_check(crate::Check), "check", "FARSIDE_CHECK",
        Value::parse,
        "Whether soft0 looks for misuse that a card punishes only sometimes: on, off, or rules to leave out, such as no-reuse. It makes soft0 the default device";
    link: Link, with_link(Link), "link", "FARSIDE_LINK",
        Value::parse,
        "What carries soft0's packets";
    io: Io, with_io(Io), "io", "FARSIDE_IO",
        Value::parse,
        "How the tcp link reaches its sockets";
    addr: Option<String>, with_addr(String), "addr", "FARSIDE_ADDR",
        value::address,
        "The IP address or interface that other hosts reach this one at, which also chooses the card; by default a card's own, and loopback for soft0";
    ib_port: Option<u8>, with_ib_port(u8), "ib-port", "FARSIDE_IB_PORT",
        value::number::<_, 1, 255>,
        "The card's port, from 1; by default the first that is active";
    gid_index: Option<u8>, with_gid_index(u8), "gid-index", "FARSIDE_GID_INDEX",
        value::number::<_, 0, 255>,
        "The entry of the port's GID table to send from; by default RoCEv2 over IPv4";
    pkey: Option<u16>, with_pkey(u16), "pkey", "FARSIDE_PKEY",
        value::number::<_, 1, 0xffff>,
        "The key of the InfiniBand partition, such as 0x8001";
    service_level: Option<u8>, with_service_level(u8), "service-level", "FARSIDE_SERVICE_LEVEL",
        value::number::<_, 0, 15>,
        "The InfiniBand service level, or Ethernet priority";
    traffic_class: Option<u8>, with_traffic_class(u8), "traffic-class", "FARSIDE_TRAFFIC_CLASS",
        value::number::<_, 0, 255>,
        "The IP traffic class on RoCE and iWARP: 4 times the DSCP, plus the ECN bits";
    key: Option<Secret>, with_key(Secret), "key", "FARSIDE_KEY",
        Value::parse,
        "The secret that TCP peers must prove; by default per job under MPI, else a per-user file";
    faults: Option<crate::Faults>, with_faults(crate::Faults), "faults", "FARSIDE_FAULTS",
        Value::parse,
        "What soft0 does wrong on purpose, such as drop=0.01,delay=5us,rate=10Gbit,seed=7";
    pcap: Option<PathBuf>, with_pcap(PathBuf), "pcap", "FARSIDE_PCAP",
        Value::parse,
        "A folder in which each process records soft0's traffic for Wireshark";
    eager: Eager, with_eager(Eager), "eager", "FARSIDE_EAGER",
        Value::parse,
        "How MPI carries small messages";
    rendezvous: Rendezvous, with_rendezvous(Rendezvous), "rendezvous", "FARSIDE_RENDEZVOUS",
        Value::parse,
        "How MPI carries large messages";
    rma: Rma, with_rma(Rma), "rma", "FARSIDE_RMA",
        Value::parse,
        "How MPI carries one-sided operations";
    progress: Progress, with_progress(Progress), "progress", "FARSIDE_PROGRESS",
        Value::parse,
        "When MPI makes progress";
    registration: Registration, with_registration(Registration), "registration",
        "FARSIDE_REGISTRATION",
        Value::parse,
        "Whether MPI registers a buffer for each large message, or keeps its registration";
    eager_limit: Option<usize>, with_eager_limit(usize), "eager-limit", "FARSIDE_EAGER_LIMIT",
        value::bytes,
        "The largest MPI message, in bytes such as 8192 or 64k, that is sent without a rendezvous";
    segment_size: Option<usize>, with_segment_size(usize), "segment-size", "FARSIDE_SEGMENT_SIZE",
        value::bytes,
        "The bytes in each pipelined segment of a large MPI message";
    servers: Option<usize>, with_servers(usize), "servers", "FARSIDE_SERVERS",
        value::or_auto,
        "How many hidden ranks serve window memory under the server mapping";
    ranks_per_host: Option<NonZeroU32>, with_ranks_per_host(NonZeroU32), "ranks-per-host",
        "FARSIDE_RANKS_PER_HOST",
        value::or_auto,
        "MPI treats this many consecutive ranks as one host; by default it follows the real hosts";
    stats: Option<PathBuf>, with_stats(PathBuf), "stats", "FARSIDE_STATS",
        Value::parse,
        "A folder in which each MPI rank leaves its counters when it finishes";
    record: Option<PathBuf>, with_record(PathBuf), "record", "FARSIDE_RECORD",
        Value::parse,
        "A folder in which each MPI rank records its calls and messages, for eval to replay";
    log: Option<LevelFilter>, with_log(LevelFilter), "log", "FARSIDE_LOG",
        Value::parse,
        "How much to say on standard error; info explains every failed call and completion";
}

impl Settings {
    /// The names in [`device`](Self::device), in order; none if the choice is left to Farside.
    ///
    /// ```
    /// let settings = settings::Settings::default().with_device("mlx5_0,soft0".into());
    /// assert!(settings.device_names().eq(["mlx5_0", "soft0"]));
    /// ```
    pub fn device_names(&self) -> impl Iterator<Item = &str> {
        let lists = self.device.iter();
        lists.flat_map(|list| list.split(',').map(str::trim))
    }

    /// Reads the `FARSIDE_*` variables; an empty one counts as unset. Starts the log if
    /// `FARSIDE_LOG` asks for it, and warns once on standard error of variables that are unknown.
    pub fn from_env() -> Result<Self, Error> {
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, text)| (lossy(name), lossy(text)));
        let (settings, unknown) = Self::from_variables(variables)?;
        if let Some(level) = settings.log {
            log_to_stderr(level);
        }
        static WARN: Once = Once::new();
        WARN.call_once(|| {
            for name in unknown {
                eprintln!("farside: warning: {name} is not a setting, and is ignored");
            }
        });
        Ok(settings)
    }

    /// The settings in `variables`, and the `FARSIDE_*` names among them that are no setting.
    fn from_variables(
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<(Self, Vec<String>), Error> {
        let (mut settings, mut unknown) = (Self::default(), Vec::new());
        for (name, text) in variables {
            match TABLE.iter().find(|entry| entry.variable == name) {
                Some(_) if text.is_empty() => {}
                Some(entry) => settings.set(entry.name, &text)?,
                None if name.starts_with("FARSIDE_") => unknown.push(name),
                None => {}
            }
        }
        Ok((settings, unknown))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<(Settings, Vec<String>), Error> {
        Settings::from_variables(pairs.iter().map(|&(name, text)| (name.into(), text.into())))
    }

    #[test]
    fn variables_and_builders_set_the_same_things() {
        let (found, _) = read(&[("FARSIDE_LINK", "tcp"), ("FARSIDE_SERVERS", "2")]).unwrap();
        let built = Settings::default().with_link(Link::Tcp).with_servers(2);
        assert_eq!(found, built);
    }

    #[test]
    fn everyday_spellings_mean_what_they_say() {
        for (variable, typed, plain) in [
            ("FARSIDE_LINK", "TCP", "tcp"),
            ("FARSIDE_LINK", " tcp\r", "tcp"),
            ("FARSIDE_LOG", "Info\r", "info"),
            ("FARSIDE_EAGER_LIMIT", "64k", "65536"),
            ("FARSIDE_EAGER_LIMIT", "64 KiB", "65536"),
            ("FARSIDE_EAGER_LIMIT", "512B", "512"),
            ("FARSIDE_SEGMENT_SIZE", "1MB", "1048576"),
            ("FARSIDE_ADDR", "LocalHost", "127.0.0.1"),
            ("FARSIDE_DEVICE", "mlx5_0, soft0\r", "mlx5_0,soft0"),
            (
                "FARSIDE_FAULTS",
                "Rate=1gbit,DELAY=5 US",
                "rate=1Gbit,delay=5us",
            ),
            ("FARSIDE_DEVICE", "auto", ""),
            ("FARSIDE_ADDR", "auto", ""),
            ("FARSIDE_PKEY", "0X8001", "32769"),
            ("FARSIDE_GID_INDEX", "auto", ""),
            ("FARSIDE_EAGER_LIMIT", "AUTO", ""),
            ("FARSIDE_SEGMENT_SIZE", "auto", ""),
            ("FARSIDE_SERVERS", "auto", ""),
            ("FARSIDE_RANKS_PER_HOST", "auto", ""),
            ("FARSIDE_PROGRESS", "auto", ""),
        ] {
            let expected = read(&[(variable, plain)]).unwrap();
            assert_eq!(read(&[(variable, typed)]), Ok(expected), "{typed}");
        }
        let (settings, _) = read(&[("FARSIDE_KEY", "auto"), ("FARSIDE_STATS", "auto")]).unwrap();
        assert_eq!(settings.key, Some(Secret::new("auto")));
        assert_eq!(settings.stats, Some("auto".into()));
    }

    #[test]
    fn values_without_a_plain_meaning_are_refused() {
        for (variable, text, says) in [
            ("FARSIDE_RANKS_PER_HOST", "0", "from 1"),
            ("FARSIDE_SERVICE_LEVEL", "16", "from 0 to 15"),
            ("FARSIDE_IB_PORT", "0", "from 1 to 255"),
            ("FARSIDE_SERVERS", "2k", "a whole number"),
            ("FARSIDE_EAGER_LIMIT", "64q", "64k"),
            ("FARSIDE_EAGER_LIMIT", "-1", "64k"),
            ("FARSIDE_EAGER_LIMIT", "99999999999999G", "64k"),
            ("FARSIDE_DEVICE", "mlx5_0,,soft0", "mlx5_0,soft0"),
        ] {
            let error = read(&[(variable, text)]).unwrap_err().to_string();
            assert!(error.contains(says), "{error}");
        }
    }

    #[test]
    fn a_bad_value_lists_the_good_ones() {
        assert_eq!(
            read(&[("FARSIDE_PROGRESS", "fast")])
                .unwrap_err()
                .to_string(),
            r#"FARSIDE_PROGRESS cannot be "fast": expected one of hybrid, poll, thread"#
        );
    }

    #[test]
    fn unknown_variables_are_reported_and_empty_ones_ignored() {
        let pairs = [("FARSIDE_LNIK", "tcp"), ("FARSIDE_LINK", ""), ("HOME", "/")];
        let expected = (Settings::default(), vec!["FARSIDE_LNIK".into()]);
        assert_eq!(read(&pairs), Ok(expected));
    }

    #[test]
    fn every_variable_is_named_after_its_flag() {
        for entry in TABLE {
            let suffix = entry.name.to_uppercase().replace('-', "_");
            assert_eq!(entry.variable, format!("FARSIDE_{suffix}"));
        }
    }

    #[test]
    fn the_key_is_neither_a_flag_nor_printed() {
        let flagless: Vec<_> = TABLE.iter().filter(|entry| !entry.has_flag()).collect();
        assert_eq!(flagless[0].variable, "FARSIDE_KEY");
        let (settings, _) = read(&[("FARSIDE_KEY", "hunter2")]).unwrap();
        assert!(!format!("{settings:?}").contains("hunter2"));
    }
}
