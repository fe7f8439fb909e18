//! The guarded routines for x86-64, and the handler that makes one return when it faults.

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

/// Every routine is this long, so that the handler can tell whether a fault lies in one.
const ROUTINE_LEN: usize = 192;

/// The body of a routine. It must leave the stack and the saved registers alone.
macro_rules! routine {
    ($($line:literal,)*) => {
        naked_asm!("9:", $($line,)* ".org 9b + {}, 0xcc", const ROUTINE_LEN)
    };
}

/// The unused argument puts `len` in `rcx`, and is returned as `faulted`. `rep movsb` is slow to start,
/// so short copies do without it. One word is stored once.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn copy(to: *mut u8, from: *const u8, zero: u64, len: usize) -> Outcome {
    routine!(
        "cmp rcx, 8",
        "jb 4f",
        "ja 2f",
        "mov rax, [rsi]",
        "mov [rdi], rax",
        "ret",
        "2:",
        "cmp rcx, 256",
        "ja 5f",
        // Whole words from the front, and then the last word.
        "mov r8, [rsi + rcx - 8]",
        "lea r9, [rdi + rcx - 8]",
        "3:",
        "mov rax, [rsi]",
        "mov [rdi], rax",
        "add rsi, 8",
        "add rdi, 8",
        "cmp rdi, r9",
        "jb 3b",
        "mov [r9], r8",
        "ret",
        "4:",
        "jrcxz 6f",
        "5:",
        "rep movsb",
        "6:",
        "ret",
    )
}

/// As [`copy`], for at least one whole, aligned cache line of `to`. Nothing beyond the end is prefetched,
/// as the peer may be using it.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn stream(
    to: *mut u8,
    from: *const u8,
    zero: u64,
    len: usize,
) -> Outcome {
    routine!(
        "2:",
        "cmp rcx, 1024",
        "jbe 3f",
        "prefetcht0 [rsi + 1024]",
        "3:",
        "movdqu xmm0, [rsi]",
        "movdqu xmm1, [rsi + 16]",
        "movdqu xmm2, [rsi + 32]",
        "movdqu xmm3, [rsi + 48]",
        "movntdq [rdi], xmm0",
        "movntdq [rdi + 16], xmm1",
        "movntdq [rdi + 32], xmm2",
        "movntdq [rdi + 48], xmm3",
        "add rsi, 64",
        "add rdi, 64",
        "sub rcx, 64",
        "jnz 2b",
        "sfence",
        "ret",
    )
}

#[unsafe(naked)]
pub unsafe extern "sysv64" fn fetch_add(word: *mut u64, addend: u64) -> Outcome {
    routine!(
        "lock xadd [rdi], rsi",
        "mov rax, rsi",
        "xor edx, edx",
        "ret",
    )
}

#[unsafe(naked)]
pub unsafe extern "sysv64" fn compare_swap(word: *mut u64, new: u64, expected: u64) -> Outcome {
    routine!(
        "mov rax, rdx",
        "lock cmpxchg [rdi], rsi",
        "xor edx, edx",
        "ret",
    )
}

/// Returns in place of a routine, which may have left streaming stores unfinished.
#[unsafe(naked)]
unsafe extern "sysv64" fn fail() -> Outcome {
    naked_asm!("sfence", "mov edx, 1", "ret")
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
        compare_swap as *const (),
        stream as *const (),
    ];
    // SAFETY: the kernel passes the signal's details; a positive code marks a real fault.
    let real = unsafe { (*info).si_code } > 0;
    if real
        && guarded
            .iter()
            .any(|routine| (*next as usize).wrapping_sub(routine.addr()) < ROUTINE_LEN)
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
        let mut valid = [0u8; 1024];
        let valid = valid.as_mut_ptr().add(valid.as_ptr().align_offset(64));
        for (to, from) in [(page.cast(), valid), (valid, page.cast())] {
            for len in [1, 8, 9, 256, 257] {
                assert_eq!(copy(to, from, 0, len).into_result(), Err(Fault));
            }
            assert_eq!(stream(to, from, 0, 128).into_result(), Err(Fault));
        }
        assert_eq!(fetch_add(page.cast(), 1).into_result(), Err(Fault));
        assert_eq!(compare_swap(page.cast(), 1, 0).into_result(), Err(Fault));
        assert_eq!(fetch_add(&mut word, 2).into_result(), Ok(5));
        assert_eq!(compare_swap(&mut word, 9, 7).into_result(), Ok(7));
        assert!(super::check_mapped(page.cast(), 1, false).is_err());
    }
    assert_eq!(word, 9);
}

#[test]
fn both_copies_move_exactly_their_range_at_any_length_and_alignment() {
    let mut random = fastrand::Rng::with_seed(1);
    let source: Vec<u8> = (0..2000).map(|_| random.u8(1..)).collect();
    for len in (0..300).chain(1200..1300) {
        let [to, from] = [(); 2].map(|()| random.usize(..128));
        let mut expected = vec![0; 2000];
        expected[to..][..len].copy_from_slice(&source[from..][..len]);
        let (mut copied, mut streamed) = (vec![0u8; 2000], vec![0u8; 2000]);
        // SAFETY: the ranges lie in the vectors.
        unsafe {
            let from = source.as_ptr().add(from);
            copy(copied.as_mut_ptr().add(to), from, 0, len);
            super::stream(streamed.as_mut_ptr().add(to), from, len).unwrap();
        }
        assert!(copied == expected && streamed == expected, "{len} bytes");
    }
}
