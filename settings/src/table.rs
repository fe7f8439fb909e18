//! The table of settings, and reading it from the environment.

use std::path::PathBuf;
use std::sync::Once;

use log::LevelFilter;

use crate::value::Value;
use crate::{Eager, Error, Io, Link, Progress, Rendezvous, Rma, Secret, log_to_stderr};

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
        $help:literal;)*) => {
        /// A value for every setting. `None` leaves the choice to Farside.
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct Settings {
            $(#[doc = $help] pub $field: $stored,)*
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
                    $($name => self.$field = Value::parse(text).map_err(|e| bad($variable, e))?,)*
                    _ => return Err(Error::UnknownName(name.into())),
                }
                Ok(())
            }
        }
    };
}

table! {
    device: Option<String>, with_device(String), "device", "FARSIDE_DEVICE",
        "The device to use; by default the first active hardware device, else soft0";
    link: Link, with_link(Link), "link", "FARSIDE_LINK",
        "What carries soft0's packets";
    io: Io, with_io(Io), "io", "FARSIDE_IO",
        "How the tcp link reaches its sockets";
    addr: Option<String>, with_addr(String), "addr", "FARSIDE_ADDR",
        "The IP address or interface that other hosts reach this one at; by default loopback";
    key: Option<Secret>, with_key(Secret), "key", "FARSIDE_KEY",
        "The secret that TCP peers must prove; by default per job under MPI, else a per-user file";
    faults: Option<crate::Faults>, with_faults(crate::Faults), "faults", "FARSIDE_FAULTS",
        "What soft0 does wrong on purpose, such as drop=0.01,delay=5us,rate=10Gbit,seed=7";
    pcap: Option<PathBuf>, with_pcap(PathBuf), "pcap", "FARSIDE_PCAP",
        "A folder in which each process records soft0's traffic for Wireshark";
    eager: Eager, with_eager(Eager), "eager", "FARSIDE_EAGER",
        "How MPI carries small messages";
    rendezvous: Rendezvous, with_rendezvous(Rendezvous), "rendezvous", "FARSIDE_RENDEZVOUS",
        "How MPI carries large messages";
    rma: Rma, with_rma(Rma), "rma", "FARSIDE_RMA",
        "How MPI carries one-sided operations";
    progress: Progress, with_progress(Progress), "progress", "FARSIDE_PROGRESS",
        "When MPI makes progress";
    eager_limit: Option<usize>, with_eager_limit(usize), "eager-limit", "FARSIDE_EAGER_LIMIT",
        "The largest MPI message, in bytes, that is sent without a rendezvous";
    segment_size: Option<usize>, with_segment_size(usize), "segment-size", "FARSIDE_SEGMENT_SIZE",
        "The bytes in each pipelined segment of a large MPI message";
    servers: Option<usize>, with_servers(usize), "servers", "FARSIDE_SERVERS",
        "How many hidden ranks serve window memory under the server mapping";
    stats: Option<PathBuf>, with_stats(PathBuf), "stats", "FARSIDE_STATS",
        "A folder in which each MPI rank leaves its counters when it finishes";
    log: Option<LevelFilter>, with_log(LevelFilter), "log", "FARSIDE_LOG",
        "How much to say on standard error; info explains every failed call and completion";
}

impl Settings {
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
