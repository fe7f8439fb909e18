//! `MPI_Status`, and the calls that read and write one.

use mpi_shim::Status;

use crate::argument::length;
use crate::prelude::*;

/// `MPI_Status`. Fortran's has the same layout.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CStatus {
    bytes_low: u32,
    /// The lowest bit says whether the operation was cancelled.
    bytes_high_and_cancelled: u32,
    source: c_int,
    tag: c_int,
    pub error: c_int,
}

c_types! {
    CStatus = "MPI_Status";
    GivenStatus = "MPI_Status *";
    StatusOut = "MPI_Status *";
}

impl CStatus {
    pub fn new(status: Status, error: c_int) -> Self {
        Self {
            bytes_low: status.bytes as u32,
            bytes_high_and_cancelled: ((status.bytes >> 32) as u32) << 1
                | u32::from(status.cancelled),
            source: status.source.0,
            tag: status.tag.0,
            error,
        }
    }

    pub fn status(self) -> Status {
        let mut status = Status::EMPTY;
        status.bytes =
            (self.bytes_high_and_cancelled as usize >> 1) << 32 | self.bytes_low as usize;
        status.cancelled = self.bytes_high_and_cancelled & 1 != 0;
        (status.source, status.tag) = (Rank(self.source), Tag(self.tag));
        status
    }
}

/// A status that the call reads, which therefore cannot be `MPI_STATUS_IGNORE`.
pub struct GivenStatus(Out<CStatus>);

impl Argument for GivenStatus {
    type Raw = *mut CStatus;

    unsafe fn convert(raw: Self::Raw, name: &'static str) -> Result<Self> {
        // SAFETY: the contract is the same.
        let given = unsafe { StatusOut::convert(raw, name) }?.0;
        given
            .map(Self)
            .ok_or_else(|| Error::new(MPI_ERR_ARG, format!("`{name}` is MPI_STATUS_IGNORE")))
    }
}

impl GivenStatus {
    fn get(&self) -> Status {
        self.0.get().status()
    }

    fn edit(self, edit: impl FnOnce(&mut Status)) {
        let mut status = self.get();
        edit(&mut status);
        StatusOut(Some(self.0)).set(status);
    }
}

/// Where a status goes, unless the caller ignores it.
pub struct StatusOut(Option<Out<CStatus>>);

impl Argument for StatusOut {
    type Raw = *mut CStatus;

    #[inline(always)]
    unsafe fn convert(raw: Self::Raw, name: &'static str) -> Result<Self> {
        if raw.addr() == STATUS_IGNORE {
            return Ok(Self(None));
        }
        // SAFETY: the contract is the same.
        Ok(Self(Some(unsafe { Out::convert(raw, name) }?)))
    }
}

impl StatusOut {
    /// Stores `status`. A call that completes one operation leaves the error field alone.
    #[inline(always)]
    pub fn set(&self, status: Status) {
        if let Some(out) = &self.0 {
            out.set(CStatus::new(status, out.get().error));
        }
    }

    /// Stores the status of no operation.
    pub fn set_empty(&self) {
        if let Some(out) = &self.0 {
            out.set(CStatus::new(Status::EMPTY, MPI_SUCCESS));
        }
    }

    /// Stores the status that `operation` fills in, even if it fails.
    #[inline(always)]
    pub fn record<R>(&self, operation: impl FnOnce(&mut Status) -> R) -> R {
        let mut status = Status::EMPTY;
        let outcome = operation(&mut status);
        self.set(status);
        outcome
    }
}

entry! {
    #[large_count]
    fn MPI_Get_count(status: Const<GivenStatus>, datatype: Type, count: Out<Count>) {
        count.set(Count::or_undefined(datatype.count_in(status.get().bytes)))
    }

    #[large_count]
    fn MPI_Get_elements | MPI_Get_elements_x(
        status: Const<GivenStatus>, datatype: Type, count: Out<Count>,
    ) {
        count.set(Count::or_undefined(datatype.elements_in(status.get().bytes)))
    }

    #[large_count]
    fn MPI_Status_set_elements | MPI_Status_set_elements_x(
        status: GivenStatus, datatype: Type, count: Count,
    ) {
        let bytes = datatype.bytes_of_elements(length(count, MPI_ERR_COUNT, "count")?);
        status.edit(|status| status.bytes = bytes)
    }

    fn MPI_Test_cancelled(status: Const<GivenStatus>, flag: Out<c_int>) {
        flag.set(status.get().cancelled)
    }

    fn MPI_Status_set_cancelled(status: GivenStatus, flag: bool) {
        status.edit(|status| status.cancelled = flag)
    }
}

/// The calls that read and write a public field.
macro_rules! fields {
    ($($field:ident: $get:ident $set:ident;)*) => {$(entry! {
        fn $get(status: Const<GivenStatus>, $field: Out<c_int>) { $field.set(status.0.get().$field) }

        fn $set(status: GivenStatus, $field: c_int) {
            status.0.set(CStatus { $field, ..status.0.get() })
        }
    })*};
}

fields! {
    source: MPI_Status_get_source MPI_Status_set_source;
    tag: MPI_Status_get_tag MPI_Status_set_tag;
    error: MPI_Status_get_error MPI_Status_set_error;
}

/// The three languages' statuses differ only in their C types.
macro_rules! conversions {
    ($($name:ident($from:literal, $to:literal);)*) => {$(entry! {
        fn $name(from: GivenStatus as $from, to: GivenStatus as $to) { to.0.set(from.0.get()) }
    })*};
}

conversions! {
    MPI_Status_c2f("const MPI_Status *from", "MPI_Fint *to");
    MPI_Status_f2c("const MPI_Fint *from", "MPI_Status *to");
    MPI_Status_c2f08("const MPI_Status *from", "MPI_F08_status *to");
    MPI_Status_f082c("const MPI_F08_status *from", "MPI_Status *to");
    MPI_Status_f2f08("const MPI_Fint *from", "MPI_F08_status *to");
    MPI_Status_f082f("const MPI_F08_status *from", "MPI_Fint *to");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_holds_more_than_four_gibibytes_beside_the_cancelled_bit() {
        let mut status = Status::EMPTY;
        (status.bytes, status.cancelled) = ((5 << 32) + 7, true);
        let stored = CStatus::new(status, MPI_SUCCESS);
        assert_eq!((stored.bytes_low, stored.bytes_high_and_cancelled), (7, 11));
        assert_eq!(stored.status(), status);
    }
}
