//! Memory that several processes of one host map. It has no name, so nothing outlives them.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};
use memmap2::MmapRaw;

/// What another process needs to map a [`SharedMemory`] while its maker keeps it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Invitation {
    process: u32,
    descriptor: i32,
    inode: u64,
}

pub(super) struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// `len` zeroed, page-aligned bytes. The invitation holds until the file is dropped.
    pub fn create(len: usize) -> io::Result<(Self, Invitation, File)> {
        // SAFETY: the name is a terminated string.
        let descriptor =
            unsafe { libc::memfd_create(c"farside-window".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(len as u64)?;
        let invitation = Invitation {
            process: std::process::id(),
            descriptor: file.as_raw_fd(),
            inode: file.metadata()?.ino(),
        };
        Ok((Self(MmapRaw::map_raw(&file)?), invitation, file))
    }

    pub fn open(invitation: Invitation) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", invitation.process, invitation.descriptor);
        // In another PID namespace the same path is a stranger's file.
        if std::fs::metadata(&path)?.ino() != invitation.inode {
            return Err(io::Error::other(format!("{path} is some other file")));
        }
        let file = File::options().read(true).write(true).open(path)?;
        MmapRaw::map_raw(&file).map(Self)
    }

    pub fn address(&self) -> usize {
        self.0.as_mut_ptr().expose_provenance()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
