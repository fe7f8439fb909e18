//! Starting and finishing MPI, and the calls that describe the process.

use std::ffi::CStr;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use settings::Settings;

use crate::prelude::*;
use crate::{comm, datatype, op, stdout};

const THREAD_LEVELS: [&str; 4] = [
    "MPI_THREAD_SINGLE",
    "MPI_THREAD_FUNNELED",
    "MPI_THREAD_SERIALIZED",
    "MPI_THREAD_MULTIPLE",
];

struct Started {
    job: raw::Job,
    main_thread: ThreadId,
    thread_level: c_int,
}

static STARTED: OnceLock<Started> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

/// Held by the one thread that ever initializes MPI.
pub struct Starting(());

impl Starting {
    fn claim() -> Result<Self> {
        static CLAIMED: AtomicBool = AtomicBool::new(false);
        match CLAIMED.swap(true, AcqRel) {
            false => Ok(Self(())),
            true => Err(Error::new(
                MPI_ERR_OTHER,
                "MPI can be initialized only once",
            )),
        }
    }
}

#[inline(always)]
fn started() -> Result<&'static Started> {
    match STARTED.get() {
        Some(started) if !FINALIZED.load(Acquire) => Ok(started),
        Some(_) => Err(Error::new(MPI_ERR_OTHER, "called after MPI_Finalize")),
        None => Err(Error::new(MPI_ERR_OTHER, "called before MPI_Init")),
    }
}

/// This rank, between `MPI_Init` and `MPI_Finalize`.
#[inline(always)]
pub fn process() -> Result<&'static Arc<raw::Process>> {
    Ok(job()?.process())
}

/// Its part in the job, for as long.
#[inline(always)]
pub fn job() -> Result<&'static raw::Job> {
    Ok(&started()?.job)
}

/// Writes one line to standard error, in one piece so that ranks do not mix theirs.
pub fn complain(message: &str) {
    let rank = STARTED
        .get()
        .map(|started| format!("rank {}: ", started.job.process().world_rank()));
    let line = format!("farside: {}{message}\n", rank.unwrap_or_default());
    _ = std::io::stderr().write_all(line.as_bytes());
}

/// Ends the whole job.
pub fn abort(code: c_int) -> ! {
    runtime::sanitizer::stop_ignoring();
    match process() {
        Ok(process) => process.abort(code),
        Err(_) => std::process::exit(code),
    }
}

fn initialize(thread_level: c_int) -> Result<()> {
    let Some(level_name) = usize::try_from(thread_level)
        .ok()
        .and_then(|at| THREAD_LEVELS.get(at))
    else {
        return Err(Error::new(
            MPI_ERR_ARG,
            format!("{thread_level} is not a thread level"),
        ));
    };
    let starting = Starting::claim()?;
    stdout::flush_by_line();
    let settings =
        Settings::from_env().map_err(|error| Error::new(MPI_ERR_OTHER, error.to_string()))?;
    let job = raw::Job::start(&settings)?;
    // SAFETY: a C program trusts its ranks, whose library uses a key only for the message it came with.
    unsafe { job.process().engine().keep_remote_keys() };
    if thread_level != MPI_THREAD_MULTIPLE {
        // SAFETY: below that level the program makes one call at a time, and only calls touch it.
        unsafe { Pending::table().serialize() };
    }
    crate::entry::start_observing(job.process(), thread_level == MPI_THREAD_MULTIPLE);
    datatype::predefine(&starting);
    op::predefine(&starting);
    comm::predefine(job.process(), &starting);
    Handle::predefine(MPI_GROUP_EMPTY, raw::Group::empty(), &starting);
    let size = Handle::<raw::Comm>::new(MPI_COMM_WORLD).get()?.size();
    Handle::predefine(MPI_INFO_ENV, describe_launch(size, level_name), &starting);
    STARTED.get_or_init(|| Started {
        job,
        main_thread: thread::current().id(),
        thread_level,
    });
    Ok(())
}

fn describe_launch(size: usize, thread_level: &str) -> Info {
    let command = std::env::args_os().next().unwrap_or_default();
    Info::from_pairs([
        ("command", command.into_vec()),
        ("maxprocs", size.to_string().into()),
        ("host", host_name()),
        ("thread_level", thread_level.into()),
    ])
}

fn finalize() -> Result<()> {
    let process = process()?;
    attribute::delete_all(MPI_COMM_SELF)?;
    attribute::delete_all(MPI_COMM_WORLD)?;
    let outcome = process.finish();
    FINALIZED.store(true, Release);
    comm::forget_all();
    Ok(outcome?)
}

fn host_name() -> Vec<u8> {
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
    fn MPI_Init(_argc: Pointer as "int *argc", _argv: Pointer as "char ***argv") {
        initialize(MPI_THREAD_SINGLE)?
    }

    fn MPI_Init_thread(
        _argc: Pointer as "int *argc", _argv: Pointer as "char ***argv",
        required: c_int, provided: Out<c_int>,
    ) {
        initialize(required)?;
        provided.set(required)
    }

    fn MPI_Finalize() { finalize()? }

    fn MPI_Abort(_comm: Handle<raw::Comm>, code: c_int) {
        complain(&format!("the program called MPI_Abort with code {code}"));
        abort(code)
    }

    fn MPI_Initialized(flag: Out<c_int>) { flag.set(STARTED.get().is_some()) }

    fn MPI_Finalized(flag: Out<c_int>) { flag.set(FINALIZED.load(Acquire)) }

    fn MPI_Query_thread(provided: Out<c_int>) { provided.set(started()?.thread_level) }

    fn MPI_Is_thread_main(flag: Out<c_int>) {
        flag.set(started()?.main_thread == thread::current().id())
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
