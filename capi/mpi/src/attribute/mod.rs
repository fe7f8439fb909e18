//! Attribute caching on communicators, datatypes and windows.

mod keyval;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicIsize};

use self::keyval::Keyval;
use crate::notes;
use crate::prelude::*;

/// How a value is set or read. The numbers are those that `libmpichfort` passes.
#[derive(Clone, Copy, PartialEq)]
enum Language {
    C = 0,
    FortranAddress = 1,
    FortranInteger = 3,
}

impl Argument for Language {
    type Raw = c_int;

    unsafe fn convert(raw: c_int, _: &'static str) -> Result<Self> {
        Ok(match raw {
            0 => Self::C,
            1 => Self::FortranAddress,
            _ => Self::FortranInteger,
        })
    }
}

/// An attribute's value. C reads one that Fortran set through its address, so it is on the heap.
#[derive(Clone)]
struct Value {
    word: Arc<AtomicIsize>,
    language: Language,
}

impl Value {
    fn new(word: isize, language: Language) -> Self {
        Self {
            word: Arc::new(word.into()),
            language,
        }
    }

    fn duplicate(&self) -> Self {
        Self::new(self.word(), self.language)
    }

    fn word(&self) -> isize {
        self.word.load(Relaxed)
    }

    fn for_c(&self) -> isize {
        // C reads an integer as the low half of the word.
        const { assert!(cfg!(target_endian = "little")) };
        match self.language {
            Language::C => self.word(),
            _ => self.word.as_ptr().expose_provenance().cast_signed(),
        }
    }
}

#[derive(Clone)]
pub struct Attribute {
    key: c_int,
    /// `None` for a predefined key.
    keyval: Option<Arc<Keyval>>,
    value: Value,
}

static LAST_USED_CODE: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

const COMM_KEYS: [c_int; 7] = [
    MPI_TAG_UB,
    MPI_HOST,
    MPI_IO,
    MPI_WTIME_IS_GLOBAL,
    MPI_UNIVERSE_SIZE,
    MPI_LASTUSEDCODE,
    MPI_APPNUM,
];
const WIN_KEYS: [c_int; 5] = [
    MPI_WIN_BASE,
    MPI_WIN_SIZE,
    MPI_WIN_DISP_UNIT,
    MPI_WIN_CREATE_FLAVOR,
    MPI_WIN_MODEL,
];

fn predefine(handle: c_int, key: c_int, word: isize, language: Language) {
    let attribute = Attribute {
        key,
        keyval: None,
        value: Value::new(word, language),
    };
    notes::edit(handle, |notes| notes.attributes.push(attribute));
}

/// Sets the predefined attributes of `MPI_COMM_WORLD`, which every communicator shows.
pub fn describe_world(application: Option<u32>) {
    let values = [
        (MPI_TAG_UB, c_int::MAX),
        (MPI_HOST, MPI_PROC_NULL),
        (MPI_IO, MPI_ANY_SOURCE),
        (MPI_WTIME_IS_GLOBAL, 0),
        (MPI_LASTUSEDCODE, LAST_USED_CODE.load(Relaxed)),
    ];
    let application = application.map(|number| (MPI_APPNUM, number.cast_signed()));
    for (key, value) in values.into_iter().chain(application) {
        predefine(
            MPI_COMM_WORLD,
            key,
            value as isize,
            Language::FortranInteger,
        );
    }
}

/// Sets the predefined attributes of a new window.
pub fn describe_window(
    win: c_int,
    base: Pointer,
    size: isize,
    unit: c_int,
    flavor: c_int,
    model: c_int,
) {
    predefine(
        win,
        MPI_WIN_BASE,
        base.expose_provenance().cast_signed(),
        Language::C,
    );
    predefine(win, MPI_WIN_SIZE, size, Language::FortranAddress);
    for (key, value) in [
        (MPI_WIN_DISP_UNIT, unit),
        (MPI_WIN_CREATE_FLAVOR, flavor),
        (MPI_WIN_MODEL, model),
    ] {
        predefine(win, key, value as isize, Language::FortranInteger);
    }
}

pub fn set_last_used_code(code: c_int) {
    LAST_USED_CODE.store(code, Relaxed);
    if let Some(attribute) = find(MPI_COMM_WORLD, MPI_LASTUSEDCODE) {
        attribute.value.word.store(code as isize, Relaxed);
    }
}

fn find(handle: c_int, key: c_int) -> Option<Attribute> {
    notes::read(handle, |notes| {
        notes
            .attributes
            .iter()
            .find(|known| known.key == key)
            .cloned()
    })
}

/// The attributes that the program has set on `handle`, oldest first.
fn cached(handle: c_int) -> Vec<(Arc<Keyval>, Value)> {
    let all = notes::read(handle, |notes| Some(notes.attributes.clone())).unwrap_or_default();
    all.into_iter()
        .filter_map(|attribute| Some((attribute.keyval?, attribute.value)))
        .collect()
}

fn attach(handle: c_int, keyval: Arc<Keyval>, value: Value) {
    let attribute = Attribute {
        key: keyval.number,
        keyval: Some(keyval),
        value,
    };
    notes::edit(handle, |notes| notes.attributes.push(attribute));
}

/// Deletes an attribute, if it is there. It stays if its callback fails.
fn detach(handle: c_int, keyval: &Keyval) -> Result<()> {
    if let Some(attribute) = find(handle, keyval.number) {
        keyval.delete(handle, &attribute.value)?;
        notes::edit(handle, |notes| {
            notes.attributes.retain(|known| known.key != keyval.number)
        });
    }
    Ok(())
}

/// Deletes the program's attributes from `handle`, newest first.
pub fn delete_all(handle: c_int) -> Result<()> {
    while let Some((keyval, _)) = cached(handle).pop() {
        detach(handle, &keyval)?;
    }
    Ok(())
}

/// Gives the duplicate in `new` the attributes of `original`, or frees it if a callback fails.
pub fn copy_all<T: Object>(original: Ref<T>, new: New<T>) -> Result<()> {
    for (keyval, value) in cached(original.handle()) {
        match keyval.copy(original.handle(), &value) {
            Ok(Some(copy)) => attach(new.get().0, keyval, copy),
            Ok(None) => {}
            Err(error) => return Freed::new(new)?.free().and(Err(error)),
        }
    }
    Ok(())
}

fn set<T: Object>(object: Ref<T>, key: c_int, word: isize, language: Language) -> Result<()> {
    let keyval = Keyval::find(key, T::NULL)?;
    detach(object.handle(), &keyval)?;
    attach(object.handle(), keyval, Value::new(word, language));
    Ok(())
}

fn delete<T: Object>(object: Ref<T>, key: c_int) -> Result<()> {
    detach(object.handle(), &*Keyval::find(key, T::NULL)?)
}

/// Stores the attribute in `value`, and returns whether there is one.
fn get<T: Object>(
    object: Ref<T>,
    key: c_int,
    value: &Out<isize>,
    reader: Language,
) -> Result<bool> {
    // Fortran's number for a predefined key is C's plus one.
    let among = |keys: &[c_int]| {
        keys.iter()
            .copied()
            .find(|&known| key == known || key == known + 1)
    };
    let attribute = match (T::NULL, among(&COMM_KEYS), among(&WIN_KEYS)) {
        (MPI_COMM_NULL, Some(key), _) => find(MPI_COMM_WORLD, key),
        (MPI_WIN_NULL, _, Some(key)) => find(object.handle(), key),
        _ => find(object.handle(), Keyval::find(key, T::NULL)?.number),
    };
    let Some(Attribute { value: found, .. }) = attribute else {
        return Ok(false);
    };
    value.set(if reader == Language::C {
        found.for_c()
    } else {
        found.word()
    });
    Ok(true)
}

/// The calls for one kind of object. Fortran's pass one more argument than C's.
macro_rules! attribute_calls {
    ($type:ty, $($set:ident)|+, $($get:ident)|+, $($delete:ident)|+,
        $fortran_set:ident, $fortran_get:ident) => {
        entry! {
            fn $($set)|+(object: $type, keyval: c_int, value: isize as "void *value") {
                set(object, keyval, value, Language::C)?
            }

            fn $($get)|+(
                object: $type, keyval: c_int, value: Out<isize> as "void *value", flag: Out<c_int>,
            ) {
                flag.set(get(object, keyval, &value, Language::C)?)
            }

            fn $($delete)|+(object: $type, keyval: c_int) { delete(object, keyval)? }

            #[undeclared]
            fn $fortran_set(object: $type, keyval: c_int, value: isize, language: Language) {
                set(object, keyval, value, language)?
            }

            #[undeclared]
            fn $fortran_get(
                object: $type, keyval: c_int, value: Out<isize>, flag: Out<c_int>,
                language: Language,
            ) {
                flag.set(get(object, keyval, &value, language)?)
            }
        }
    };
}

attribute_calls! {
    Comm, MPI_Comm_set_attr | MPI_Attr_put, MPI_Comm_get_attr | MPI_Attr_get,
    MPI_Comm_delete_attr | MPI_Attr_delete, MPII_Comm_set_attr, MPII_Comm_get_attr
}

attribute_calls! {
    Type, MPI_Type_set_attr, MPI_Type_get_attr, MPI_Type_delete_attr,
    MPII_Type_set_attr, MPII_Type_get_attr
}

attribute_calls! {
    Win, MPI_Win_set_attr, MPI_Win_get_attr, MPI_Win_delete_attr,
    MPII_Win_set_attr, MPII_Win_get_attr
}
