//! Tells valgrind what it cannot see. Without valgrind, a request is a few instructions that do nothing.

/// Says that the kernel has filled `len` bytes at `start` with no system call that names them.
#[inline]
pub fn mark_defined(start: *const u8, len: usize) {
    const MAKE_MEM_DEFINED: usize = 0x4d43_0002;
    let request = [MAKE_MEM_DEFINED, start.addr(), len, 0, 0, 0];
    // SAFETY: the rotations add up to whole turns, and the last instruction changes nothing.
    // Valgrind knows the sequence, reads the request, and puts its answer in the other register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") request.as_ptr(), out("rdx") _, options(nostack, readonly),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") request.as_ptr(), out("x3") _, options(nostack, readonly),
        );
    }
}
