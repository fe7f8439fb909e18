//! Reads a `results.json` that a person has edited: comments, and keywords in any letter case.

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use settings::Link;

/// `text` with its `//` and `#` lines blank. A JSON string cannot span lines, so none is touched.
pub fn without_comments(text: &str) -> String {
    let is_comment = |line: &str| line.starts_with("//") || line.starts_with('#');
    let lines = text.split_inclusive('\n');
    lines
        .map(|line| {
            if is_comment(line.trim_start()) {
                "\n"
            } else {
                line
            }
        })
        .collect()
}

/// Reads a word that is written in lower case.
pub fn keyword<'de, D: Deserializer<'de>, T: DeserializeOwned>(source: D) -> Result<T, D::Error> {
    let word = String::deserialize(source)?.trim().to_lowercase();
    T::deserialize(word.into_deserializer())
}

/// Reads one of `soft0`'s links, or else a device's name, whose case matters.
pub fn link<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    let text = String::deserialize(source)?;
    let mut links = Link::ALL.iter().map(|link| link.as_str());
    let link = links.find(|link| link.eq_ignore_ascii_case(text.trim()));
    Ok(link.unwrap_or(text.trim()).into())
}
