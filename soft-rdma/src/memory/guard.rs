//! Turns a touch of memory that a C program unmapped after registering it into an error.
//!
//! A card pins pages, so such a program does not crash there. Here each touch is a routine whose
//! first instruction is the only one that can fault, and a signal handler makes that routine
//! return a failure. Faults anywhere else go to the handler that was there before.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use provider::{Error, Result as DeviceResult};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MsyncFlags};

use super::Fault;

static INSTALLED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_installed() -> bool {
    INSTALLED.load(Relaxed)
}

pub fn install() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        #[cfg(target_arch = "x86_64")]
        x86::install_handlers();
        INSTALLED.store(true, SeqCst);
    });
}

/// Checks that a range can be read, or written, by faulting it in as pinning it would.
pub fn check_mapped(start: *mut u8, len: usize, write: bool) -> DeviceResult<()> {
    let lead = start.addr() % rustix::param::page_size();
    let (page, len_from_page) = (start.wrapping_sub(lead).cast(), len.saturating_add(lead));
    let advice = if write {
        Advice::LinuxPopulateWrite
    } else {
        Advice::LinuxPopulateRead
    };
    // SAFETY: populating and `msync` change no contents, and fail on what is not mapped.
    let result = unsafe {
        mm::madvise(page, len_from_page, advice).or_else(|errno| {
            let kernel_lacks_advice = mm::madvise(page, 0, advice) == Err(Errno::INVAL);
            if kernel_lacks_advice {
                mm::msync(page, len_from_page, MsyncFlags::ASYNC)
            } else {
                Err(errno)
            }
        })
    };
    result.map_err(|_| {
        let purpose = if write { "writing" } else { "reading" };
        let reason = format!("the {len} bytes at {start:p} are not all mapped for {purpose}");
        Error::new(libc::EFAULT, reason)
    })
}

/// # Safety
/// Both ranges must be valid, unless the guard is installed.
#[inline]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) -> Result<(), Fault> {
    #[cfg(target_arch = "x86_64")]
    if is_installed() {
        // SAFETY: the handlers catch a fault in the routine.
        return unsafe { x86::copy(to, from, 0, len) }
            .into_result()
            .map(drop);
    }
    // SAFETY: the caller's promise. A WRITE to one's own memory may overlap its source.
    unsafe { provider::copy_racing(from, to, len) };
    Ok(())
}

/// # Safety
/// The word must be aligned, and valid unless the guard is installed.
pub unsafe fn compare_swap(word: *mut u64, expected: u64, new: u64) -> Result<u64, Fault> {
    #[cfg(target_arch = "x86_64")]
    if is_installed() {
        // SAFETY: the handlers catch a fault in the routine.
        return unsafe { x86::compare_swap(word, new, expected) }.into_result();
    }
    // SAFETY: the caller's promise.
    let word = unsafe { AtomicU64::from_ptr(word) };
    Ok(word
        .compare_exchange(expected, new, SeqCst, SeqCst)
        .unwrap_or_else(|held| held))
}

/// # Safety
/// As for [`compare_swap`].
pub unsafe fn fetch_add(word: *mut u64, addend: u64) -> Result<u64, Fault> {
    #[cfg(target_arch = "x86_64")]
    if is_installed() {
        // SAFETY: the handlers catch a fault in the routine.
        return unsafe { x86::fetch_add(word, addend) }.into_result();
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { AtomicU64::from_ptr(word) }.fetch_add(addend, SeqCst))
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::naked_asm;
    use std::ffi::c_void;
    use std::sync::OnceLock;

    use super::Fault;

    const SIGNALS: [i32; 2] = [libc::SIGSEGV, libc::SIGBUS];
    static EARLIER: [OnceLock<libc::sigaction>; 2] = [const { OnceLock::new() }; 2];

    /// Returned in `rax` and `rdx`.
    #[repr(C)]
    pub struct Outcome {
        value: u64,
        faulted: u64,
    }

    impl Outcome {
        #[inline]
        pub fn into_result(self) -> Result<u64, Fault> {
            if self.faulted == 0 {
                Ok(self.value)
            } else {
                Err(Fault)
            }
        }
    }

    /// The unused argument puts `len` in `rcx`, and is returned as `faulted`.
    #[unsafe(naked)]
    pub unsafe extern "sysv64" fn copy(
        to: *mut u8,
        from: *const u8,
        zero: u64,
        len: usize,
    ) -> Outcome {
        naked_asm!("rep movsb", "ret")
    }

    #[unsafe(naked)]
    pub unsafe extern "sysv64" fn fetch_add(word: *mut u64, addend: u64) -> Outcome {
        naked_asm!(
            "lock xadd [rdi], rsi",
            "mov rax, rsi",
            "xor edx, edx",
            "ret"
        )
    }

    #[unsafe(naked)]
    pub unsafe extern "sysv64" fn compare_swap(word: *mut u64, new: u64, expected: u64) -> Outcome {
        naked_asm!("mov rax, rdx", "jmp {}", sym exchange)
    }

    #[unsafe(naked)]
    unsafe extern "sysv64" fn exchange() -> Outcome {
        naked_asm!("lock cmpxchg [rdi], rsi", "xor edx, edx", "ret")
    }

    #[unsafe(naked)]
    unsafe extern "sysv64" fn fail() -> Outcome {
        naked_asm!("mov edx, 1", "ret")
    }

    pub fn install_handlers() {
        for (signal, earlier) in SIGNALS.into_iter().zip(&EARLIER) {
            // SAFETY: a zeroed `sigaction` is valid, and `on_fault` has the `SA_SIGINFO` signature.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                earlier.get_or_init(|| action);
                action.sa_sigaction = on_fault as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }

    unsafe extern "C" fn on_fault(signal: i32, info: *mut libc::siginfo_t, state: *mut c_void) {
        // SAFETY: the kernel passes the interrupted thread's registers.
        let registers = unsafe { &mut (*state.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
        let next = &mut registers[libc::REG_RIP as usize];
        let guarded = [
            copy as *const (),
            fetch_add as *const (),
            exchange as *const (),
        ];
        // SAFETY: the kernel passes the signal's details; a positive code marks a real fault.
        let real = unsafe { (*info).si_code } > 0;
        if real
            && guarded
                .iter()
                .any(|routine| routine.addr() == *next as usize)
        {
            *next = (fail as *const ()).addr() as i64;
        } else if let Some(earlier) = EARLIER[usize::from(signal == libc::SIGBUS)].get() {
            // SAFETY: `earlier` is what the program had installed for this signal.
            unsafe { pass_on(earlier, signal, info, state) };
        }
    }

    unsafe fn pass_on(
        action: &libc::sigaction,
        signal: i32,
        info: *mut libc::siginfo_t,
        state: *mut c_void,
    ) {
        type Detailed = unsafe extern "C" fn(i32, *mut libc::siginfo_t, *mut c_void);
        type Plain = unsafe extern "C" fn(i32);
        // SAFETY: `SA_SIGINFO` says which signature the handler has; the other calls are safe in
        // a signal handler.
        unsafe {
            let is_default = matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN);
            if is_default || action.sa_flags & libc::SA_RESETHAND != 0 {
                libc::signal(signal, libc::SIG_DFL);
            }
            match action.sa_sigaction {
                _ if is_default => _ = libc::raise(signal),
                handler if action.sa_flags & libc::SA_SIGINFO != 0 => {
                    std::mem::transmute::<usize, Detailed>(handler)(signal, info, state);
                }
                handler => std::mem::transmute::<usize, Plain>(handler)(signal),
            }
        }
    }

    #[test]
    fn a_touch_of_protected_memory_is_a_fault_and_no_signal() {
        use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

        install_handlers();
        let mut word = 5;
        // SAFETY: the routines are guarded, and `word` is aligned and valid.
        unsafe {
            let page = mmap_anonymous(
                std::ptr::null_mut(),
                4096,
                ProtFlags::empty(),
                MapFlags::PRIVATE,
            );
            let page = page.unwrap();
            assert_eq!(
                copy(page.cast(), [1].as_ptr(), 0, 1).into_result(),
                Err(Fault)
            );
            assert_eq!(fetch_add(page.cast(), 1).into_result(), Err(Fault));
            assert_eq!(compare_swap(page.cast(), 1, 0).into_result(), Err(Fault));
            assert_eq!(fetch_add(&mut word, 2).into_result(), Ok(5));
            assert_eq!(compare_swap(&mut word, 9, 7).into_result(), Ok(7));
            assert!(super::check_mapped(page.cast(), 1, false).is_err());
        }
        assert_eq!(word, 9);
    }
}
