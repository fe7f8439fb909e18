//! Files, with ranks as threads. `tests/mpi_programs` has what needs processes or the C calls.

mod calls;
mod views;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Direction, Displacement, File, Mode, Place, Transfer};
use crate::raw::{Basic, Buffer, Comm, Datatype, Job, Process};
use crate::{Class, Result, engine};

const NEW: Mode = Mode::CREATE.union(Mode::READ_WRITE);

/// One rank of a job whose ranks share the name of a file.
struct Member<'a> {
    job: Job,
    world: Comm,
    rank: usize,
    path: &'a Path,
}

fn job(size: usize, run: impl Fn(&Member) -> Result<()> + Send + Sync + 'static) {
    // Some tests wait outside MPI, where the job's own deadline does not reach.
    testkit::within(200, move || run_job(size, run));
}

fn run_job(size: usize, run: impl Fn(&Member) -> Result<()> + Sync) {
    let folder = testkit::scratch();
    let path = &folder.path().join("file");
    engine::run_threads(size, &testkit::mpi_settings(), |engine| {
        let job = Job::of(Process::new(engine));
        let world = Comm::world(job.process());
        let member = Member {
            rank: world.rank().index(),
            job,
            world,
            path,
        };
        run(&member).unwrap();
        member.job.process().finish().unwrap();
    });
}

impl Member<'_> {
    fn open_at(&self, path: &Path, mode: Mode, hints: &[(&str, &str)]) -> Result<File> {
        let info = |key: &str| Some(hints.iter().find(|it| it.0 == key)?.1.to_string());
        let name = path.as_os_str().as_bytes();
        File::open(self.job.files(), &self.world, name, mode, &info)
    }

    fn open(&self, mode: Mode) -> Result<File> {
        self.open_at(self.path, mode, &[])
    }

    fn barrier(&self) {
        self.world.run(crate::raw::Collective::Barrier).unwrap();
    }

    fn contents(&self) -> Vec<u8> {
        std::fs::read(self.path).unwrap()
    }
}

fn byte() -> &'static Datatype {
    Basic::Byte.datatype()
}

fn set_view(file: &File, displacement: usize, filetype: &Datatype) -> Result<()> {
    filetype.commit();
    let displacement = Displacement::Bytes(displacement as i64);
    file.set_view(displacement, byte(), filetype, b"native", &|_| None)
}

/// An independent call on as many items of `datatype` as `memory` holds.
fn transfer<'a>(
    direction: Direction,
    place: Place,
    memory: &'a mut [u8],
    datatype: &'a Datatype,
) -> Transfer<'a> {
    let count = memory.len() / datatype.extent() as usize;
    Transfer {
        direction,
        place,
        // SAFETY: the items are inside the slice, and every test keeps that until its calls end.
        buffer: unsafe { Buffer::unchecked(memory.as_mut_ptr(), count, datatype) },
        is_collective: false,
    }
}

fn together(transfer: Transfer<'_>) -> Transfer<'_> {
    Transfer {
        is_collective: true,
        ..transfer
    }
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, class: Class) {
    assert_eq!(outcome.err().map(|error| error.class()), Some(class));
}
