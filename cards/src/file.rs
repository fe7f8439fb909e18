//! Reading and writing card files, and the built-in ones.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::{Card, validate};

/// The version of the file format that this release reads and writes.
pub const FORMAT: u32 = 1;
/// The longest file that is read; a real one has a few thousand bytes.
const MOST_BYTES: u64 = 1 << 20;

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../built-in/", $name, ".toml")))),*]
    };
}

const BUILT_IN: [(&str, &str); 5] = built_in!(
    "connectx6-ib",
    "connectx6-roce",
    "e810-iwarp",
    "chelsio-t6",
    "broadcom-roce"
);

/// The names of the built-in cards.
pub fn built_in_names() -> [&'static str; 5] {
    BUILT_IN.map(|(name, _)| name)
}

/// A card cannot be read. The text names the file, the line and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// What is wrong with a text, and where.
struct Problem(Range<usize>, String);

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Self {
        Self(error.span().unwrap_or_default(), error.message().into())
    }
}

impl Card {
    /// The file of the built-in card called `name`, with its sources.
    pub fn built_in_text(name: &str) -> Option<&'static str> {
        let is_named = |(known, _): &(&str, _)| known.eq_ignore_ascii_case(name.trim());
        BUILT_IN.into_iter().find(is_named).map(|(_, text)| text)
    }

    /// The built-in card called `name`, or else the one in the file of that name.
    pub fn load(name: &str) -> Result<Self, Error> {
        if let Some(text) = Self::built_in_text(name) {
            return Self::parse(name, text);
        }
        let mut text = String::new();
        let read =
            File::open(name).and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text));
        match read {
            Ok(len) if len as u64 <= MOST_BYTES => Self::parse(name, &text),
            Ok(_) => Err(Error(format!("card file {name} is longer than 1 MiB"))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error(format!(
                "the card {name:?} is neither a file nor one of {}",
                built_in_names().join(", ")
            ))),
            Err(error) => Err(Error(format!("cannot read card file {name}: {error}"))),
        }
    }

    /// Reads `text`, which errors call `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        read(text).map_err(|Problem(span, reason)| {
            let before = text.as_bytes().iter().take(span.start);
            let index = before.filter(|&&byte| byte == b'\n').count();
            let line = text.lines().nth(index).unwrap_or_default().trim();
            let shown = line.chars().take_while(|&c| c == '\t' || !c.is_control());
            let (number, line) = (index + 1, String::from_iter(shown.take(100)));
            Error(format!(
                "card file {name}, line {number} (`{line}`): {reason}"
            ))
        })
    }

    /// Its file, with every key.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a card has only values that TOML has")
    }
}

fn read(text: &str) -> Result<Card, Problem> {
    let own = DeTable::parse(text)?;
    // First, since a later format may have other keys.
    check_format(own.get_ref())?;
    let mut whole = own.clone();
    if let Some(base) = own.get_ref().get("extends") {
        let Some(text) = base.get_ref().as_str().and_then(Card::built_in_text) else {
            let names = built_in_names().join(", ");
            let reason = format!("extends must name a built-in card: one of {names}");
            return Err(Problem(base.span(), reason));
        };
        inherit(whole.get_mut(), DeTable::parse(text)?.into_inner());
    }
    let card = Card::deserialize(Deserializer::from(whole))?;
    let own = DeValue::Table(own.into_inner());
    validate::card(&card).map_err(|mistake| {
        let span = mistake.keys.iter().find_map(|key| span_of(&own, key));
        Problem(span.unwrap_or_default(), mistake.reason)
    })?;
    Ok(card)
}

fn check_format(table: &DeTable<'_>) -> Result<(), Problem> {
    let Some(value) = table.get("format") else {
        let reason = format!("a card file starts with `format = {FORMAT}`");
        return Err(Problem(0..0, reason));
    };
    let number = value.get_ref().as_integer();
    let reason = match number.and_then(|n| u64::from_str_radix(n.as_str(), n.radix()).ok()) {
        Some(format) if format == FORMAT.into() => return Ok(()),
        Some(format @ 1..) => {
            format!("format {format} is newer than this release of Farside, which reads {FORMAT}")
        }
        _ => format!("format must be the number {FORMAT}"),
    };
    Err(Problem(value.span(), reason))
}

/// Adds to `table` whatever only `base` has. Tables are joined key by key, and lists are not.
fn inherit<'a>(table: &mut DeTable<'a>, base: DeTable<'a>) {
    for (key, value) in base {
        match table.get_mut(&key).map(Spanned::get_mut) {
            None => _ = table.insert(key, value),
            Some(own) => {
                if let (DeValue::Table(own), DeValue::Table(base)) = (own, value.into_inner()) {
                    inherit(own, base);
                }
            }
        }
    }
}

/// Where the value of a dotted key is, in which a number is an index into a list.
fn span_of(within: &DeValue<'_>, key: &str) -> Option<Range<usize>> {
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    let value = match first.parse::<usize>() {
        Ok(index) => within.get(index),
        Err(_) => within.get(first),
    }?;
    match rest {
        "" => Some(value.span()),
        _ => span_of(value.get_ref(), rest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Memlock;

    const START: &str = "format = 1\nextends = \"connectx6-ib\"\n";

    #[test]
    fn each_built_in_card_reads_and_is_written_back_the_same() {
        for name in built_in_names() {
            let card = Card::load(name).unwrap();
            assert!(
                card.costs.is_some() && card.memlock == Memlock(None),
                "{name}"
            );
            assert_eq!(Card::parse(name, &card.to_toml()), Ok(card));
        }
    }

    #[test]
    fn a_file_changes_only_what_it_names() {
        let changes = "memlock = \"8 MiB\"\n[port]\nipoib = false\n[rounding]\ncq.times = 2\n";
        let mut expected = Card::load("connectx6-ib").unwrap();
        expected.extends = Some("connectx6-ib".into());
        (expected.memlock, expected.port.ipoib) = (Memlock(Some(8 << 20)), false);
        expected.rounding.cq.times = 2;
        assert_eq!(Card::parse("x", &[START, changes].concat()), Ok(expected));
    }

    #[test]
    fn a_file_reads_the_same_however_an_editor_saves_it() {
        let text = Card::built_in_text(" Chelsio-T6\r").unwrap();
        for saved in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('\n', " \t\n"),
            text.trim_end().into(),
        ] {
            assert_eq!(Card::parse("x", &saved), Card::load("chelsio-t6"));
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let range = "[[costs.range]]\nverbs = [\"send\"]\nlatency_us = 1\noverhead_us = 1\n\
            gap_ns_per_byte = 1\n";
        for (rest, line, says) in [
            ("[limits]\nmax_qps = 3", 4, "unknown field `max_qps`"),
            ("\n[limit]", 4, "unknown field `limit`"),
            ("[limits]\n\nmax_qp = \"3\"", 5, "invalid type"),
            ("limits = 3", 3, "invalid type"),
            ("[limits]\nmax_qp = -3", 4, "-3"),
            ("[limits]\nmax_cq = 1\nmax_qp = 0", 5, "from 1 to 16777216"),
            ("[limits]\nmax_qp = 1\nmax_qp = 2", 5, "duplicate"),
            ("port.mtu = 1500", 3, "256, 512"),
            ("memlock = \"lots\"", 3, "8 MiB"),
            ("memlock = -1", 3, "unlimited"),
            ("fabric = \"ethernet\"", 3, "`roce`"),
            ("fabric = \"iwarp\"", 3, "cannot have features.ud"),
            ("rounding.cq = { times = 0 }", 3, "rounding.cq.times"),
            ("[port\nmtu = 1024", 3, "]"),
            ("[costs]\nassumed = [\"all\"]", 4, "no figure"),
            (range, 3, "missing field `gap_us`"),
            (&format!("{range}gap_us = nan"), 8, "gap_us must be"),
            (&format!("{range}gap_us = 1e308"), 8, "from 0 to 1e12"),
            (
                &format!("{range}gap_us = 1\nfrom_bytes = 9"),
                9,
                "start at 0",
            ),
        ] {
            let error = Card::parse("x.toml", &[START, rest].concat())
                .unwrap_err()
                .0;
            let place = format!("card file x.toml, line {line} ");
            assert!(error.starts_with(&place) && error.contains(says), "{error}");
        }
    }

    #[test]
    fn the_format_and_the_base_are_checked_first() {
        for (text, says) in [
            ("", "line 1 (``): a card file starts with `format = 1`"),
            (
                "novelty = 1\nformat = 2",
                "line 2 (`format = 2`): format 2 is newer",
            ),
            ("format = \"1\"", "must be the number 1"),
            (
                "format = 1\nextends = \"cx7\"",
                "line 2 (`extends = \"cx7\"`): extends must",
            ),
            ("format = 1\nfabric = \"roce\"", "missing field `limits`"),
        ] {
            let error = Card::parse("x", text).unwrap_err().0;
            assert!(error.contains(says), "{error}");
        }
    }

    #[test]
    fn what_is_no_card_file_is_refused_with_the_cause() {
        for (name, says) in [
            ("connectx6", "nor one of connectx6-ib, connectx6-roce"),
            ("/", "directory"),
            ("/dev/zero", "longer than 1 MiB"),
        ] {
            let error = Card::load(name).unwrap_err().0;
            assert!(error.contains(says), "{error}");
        }
    }
}
