//! Telling a program how a datatype was made.

use raw::Contents;

use super::{TypeHandle, publish};
use crate::prelude::*;

/// How many integers, addresses, large counts and datatypes there are.
fn lengths(contents: &Contents<raw::Datatype>) -> [usize; 4] {
    let Contents {
        integers,
        addresses,
        large_counts,
        datatypes,
        ..
    } = contents;
    [
        integers.len(),
        addresses.len(),
        large_counts.len(),
        datatypes.len(),
    ]
}

/// The contents, for a call that has no place for large counts.
fn without_large_counts(datatype: Type) -> Result<&'static Contents<raw::Datatype>> {
    let contents = datatype.object().contents();
    let message = "the datatype was made with large counts, so it needs the `_c` form of this call";
    match contents.large_counts.is_empty() {
        true => Ok(contents),
        false => Err(Error::new(MPI_ERR_TYPE, message)),
    }
}

/// Stores all but the large counts. `room` has the capacity of each array, as [`lengths`] orders them.
fn store(
    datatype: Type,
    room: [i64; 4],
    integers: Array<c_int>,
    addresses: Array<isize>,
    datatypes: Array<TypeHandle>,
) -> Result<()> {
    if datatype.named().is_some() {
        return Err(Error::new(
            MPI_ERR_TYPE,
            "a predefined datatype has no contents",
        ));
    }
    let contents = datatype.contents();
    let needed = lengths(contents);
    if room
        .iter()
        .zip(needed)
        .any(|(&room, needed)| room < needed as i64)
    {
        let message = format!(
            "there is room for {room:?} integers, addresses, large counts and datatypes, of {needed:?}"
        );
        return Err(Error::new(MPI_ERR_ARG, message));
    }
    integers.fill(room[0], &contents.integers)?;
    addresses.fill(room[1], &contents.addresses)?;
    for (handle, part) in datatypes
        .edit(needed[3])?
        .iter_mut()
        .zip(&contents.datatypes)
    {
        *handle = publish(part.clone())?;
    }
    Ok(())
}

// The `_c` forms have one more array, so they are not `#[large_count]` twins.
entry! {
    fn MPI_Type_get_envelope(
        datatype: Type, integers: Out<c_int>, addresses: Out<c_int>, datatypes: Out<c_int>,
        combiner: Out<c_int>,
    ) {
        let contents = without_large_counts(datatype)?;
        integers.set_size(contents.integers.len());
        addresses.set_size(contents.addresses.len());
        datatypes.set_size(contents.datatypes.len());
        combiner.set(contents.combiner as c_int)
    }

    fn MPI_Type_get_envelope_c(
        datatype: Type, integers: Out<i64>, addresses: Out<i64>, large_counts: Out<i64>,
        datatypes: Out<i64>, combiner: Out<c_int>,
    ) {
        let outputs = [integers, addresses, large_counts, datatypes];
        for (output, length) in outputs.iter().zip(lengths(datatype.contents())) {
            output.set_size(length);
        }
        combiner.set(datatype.contents().combiner as c_int)
    }

    fn MPI_Type_get_contents(
        datatype: Type, max_integers: c_int, max_addresses: c_int, max_datatypes: c_int,
        integers: Array<c_int>, addresses: Array<isize>, datatypes: Array<TypeHandle>,
    ) {
        without_large_counts(datatype)?;
        let room = [max_integers, max_addresses, 0, max_datatypes].map(i64::from);
        store(datatype, room, integers, addresses, datatypes)?
    }

    fn MPI_Type_get_contents_c(
        datatype: Type, max_integers: i64, max_addresses: i64, max_large_counts: i64,
        max_datatypes: i64, integers: Array<c_int>, addresses: Array<isize>,
        large_counts: Array<i64>, datatypes: Array<TypeHandle>,
    ) {
        let room = [max_integers, max_addresses, max_large_counts, max_datatypes];
        store(datatype, room, integers, addresses, datatypes)?;
        large_counts.fill(max_large_counts, &datatype.contents().large_counts)?
    }
}
