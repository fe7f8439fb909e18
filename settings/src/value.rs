//! How each type of setting is read from text.

use std::fmt;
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
        text.parse().map_err(|_| "a whole number".into())
    }
}

impl Value for log::LevelFilter {
    const CHOICES: &'static [&'static str] = &["warn", "off", "error", "info", "debug", "trace"];

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| one_of(Self::CHOICES))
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
