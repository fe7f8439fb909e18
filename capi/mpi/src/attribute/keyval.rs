//! Attribute keys, and calling their copy and delete callbacks in C or Fortran.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::{Language, Value};
use crate::error::from_callback;
use crate::lock;
use crate::prelude::*;

pub type CopyFunction =
    unsafe extern "C" fn(c_int, c_int, isize, isize, *mut isize, *mut c_int) -> c_int;
pub type DeleteFunction = unsafe extern "C" fn(c_int, c_int, isize, isize) -> c_int;

/// Functions of `libmpichfort` that call a Fortran callback.
type CopyProxy = unsafe extern "C" fn(
    CopyFunction,
    c_int,
    c_int,
    isize,
    c_int,
    isize,
    *mut isize,
    *mut c_int,
) -> c_int;
type DeleteProxy = unsafe extern "C" fn(DeleteFunction, c_int, c_int, c_int, isize, isize) -> c_int;

/// A key of the program's. It lasts until it is freed and no attribute has it.
pub struct Keyval {
    pub number: c_int,
    /// The null handle of the kind of object that it serves.
    kind: c_int,
    copy: Option<CopyFunction>,
    delete: Option<DeleteFunction>,
    state: isize,
    proxies: OnceLock<(CopyProxy, DeleteProxy)>,
}

struct Registration {
    keyval: Weak<Keyval>,
    /// The program's own reference, until it frees the key.
    owner: Option<Arc<Keyval>>,
}

static KEYVALS: Mutex<BTreeMap<c_int, Registration>> = Mutex::new(BTreeMap::new());

/// The number of the first key: MPICH's bits for an allocated keyval.
const FIRST_NUMBER: c_int = MPI_KEYVAL_INVALID | 0xc000_0000_u32.cast_signed();

fn invalid(number: c_int) -> Error {
    let message =
        format!("{number:#x} is not a key that the program created for this kind of object");
    Error::new(MPI_ERR_KEYVAL, message)
}

impl Keyval {
    pub fn find(number: c_int, kind: c_int) -> Result<Arc<Self>> {
        let keyval = lock(&KEYVALS)
            .get(&number)
            .and_then(|known| known.keyval.upgrade());
        keyval
            .filter(|keyval| keyval.kind == kind)
            .ok_or_else(|| invalid(number))
    }

    /// The value that a duplicate of `object` gets, if any.
    pub fn copy(&self, object: c_int, value: &Value) -> Result<Option<Value>> {
        let Some(function) = self.copy else {
            return Ok(None);
        };
        let (key, state, mut copy, mut flag) = (self.number, self.state, 0, 0);
        // SAFETY: the program gave these functions for this key.
        let (code, language) = unsafe {
            match self.proxies.get() {
                None => {
                    let old = value.for_c();
                    let code = function(object, key, state, old, &mut copy, &mut flag);
                    if copy == old && code == MPI_SUCCESS {
                        return Ok((flag != 0).then(|| value.duplicate()));
                    }
                    (code, Language::C)
                }
                Some((proxy, _)) => {
                    let (language, old) = (value.language as c_int, value.word());
                    let code = proxy(
                        function, object, key, state, language, old, &mut copy, &mut flag,
                    );
                    (code, value.language)
                }
            }
        };
        from_callback(code, "attribute copy")?;
        Ok((flag != 0).then(|| Value::new(copy, language)))
    }

    /// Tells the program that `value` is leaving `object`.
    pub fn delete(&self, object: c_int, value: &Value) -> Result<()> {
        let Some(function) = self.delete else {
            return Ok(());
        };
        let (key, state, language) = (self.number, self.state, value.language as c_int);
        // SAFETY: the program gave these functions for this key.
        let code = unsafe {
            match self.proxies.get() {
                None => function(object, key, value.for_c(), state),
                Some((_, proxy)) => proxy(function, object, key, language, value.word(), state),
            }
        };
        from_callback(code, "attribute delete")
    }
}

type Copier = Option<Function<CopyFunction>>;
type Deleter = Option<Function<DeleteFunction>>;

fn create(kind: c_int, copy: Copier, delete: Deleter, state: isize) -> c_int {
    let mut keyvals = lock(&KEYVALS);
    let number = keyvals
        .last_key_value()
        .map_or(FIRST_NUMBER, |(last, _)| last + 1);
    keyvals.retain(|_, known| known.keyval.strong_count() > 0);
    let (copy, delete) = (copy.map(|copy| copy.0), delete.map(|delete| delete.0));
    let owner = Arc::new(Keyval {
        number,
        kind,
        copy,
        delete,
        state,
        proxies: OnceLock::new(),
    });
    keyvals.insert(
        number,
        Registration {
            keyval: Arc::downgrade(&owner),
            owner: Some(owner),
        },
    );
    number
}

fn free(kind: c_int, variable: &Out<c_int>) -> Result<()> {
    let number = Keyval::find(variable.get(), kind)?.number;
    let owner = lock(&KEYVALS)
        .get_mut(&number)
        .and_then(|known| known.owner.take());
    owner.ok_or_else(|| invalid(number))?;
    variable.set(MPI_KEYVAL_INVALID);
    Ok(())
}

entry! {
    fn MPI_Comm_create_keyval | MPI_Keyval_create(
        copy: Copier as "MPI_Comm_copy_attr_function *copy_fn",
        delete: Deleter as "MPI_Comm_delete_attr_function *delete_fn",
        keyval: Out<c_int>, state: isize as "void *extra_state",
    ) {
        keyval.set(create(MPI_COMM_NULL, copy, delete, state))
    }

    fn MPI_Type_create_keyval(
        copy: Copier as "MPI_Type_copy_attr_function *copy_fn",
        delete: Deleter as "MPI_Type_delete_attr_function *delete_fn",
        keyval: Out<c_int>, state: isize as "void *extra_state",
    ) {
        keyval.set(create(MPI_DATATYPE_NULL, copy, delete, state))
    }

    fn MPI_Win_create_keyval(
        copy: Copier as "MPI_Win_copy_attr_function *copy_fn",
        delete: Deleter as "MPI_Win_delete_attr_function *delete_fn",
        keyval: Out<c_int>, state: isize as "void *extra_state",
    ) {
        keyval.set(create(MPI_WIN_NULL, copy, delete, state))
    }

    fn MPI_Comm_free_keyval | MPI_Keyval_free(keyval: Out<c_int>) { free(MPI_COMM_NULL, &keyval)? }

    fn MPI_Type_free_keyval(keyval: Out<c_int>) { free(MPI_DATATYPE_NULL, &keyval)? }

    fn MPI_Win_free_keyval(keyval: Out<c_int>) { free(MPI_WIN_NULL, &keyval)? }

    #[undeclared]
    fn MPIR_Dup_fn(
        _object: c_int, _keyval: c_int, _state: isize,
        value: isize, copy: Out<isize>, flag: Out<c_int>,
    ) {
        copy.set(value);
        flag.set(true)
    }

    #[undeclared]
    fn MPII_Keyval_set_proxy(
        keyval: c_int, copy: Function<CopyProxy>, delete: Function<DeleteProxy>,
    ) {
        let known = lock(&KEYVALS).get(&keyval).and_then(|known| known.keyval.upgrade());
        known.ok_or_else(|| invalid(keyval))?.proxies.get_or_init(|| (copy.0, delete.0));
    }
}
