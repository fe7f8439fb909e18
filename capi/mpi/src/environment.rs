//! The job that calls run in, and the calls that describe the process.

use std::ffi::CStr;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::prelude::*;

/// A job, or none, that any thread may read while another replaces it.
struct JobCell(AtomicPtr<raw::Job>);

impl JobCell {
    const fn empty() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    #[inline(always)]
    fn get(&self) -> Option<&'static raw::Job> {
        // SAFETY: it is null, or `set` made it from such a reference.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn set(&self, job: Option<&'static raw::Job>) {
        let job = job.map_or(std::ptr::null(), std::ptr::from_ref);
        self.0.store(job.cast_mut(), Release);
    }
}

/// The job, while the world or a session is open.
static OPEN: JobCell = JobCell::empty();
/// The job that was last opened.
static LATEST: JobCell = JobCell::empty();

/// Lets calls use `job`.
pub fn open(job: &'static raw::Job) {
    LATEST.set(Some(job));
    OPEN.set(Some(job));
}

/// Refuses the calls that need a job.
pub fn close() {
    OPEN.set(None);
}

/// Held by the one thread that ever makes some of the predefined objects.
pub struct Starting(());

impl Starting {
    /// Succeeds once for each flag.
    pub fn claim(is_claimed: &AtomicBool) -> Result<Self> {
        match is_claimed.swap(true, AcqRel) {
            false => Ok(Self(())),
            true => Err(Error::new(
                MPI_ERR_OTHER,
                "MPI can be initialized only once",
            )),
        }
    }
}

/// This rank, while the world or a session is open.
#[inline(always)]
pub fn process() -> Result<&'static Arc<raw::Process>> {
    Ok(job()?.process())
}

/// Its part in the job, for as long.
#[inline(always)]
pub fn job() -> Result<&'static raw::Job> {
    OPEN.get().ok_or_else(closed)
}

#[cold]
fn closed() -> Error {
    let message = match LATEST.get() {
        Some(_) => "called after MPI_Finalize or the last MPI_Session_finalize",
        None => "called before MPI_Init or MPI_Session_init",
    };
    Error::new(MPI_ERR_OTHER, message)
}

/// Writes one line to standard error, in one piece so that ranks do not mix theirs.
pub fn complain(message: &str) {
    let rank = LATEST
        .get()
        .map(|job| format!("rank {}: ", job.process().world_rank()));
    let line = format!("farside: {}{message}\n", rank.unwrap_or_default());
    _ = std::io::stderr().write_all(line.as_bytes());
}

/// Ends the whole job.
pub fn abort(code: c_int) -> ! {
    runtime::sanitizer::stop_ignoring();
    match LATEST.get() {
        Some(job) => job.process().abort(code),
        None => std::process::exit(code),
    }
}

pub fn host_name() -> Vec<u8> {
    let mut name = [0; MPI_MAX_PROCESSOR_NAME as usize];
    // SAFETY: the buffer is longer than the length given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name)
        .unwrap_or_default()
        .to_bytes()
        .into()
}

/// What `clock_gettime` or `clock_getres` says of the monotonic clock, in seconds.
fn seconds(query: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int) -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: both functions only write the one `timespec`.
    unsafe { query(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

entry! {
    fn MPI_Abort(_comm: Handle<raw::Comm>, code: c_int) {
        complain(&format!("the program called MPI_Abort with code {code}"));
        abort(code)
    }

    fn MPI_Get_version(version: Out<c_int>, subversion: Out<c_int>) {
        version.set(MPI_VERSION);
        subversion.set(MPI_SUBVERSION)
    }

    fn MPI_Get_library_version(version: TextOut, length: Out<c_int>) {
        let text = concat!("Farside ", env!("CARGO_PKG_VERSION"), " (MPI 4.1, MPICH ABI)");
        length.set(version.set(text, MPI_MAX_LIBRARY_VERSION_STRING))
    }

    fn MPI_Get_processor_name(name: TextOut, length: Out<c_int>) {
        length.set(name.set(host_name(), MPI_MAX_PROCESSOR_NAME))
    }

    // The standard gives this call meaning only in a profiling library.
    fn MPI_Pcontrol(_level: c_int as "const int level, ...") {}
}

export! {
    fn MPI_Wtime() -> f64 { seconds(libc::clock_gettime) }

    fn MPI_Wtick() -> f64 { seconds(libc::clock_getres) }
}
