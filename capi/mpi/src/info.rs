//! Info objects: ordered pairs of strings.

use std::ffi::c_char;
use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;

use crate::argument::length;
use crate::lock;
use crate::prelude::*;

#[derive(Default)]
pub struct Info(Mutex<Vec<(Vec<u8>, Vec<u8>)>>);

object!(Info, MPI_INFO_NULL, MPI_ERR_INFO, "info object");
c_types!(Info = "MPI_Info"; Hints = "MPI_Info"; Key = "const char *");

impl Info {
    pub fn from_pairs<K: Into<Vec<u8>>, V: Into<Vec<u8>>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let pairs = pairs
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()));
        Self(Mutex::new(pairs.collect()))
    }

    fn copy(&self) -> Self {
        Self::from_pairs(lock(&self.0).clone())
    }

    fn set(&self, key: &[u8], value: &[u8]) {
        let mut pairs = lock(&self.0);
        match pairs.iter_mut().find(|(known, _)| known == key) {
            Some((_, stored)) => *stored = value.into(),
            None => pairs.push((key.into(), value.into())),
        }
    }

    fn value(&self, key: &[u8]) -> Option<Vec<u8>> {
        lock(&self.0)
            .iter()
            .find(|(known, _)| known == key)
            .map(|(_, value)| value.clone())
    }
}

/// An info argument, which may be `MPI_INFO_NULL`.
pub struct Hints(Option<Ref<Info>>);

impl Hints {
    pub const NONE: Self = Self(None);

    pub fn get(&self, key: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.0?.value(key.as_bytes())?).into_owned())
    }

    /// Answers through the info object, if there is one.
    pub fn set(&self, key: &str, value: &str) {
        self.0
            .inspect(|info| info.set(key.as_bytes(), value.as_bytes()));
    }
}

impl Argument for Hints {
    type Raw = c_int;

    unsafe fn convert(raw: c_int, _: &'static str) -> Result<Self> {
        Handle::new(raw).get_or_null().map(Self)
    }
}

/// A key of an allowed length.
struct Key(Vec<u8>);

impl Argument for Key {
    type Raw = <Text as Argument>::Raw;

    unsafe fn convert(raw: Self::Raw, name: &'static str) -> Result<Self> {
        // SAFETY: the contract is the same.
        let key = unsafe { Text::convert(raw, name) }?;
        if key.is_empty() || key.count_bytes() > MPI_MAX_INFO_KEY as usize {
            let message = format!("a key must have 1 to {MPI_MAX_INFO_KEY} characters");
            return Err(Error::new(MPI_ERR_INFO_KEY, message));
        }
        Ok(Self(key.to_bytes().into()))
    }
}

/// `MPI_INFO_ENV`, if there is one yet, with the command and arguments in `words`.
fn describe_command(words: &[Vec<u8>]) -> Info {
    let launch = Handle::<Info>::new(MPI_INFO_ENV).get();
    let info = launch.map(|launch| launch.copy()).unwrap_or_default();
    let set = |key: &[u8], value: &[u8]| {
        info.set(key, &value[..value.len().min(MPI_MAX_INFO_VAL as usize)])
    };
    if let [command, arguments @ ..] = words {
        set(b"command", command);
        if !arguments.is_empty() {
            set(b"argv", &arguments.join(&b' '));
        }
    }
    info
}

entry! {
    unsafe fn MPI_Info_create_env(
        argc: c_int, argv: Array<*mut c_char> as "char *argv[]", info: New<Info>,
    ) {
        let word = |&word| Ok(Text::convert(word, "argv")?.to_bytes().to_vec());
        let words: Vec<_> = match argv.read(argc)? {
            [] => std::env::args_os().map(OsStringExt::into_vec).collect(),
            given => given.iter().map(word).collect::<Result<_>>()?,
        };
        info.create(describe_command(&words))?;
    }

    fn MPI_Info_create(info: New<Info>) { info.create(Info::default())?; }

    fn MPI_Info_dup(info: Ref<Info>, copy: New<Info>) { copy.create(info.copy())?; }

    fn MPI_Info_free(info: Freed<Info>) { info.free()?; }

    fn MPI_Info_set(info: Ref<Info>, key: Key, value: Text) {
        if value.count_bytes() > MPI_MAX_INFO_VAL as usize {
            let message = format!("a value can have at most {MPI_MAX_INFO_VAL} characters");
            return Err(Error::new(MPI_ERR_INFO_VALUE, message));
        }
        info.set(&key.0, value.to_bytes())
    }

    fn MPI_Info_delete(info: Ref<Info>, key: Key) {
        let mut pairs = lock(&info.0);
        let Some(index) = pairs.iter().position(|(known, _)| *known == key.0) else {
            let message = format!("there is no key \"{}\"", key.0.escape_ascii());
            return Err(Error::new(MPI_ERR_INFO_NOKEY, message));
        };
        pairs.remove(index);
    }

    fn MPI_Info_get(info: Ref<Info>, key: Key, valuelen: c_int, value: TextOut, flag: Out<c_int>) {
        length(valuelen, MPI_ERR_ARG, "valuelen")?;
        let found = info.value(&key.0);
        flag.set(found.map(|found| value.set(found, valuelen.saturating_add(1))).is_some())
    }

    // With a `buflen` of 0 the call only measures, and `value` may be null.
    fn MPI_Info_get_string(
        info: Ref<Info>, key: Key, buflen: Out<c_int>, value: Array<u8> as "char *value",
        flag: Out<c_int>,
    ) {
        let room = length(buflen.get(), MPI_ERR_ARG, "buflen")?;
        let found = info.value(&key.0);
        flag.set(found.is_some());
        if let Some(mut found) = found {
            buflen.set_size(found.len() + 1);
            found.truncate(room.saturating_sub(1));
            found.push(0);
            value.fill(room, &found)?;
        }
    }

    fn MPI_Info_get_valuelen(info: Ref<Info>, key: Key, valuelen: Out<c_int>, flag: Out<c_int>) {
        flag.set(info.value(&key.0).map(|found| valuelen.set_size(found.len())).is_some())
    }

    fn MPI_Info_get_nkeys(info: Ref<Info>, count: Out<c_int>) {
        count.set_size(lock(&info.0).len())
    }

    fn MPI_Info_get_nthkey(info: Ref<Info>, n: c_int, key: TextOut) {
        let pairs = lock(&info.0);
        let Some((found, _)) = pairs.get(length(n, MPI_ERR_ARG, "n")?) else {
            let message = format!("there is no key {n} among {}", pairs.len());
            return Err(Error::new(MPI_ERR_ARG, message));
        };
        key.set(found, MPI_MAX_INFO_KEY + 1);
    }
}
