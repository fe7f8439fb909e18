//! Errors, the codes that stand for them in C, and the classes and codes that programs add.
//!
//! A code that Farside returns is a class in the low byte and a serial number above it, by which
//! `MPI_Error_string` finds the message.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use crate::lock;
use crate::prelude::*;

const CLASS_BITS: u32 = 8;
const CLASS_MASK: c_int = (1 << CLASS_BITS) - 1;
/// Older codes keep their class but lose their message.
const MESSAGES_KEPT: usize = 1024;

/// The culprit of an operation that has no communicator, window, file or session.
pub const NO_OBJECT: c_int = MPI_COMM_NULL;

pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. One pointer wide, so that success costs nothing to return.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    code: c_int,
    message: String,
    /// The communicator or window whose error handler is to run.
    culprit: Option<c_int>,
}

impl Error {
    /// `code` is a class, or whatever a callback of the program's returned.
    #[cold]
    pub fn new(code: c_int, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            code,
            message: message.into(),
            culprit: None,
        }))
    }

    /// Blames `culprit`, unless the error blames something already.
    #[inline]
    pub fn or_on(mut self, culprit: Option<c_int>) -> Self {
        self.0.culprit = self.0.culprit.or(culprit);
        self
    }

    /// Converts an error of `mpi-shim`, and blames `culprit`.
    #[inline(always)]
    pub fn on(culprit: c_int) -> impl FnOnce(mpi_shim::Error) -> Self {
        move |error| Self::from(error).or_on(Some(culprit))
    }

    pub fn code(&self) -> c_int {
        self.0.code
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn culprit(&self) -> Option<c_int> {
        self.0.culprit
    }

    /// The code that `call` returns for this error.
    pub fn publish(&self, call: &str) -> c_int {
        let Some(class) = standard_class(self.code()) else {
            return self.code();
        };
        let mut recent = lock(&RECENT);
        let serial = recent.back().map_or(0, |(code, _)| code >> CLASS_BITS);
        let code =
            (serial % ((MPI_ERR_LASTCODE >> CLASS_BITS) - 1) + 1) << CLASS_BITS | class.value;
        if recent.len() == MESSAGES_KEPT {
            recent.pop_front();
        }
        recent.push_back((code, format!("{call}: {} ({})", self.message(), class.name)));
        code
    }
}

impl From<mpi_shim::Error> for Error {
    #[cold]
    fn from(error: mpi_shim::Error) -> Self {
        Self::new(error.class() as c_int, error.to_string())
    }
}

/// Turns what a callback of the program's returned into a result.
pub fn from_callback(code: c_int, callback: &str) -> Result<()> {
    match code {
        MPI_SUCCESS => Ok(()),
        _ => Err(Error::new(
            code,
            format!("the {callback} callback returned {code}"),
        )),
    }
}

/// The latest codes with their messages, oldest first.
static RECENT: Mutex<VecDeque<(c_int, String)>> = Mutex::new(VecDeque::new());

/// A code or class that the program has added. A class is its own class.
struct Added {
    class: c_int,
    string: Vec<u8>,
}

/// By code. They lie above `MPI_ERR_LASTCODE`.
static ADDED: Mutex<BTreeMap<c_int, Added>> = Mutex::new(BTreeMap::new());

fn standard_class(class: c_int) -> Option<&'static Constant> {
    let is_class = |name: &str| name.starts_with("MPI_ERR_") || name == "MPI_SUCCESS";
    let mut classes = CONSTANTS.iter().filter(|constant| is_class(constant.name));
    classes.find(|constant| constant.value == class && class != MPI_ERR_LASTCODE)
}

/// The class of `code`. Low numbers that only later standards name are classes too.
pub fn class_of(code: c_int) -> c_int {
    match code {
        ..0 => MPI_ERR_UNKNOWN,
        0..MPI_ERR_LASTCODE => code & CLASS_MASK,
        MPI_ERR_LASTCODE => code,
        _ => lock(&ADDED)
            .get(&code)
            .map_or(MPI_ERR_UNKNOWN, |added| added.class),
    }
}

pub fn string_of(code: c_int) -> Vec<u8> {
    if let Some(added) = lock(&ADDED).get(&code) {
        return added.string.clone();
    }
    let recent = lock(&RECENT)
        .iter()
        .find(|(known, _)| *known == code)
        .cloned();
    let string = match (recent, standard_class(class_of(code))) {
        (Some((_, message)), _) => message,
        (None, Some(class)) => format!("{} ({})", class.meaning, class.name),
        (None, None) => format!("error {code}"),
    };
    string.into_bytes()
}

fn last_code(added: &BTreeMap<c_int, Added>) -> c_int {
    added
        .last_key_value()
        .map_or(MPI_ERR_LASTCODE, |(&code, _)| code)
}

/// Adds a code of `class`, or one that is its own class.
fn add(class: Option<c_int>) -> c_int {
    let mut added = lock(&ADDED);
    let code = last_code(&added) + 1;
    let (class, string) = (class.unwrap_or(code), Vec::new());
    added.insert(code, Added { class, string });
    attribute::set_last_used_code(code);
    code
}

fn never_added(noun: &str, code: c_int) -> Error {
    Error::new(
        MPI_ERR_ARG,
        format!("the program has not added the {noun} {code}"),
    )
}

fn set_string(code: c_int, string: &[u8]) -> Result<()> {
    let mut added = lock(&ADDED);
    added
        .get_mut(&code)
        .ok_or_else(|| never_added("code", code))?
        .string = string.into();
    Ok(())
}

/// Removes a class or a code that has no string.
fn remove(code: c_int, is_class: bool) -> Result<()> {
    let mut added = lock(&ADDED);
    if added
        .get(&code)
        .is_none_or(|found| (found.class == code) != is_class)
    {
        return Err(never_added(if is_class { "class" } else { "code" }, code));
    }
    if let Some((member, _)) = added
        .range(code + 1..)
        .find(|(_, other)| other.class == code)
    {
        let message = format!("the class {code} still has the code {member}");
        return Err(Error::new(MPI_ERR_ARG, message));
    }
    if !added[&code].string.is_empty() {
        let message = format!("the code {code} still has its string");
        return Err(Error::new(MPI_ERR_ARG, message));
    }
    added.remove(&code);
    attribute::set_last_used_code(last_code(&added));
    Ok(())
}

entry! {
    fn MPI_Error_class(code: c_int, class: Out<c_int>) { class.set(class_of(code)) }

    fn MPI_Error_string(code: c_int, string: TextOut, length: Out<c_int>) {
        length.set(string.set(string_of(code), MPI_MAX_ERROR_STRING))
    }

    fn MPI_Add_error_class(class: Out<c_int>) { class.set(add(None)) }

    fn MPI_Add_error_code(class: c_int, code: Out<c_int>) {
        if class_of(class) != class {
            return Err(Error::new(MPI_ERR_ARG, format!("{class} is not an error class")));
        }
        code.set(add(Some(class)))
    }

    fn MPI_Add_error_string(code: c_int, string: Text) { set_string(code, string.to_bytes())? }

    fn MPI_Remove_error_class(class: c_int) { remove(class, true)? }

    fn MPI_Remove_error_code(code: c_int) { remove(code, false)? }

    fn MPI_Remove_error_string(code: c_int) { set_string(code, b"")? }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_keeps_its_class_after_its_message_is_forgotten() {
        let code = Error::new(MPI_ERR_RANK, "no rank 9").publish("MPI_Send");
        assert_eq!(string_of(code), b"MPI_Send: no rank 9 (MPI_ERR_RANK)");
        for _ in 0..MESSAGES_KEPT {
            Error::new(MPI_ERR_TAG, "").publish("MPI_Recv");
        }
        assert_eq!(class_of(code), MPI_ERR_RANK);
        assert_eq!(string_of(code), b"invalid rank (MPI_ERR_RANK)");
    }
}
