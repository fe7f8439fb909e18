//! Making and freeing windows and their memory.

use mpi_shim::rma::{self, Window};

use crate::environment::job;
use crate::prelude::*;

const ORDERING: &str = "accumulate_ordering";
const OPERATIONS: &str = "accumulate_ops";
const SINGLE_ELEMENTS: &str = "acc_single_intrinsic";
const SPACED: &str = "alloc_shared_noncontig";

/// A size in bytes.
struct Size(usize);

c_types!(Size = "MPI_Aint");

impl Argument for Size {
    type Raw = isize;

    unsafe fn convert(raw: isize, name: &'static str) -> Result<Self> {
        let negative = |_| Error::new(MPI_ERR_SIZE, format!("`{name}` is negative ({raw})"));
        raw.try_into().map(Self).map_err(negative)
    }
}

/// The bytes in a unit of displacement, which `MPI_WIN_DISP_UNIT` gives as an `int`.
fn unit(given: impl Integer) -> Result<usize> {
    match c_int::try_from(given.wide()) {
        Ok(unit @ 1..) => Ok(unit as usize),
        _ => {
            let message = format!(
                "`disp_unit` is {given}, and must be from 1 to {}",
                c_int::MAX
            );
            Err(Error::new(MPI_ERR_DISP, message))
        }
    }
}

/// `hints`, with the changes that `info` asks for.
fn amended(hints: rma::Hints, info: &Hints) -> rma::Hints {
    let says = |key, value| info.get(key).map(|found| found == value);
    hints
        .with_ordered(says(ORDERING, "none").map_or(hints.ordered, |none| !none))
        .with_same_op(says(OPERATIONS, "same_op").unwrap_or(hints.same_op))
        .with_single_elements(says(SINGLE_ELEMENTS, "true").unwrap_or(hints.single_elements))
}

fn hints_in(info: &Hints) -> rma::Hints {
    amended(rma::Hints::default(), info)
}

/// Gives `window` a handle and its attributes, and returns where this rank's part starts.
fn publish(win: &New<Window>, window: Window) -> Result<Pointer> {
    let win = win.create(window)?;
    let (part, flavor) = (win.own_part(), win.flavor() as c_int);
    let (base, size, unit) = (part.as_ptr(), part.len.cast_signed(), part.unit as c_int);
    attribute::describe_window(win.handle(), base, size, unit, flavor, MPI_WIN_UNIFIED);
    Ok(base)
}

entry! {
    fn MPI_Alloc_mem(size: Size, _info: Hints, baseptr: Out<Pointer>) {
        let process = process()?;
        baseptr.set(job()?.rma().allocate(process.engine(), size.0)?)
    }

    fn MPI_Free_mem(base: Pointer) { job()?.rma().free(base)? }

    #[large_count]
    unsafe fn MPI_Win_create(
        base: Pointer, size: Size, disp_unit: Displacement, info: Hints, comm: Comm, win: New<Window>,
    ) {
        publish(&win, Window::create(&job()?.rma_comm(&comm), base, size.0, unit(disp_unit)?, hints_in(&info))?)?;
    }

    #[large_count]
    fn MPI_Win_allocate(
        size: Size, disp_unit: Displacement, info: Hints, comm: Comm, baseptr: Out<Pointer>,
        win: New<Window>,
    ) {
        baseptr.set(publish(&win, Window::allocate(&job()?.rma_comm(&comm), size.0, unit(disp_unit)?, hints_in(&info))?)?)
    }

    #[large_count]
    fn MPI_Win_allocate_shared(
        size: Size, disp_unit: Displacement, info: Hints, comm: Comm, baseptr: Out<Pointer>,
        win: New<Window>,
    ) {
        let contiguous = info.get(SPACED).is_none_or(|value| value != "true");
        let window = Window::allocate_shared(&job()?.rma_comm(&comm), size.0, unit(disp_unit)?, contiguous, hints_in(&info))?;
        baseptr.set(publish(&win, window)?)
    }

    fn MPI_Win_create_dynamic(info: Hints, comm: Comm, win: New<Window>) {
        publish(&win, Window::dynamic(&job()?.rma_comm(&comm), hints_in(&info))?)?;
    }

    unsafe fn MPI_Win_attach(win: Win, base: Pointer, size: Size) { win.attach(base, size.0)? }

    fn MPI_Win_detach(win: Win, base: ConstPointer) { win.detach(base)? }

    #[large_count]
    fn MPI_Win_shared_query(
        win: Win, rank: Rank, size: Out<isize>, disp_unit: Out<Displacement>, baseptr: Out<Pointer>,
    ) {
        let part = win.shared_part(rank)?;
        size.set(part.len.cast_signed());
        disp_unit.set_size(part.unit);
        baseptr.set(part.as_ptr())
    }

    fn MPI_Win_free(win: Freed<Window>) {
        win.object().check_closed()?;
        // A delete callback may still use the window.
        win.delete_attributes()?;
        win.object().free()?;
        win.free()?;
    }

    fn MPI_Win_get_group(win: Win, group: New<raw::Group>) {
        group.create_group(win.comm().group().clone())?
    }

    fn MPI_Win_set_info(win: Win, info: Hints) { win.set_hints(amended(win.hints(), &info)) }

    fn MPI_Win_get_info(win: Win, info: New<Info>) {
        let hints = win.hints();
        info.create(Info::from_pairs([
            (ORDERING, if hints.ordered { "rar,raw,war,waw" } else { "none" }),
            (OPERATIONS, if hints.same_op { "same_op" } else { "same_op_no_op" }),
            (SINGLE_ELEMENTS, if hints.single_elements { "true" } else { "false" }),
        ]))?;
    }
}
