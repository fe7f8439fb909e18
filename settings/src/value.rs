//! How each type of setting is read from text.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;

/// A type that a setting can have.
pub(crate) trait Value: Sized {
    /// Every spelling of a setting that is one of a few words.
    const CHOICES: &'static [&'static str] = &[];

    /// Reads `text`, or describes what would have been accepted.
    fn parse(text: &str) -> Result<Self, String>;
}

impl<T: Value> Value for Option<T> {
    const CHOICES: &'static [&'static str] = T::CHOICES;

    fn parse(text: &str) -> Result<Self, String> {
        T::parse(text).map(Some)
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Value for usize {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| "a whole number".into())
    }
}

impl Value for u8 {
    fn parse(text: &str) -> Result<Self, String> {
        within(text, 0, Self::MAX.into())
    }
}

impl Value for u16 {
    fn parse(text: &str) -> Result<Self, String> {
        within(text, 0, Self::MAX.into())
    }
}

impl Value for NonZeroU32 {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .map_err(|_| "a whole number from 1".into())
    }
}

/// Whether `text` is `word`, in any letter case and with any space around it.
pub(crate) fn means(text: &str, word: &str) -> bool {
    text.trim().eq_ignore_ascii_case(word)
}

/// Reads a setting for which `auto` leaves the choice to Farside.
pub(crate) fn or_auto<T: Value>(text: &str) -> Result<Option<T>, String> {
    (!means(text, "auto")).then(|| T::parse(text)).transpose()
}

/// Reads a number in a range, in decimal or after `0x` in hexadecimal.
fn within<T: TryFrom<u32>>(text: &str, least: u32, most: u32) -> Result<T, String> {
    let text = text.trim().to_ascii_lowercase();
    let number = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let number = number.ok().filter(|number| (least..=most).contains(number));
    (number.and_then(|number| number.try_into().ok()))
        .ok_or_else(|| format!("a whole number from {least} to {most}"))
}

/// Reads a number from `LEAST` to `MOST`, or `auto`.
pub(crate) fn number<T: TryFrom<u32>, const LEAST: u32, const MOST: u32>(
    text: &str,
) -> Result<Option<T>, String> {
    (!means(text, "auto"))
        .then(|| within(text, LEAST, MOST))
        .transpose()
}

/// Reads a size, whose units are powers of 1024, or `auto`.
pub fn bytes(text: &str) -> Result<Option<usize>, String> {
    if means(text, "auto") {
        return Ok(None);
    }
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let size = unit.and_then(|unit| usize::parse(number).ok()?.checked_mul(unit));
    size.map(Some)
        .ok_or_else(|| "a size in bytes, such as 8192, 64k or 1M".into())
}

/// Reads an IP address, an interface, `localhost` or `auto`.
pub(crate) fn address(text: &str) -> Result<Option<String>, String> {
    or_auto(if means(text, "localhost") {
        "127.0.0.1"
    } else {
        text.trim()
    })
}

/// Reads a card's name or file, or `none` or `auto`.
pub(crate) fn card(text: &str) -> Result<Option<String>, String> {
    or_auto(if means(text, "none") {
        "auto"
    } else {
        text.trim()
    })
}

/// Reads a list of device names, or `auto`.
pub(crate) fn devices(text: &str) -> Result<Option<String>, String> {
    let names: Vec<_> = text.split(',').map(str::trim).collect();
    if names.contains(&"") {
        return Err("a device's name, or a list such as mlx5_0,soft0".into());
    }
    or_auto(&names.join(","))
}

impl Value for log::LevelFilter {
    const CHOICES: &'static [&'static str] = &["warn", "off", "error", "info", "debug", "trace"];

    fn parse(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| one_of(Self::CHOICES))
    }
}

pub(crate) fn one_of(choices: &[&str]) -> String {
    format!("one of {}", choices.join(", "))
}

/// A shared secret, which `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Wraps `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The secret itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl Value for Secret {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self::new(text))
    }
}
