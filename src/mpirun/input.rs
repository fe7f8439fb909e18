//! Gives the launcher's standard input to rank 0.

use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};

/// A file or a pipe is handed over as it is. Only the foreground process group may read a
/// terminal, and each rank has a group of its own, so a terminal is relayed.
pub fn for_first_rank() -> io::Result<Stdio> {
    if !io::stdin().is_terminal() {
        return Ok(Stdio::inherit());
    }
    let (reader, mut writer) = io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        // With this blocked, a launcher in the background gets EIO instead of being stopped.
        let _ = SigSet::from(Signal::SIGTTIN).thread_block();
        while let Err(error) = io::copy(&mut io::stdin(), &mut writer)
            && error.raw_os_error() == Some(libc::EIO)
        {
            std::thread::sleep(Duration::from_millis(200));
        }
    })?;
    Ok(reader.into())
}
