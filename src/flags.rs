//! A command-line flag for each setting.

use std::ffi::OsStr;
use std::path::Path;

use cards::Card;
use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use clap::{Arg, ArgMatches, Command};
use settings::{Entry, Settings, TABLE};

/// The settings given as flags. A subcommand takes them with `#[command(flatten)]`.
#[derive(Clone, Debug, Default)]
pub struct SettingFlags(Vec<(&'static Entry, String)>);

impl SettingFlags {
    /// The settings in force: the environment's, overridden by the flags. A card must be readable.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings = Settings::from_env()?;
        for (entry, text) in &self.0 {
            settings.set(entry.name, text)?;
        }
        settings.card.as_deref().map(Card::load).transpose()?;
        Ok(settings)
    }

    /// The name and text of each setting that is given, by flag or by variable, with words in
    /// their plain spelling. The key is left out.
    pub fn chosen(&self) -> Vec<(&'static str, String)> {
        let given = |entry: &'static Entry| {
            let flag = self.0.iter().find(|(flag, _)| flag.name == entry.name);
            let text = flag
                .map(|(_, text)| text.clone())
                .or_else(|| std::env::var(entry.variable).ok());
            let text = text.filter(|text| !text.is_empty())?;
            Some(match entry.choices {
                [] => (entry.name, text),
                _ => (entry.name, text.trim().to_ascii_lowercase()),
            })
        };
        entries().filter_map(given).collect()
    }

    /// The flags as environment variables, for [`std::process::Command::envs`].
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let flags = self.0.iter();
        flags.map(|(entry, text)| (entry.variable, text.as_str()))
    }
}

fn entries() -> impl Iterator<Item = &'static Entry> {
    TABLE.iter().filter(|entry| entry.has_flag())
}

/// A card's file by its whole path, so that a program may change its folder.
fn anchored(card: String) -> String {
    let is_file = Card::built_in_text(&card).is_none() && Path::new(&card).is_file();
    let whole = std::path::absolute(&card).ok().filter(|_| is_file);
    whole
        .and_then(|path| path.into_os_string().into_string().ok())
        .unwrap_or(card)
}

fn flag(entry: &'static Entry) -> Arg {
    let flag = Arg::new(entry.name)
        .long(entry.name)
        .value_name("VALUE")
        .help(entry.help)
        .help_heading("Settings (each is also a variable: --eager-limit is FARSIDE_EAGER_LIMIT)");
    match entry.choices {
        // A bare `--check` must not take the command's name for its value.
        [] if entry.name == "check" => flag
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("on"),
        [] => flag,
        choices => flag.value_parser(Choices(choices)),
    }
}

/// Shows a setting's words in help and completions, and leaves reading them to [`Settings::set`].
#[derive(Clone)]
struct Choices(&'static [&'static str]);

impl TypedValueParser for Choices {
    type Value = String;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        text: &OsStr,
    ) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(PossibleValue::new)))
    }
}

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(entries().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |entry: &'static Entry| {
            let text = matches.get_one(entry.name).cloned()?;
            Some((
                entry,
                if entry.name == "card" {
                    anchored(text)
                } else {
                    text
                },
            ))
        };
        Ok(Self(entries().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
