//! Reads an `mpiexec` command line, which clap cannot: long flags have one dash, `-env` has two
//! values, colons separate programs, and a config file holds more of the same.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, Args, Command, FromArgMatches};

use super::arguments::{Arguments, ProgramFlags};
use super::saved_text;

/// Other launchers' names for Farside's settings.
const SETTING_ALIASES: [(&str, &str); 1] = [("iface", "addr")];

/// Parses the words after `mpirun`. `parser` is that subcommand, already built.
pub fn parse(parser: &Command, words: &[OsString]) -> Result<Arguments> {
    let program_parser =
        ProgramFlags::augment_args(Command::new("farside mpirun")).args_override_self(true);
    let mut sorter = Sorter {
        parser,
        program_parser: &program_parser,
        job_flags: Vec::new(),
        programs: Vec::new(),
        config_file: None,
    };
    sorter.read(words)?;
    if let Some(path) = sorter.config_file.take() {
        sorter.read_config_file(&path)?;
    }
    let mut programs = sorter.programs.into_iter().map(Program::words);
    let first = sorter
        .job_flags
        .into_iter()
        .chain(programs.next().unwrap_or_default());
    let mut arguments: Arguments = parse_with(parser, first)?;
    for words in programs {
        arguments.others.push(parse_with(&program_parser, words)?);
    }
    Ok(arguments)
}

/// Exits after printing the help or a mistake, as clap does.
fn parse_with<T: FromArgMatches>(
    parser: &Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<T> {
    let words = std::iter::once("mpirun".into()).chain(words);
    Ok(T::from_arg_matches(
        &parser.clone().get_matches_from(words),
    )?)
}

/// The words between two colons, without the job's flags.
#[derive(Default)]
struct Program {
    flags: Vec<OsString>,
    command: Vec<OsString>,
}

impl Program {
    fn words(self) -> Vec<OsString> {
        [self.flags, vec!["--".into()], self.command].concat()
    }
}

/// Sorts words into the job's flags and each program's, all spelled `--name=value`.
struct Sorter<'a> {
    parser: &'a Command,
    program_parser: &'a Command,
    job_flags: Vec<OsString>,
    programs: Vec<Program>,
    config_file: Option<PathBuf>,
}

impl Sorter<'_> {
    fn read(&mut self, words: &[OsString]) -> Result<()> {
        let (mut words, mut program) = (words.iter(), Program::default());
        while let Some(word) = words.next() {
            if word == ":" {
                self.programs.push(std::mem::take(&mut program));
            } else if !program.command.is_empty() || !word.as_bytes().starts_with(b"-") {
                program.command.push(word.clone());
            } else if word == "--" {
                program.command.extend(words.by_ref().cloned());
            } else {
                self.read_flag(word, &mut words, &mut program)?;
            }
        }
        self.programs.push(program);
        Ok(())
    }

    fn read_flag(
        &mut self,
        word: &OsStr,
        rest: &mut std::slice::Iter<OsString>,
        program: &mut Program,
    ) -> Result<()> {
        let (name, attached) = split_flag(word);
        let Some(flag) = find(self.parser, &name) else {
            bail!("{word:?} is not a flag of this launcher; `farside help mpirun` lists them");
        };
        let long = flag.get_long().unwrap_or_default();
        let mut next = || {
            rest.next()
                .cloned()
                .with_context(|| format!("{word:?} needs a value"))
        };
        let mut value = attached.map(OsString::from);
        if value.is_none() && flag.get_action().takes_values() && !flag.is_require_equals_set() {
            value = Some(next()?);
        }
        if let ("env" | "genv", Some(variable)) = (long, &mut value)
            && name != "x"
            && !variable.as_bytes().contains(&b'=')
        {
            variable.push("=");
            variable.push(next()?);
        }
        if long == "configfile" {
            ensure!(self.config_file.is_none(), "a job has one config file");
            self.config_file = value.map(PathBuf::from);
            return Ok(());
        }
        let mut spelled = OsString::from(format!("--{long}"));
        if let Some(value) = value {
            spelled.push("=");
            spelled.push(value);
        }
        match find(self.program_parser, long) {
            Some(_) => program.flags.push(spelled),
            None => self.job_flags.push(spelled),
        }
        Ok(())
    }

    /// Takes the programs from a file. A program's flags that come without a command, on the
    /// command line or in the file, hold for the programs after them.
    fn read_config_file(&mut self, path: &Path) -> Result<()> {
        ensure!(
            self.programs
                .iter()
                .all(|program| program.command.is_empty()),
            "give the programs in {} or on the command line, not in both",
            path.display()
        );
        let mut whole = String::new();
        let mut lines = saved_text::lines(path)?.into_iter().peekable();
        while let Some((number, line)) = lines.next() {
            let start = line.strip_suffix('\\');
            whole += start.unwrap_or(&line);
            if start.is_none() || lines.peek().is_none() {
                self.read_config_line(&std::mem::take(&mut whole))
                    .with_context(|| format!("{}, line {number}", path.display()))?;
            }
        }
        let mut shared = Vec::new();
        self.programs.retain_mut(|program| {
            if program.command.is_empty() {
                shared.append(&mut program.flags);
            } else {
                program.flags.splice(..0, shared.iter().cloned());
            }
            !program.command.is_empty()
        });
        ensure!(
            !self.programs.is_empty(),
            "{} names no program",
            path.display()
        );
        Ok(())
    }

    fn read_config_line(&mut self, line: &str) -> Result<()> {
        let words = shlex::split(line).context("a quote is not closed")?;
        ensure!(
            !words
                .iter()
                .any(|word| word.contains(char::REPLACEMENT_CHARACTER)),
            "it is not UTF-8"
        );
        self.read(&words.into_iter().map(OsString::from).collect::<Vec<_>>())?;
        ensure!(
            self.config_file.is_none(),
            "a config file cannot name another"
        );
        Ok(())
    }
}

/// The name in `-name`, `--name`, `--name=value` or `-n4`, and the value.
fn split_flag(word: &OsStr) -> (String, Option<&OsStr>) {
    let bytes = word.as_bytes();
    let bytes = bytes.strip_prefix(b"--").unwrap_or(&bytes[1..]);
    let (name, value) = match (bytes, bytes.iter().position(|&byte| byte == b'=')) {
        ([b'n', b'0'..=b'9' | b'+', ..], _) => (&bytes[..1], Some(&bytes[1..])),
        (_, Some(at)) => (&bytes[..at], Some(&bytes[at + 1..])),
        (_, None) => (bytes, None),
    };
    (
        String::from_utf8_lossy(name).into(),
        value.map(OsStr::from_bytes),
    )
}

/// The flag called `name`. Letter case matters only in a name of one letter.
fn find<'a>(parser: &'a Command, name: &str) -> Option<&'a Arg> {
    let alias = SETTING_ALIASES
        .iter()
        .find(|(alias, _)| name.eq_ignore_ascii_case(alias));
    let name = alias.map_or(name, |(_, setting)| setting);
    parser.get_arguments().find(|flag| {
        let mut shorts = flag
            .get_short()
            .into_iter()
            .chain(flag.get_all_short_aliases().unwrap_or_default());
        let mut longs = flag
            .get_long()
            .into_iter()
            .chain(flag.get_all_aliases().unwrap_or_default());
        shorts.any(|short| name.chars().eq([short]))
            || longs.any(|long| name.eq_ignore_ascii_case(long))
    })
}
