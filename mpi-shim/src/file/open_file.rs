//! An open file, and the calls on it that move no data.
#![forbid(unsafe_code)]

use std::hash::BuildHasher;
use std::io;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxBuildHasher;

use super::descriptor::Descriptor;
use super::executor::{Executor, Storage};
use super::hints::{Hints, Info};
use super::members::{Members, check_same};
use super::mode::{Direction, Mode};
use super::opening::{self, Opened};
use super::pointers::{Place, Pointers, Whence};
use super::service::Service;
use super::view::{Displacement, View, natural};
use crate::base::locked;
use crate::comm::Comm;
use crate::datatype::Datatype;
use crate::error::{Class, Error, Result};
use crate::types::Status;

/// `MPI_File`. End it with [`File::close`].
pub struct File {
    members: Members,
    mode: Mode,
    service: Arc<Service>,
    settings: Mutex<Settings>,
    pub(super) pointers: Pointers,
    pub(super) executor: Executor,
    /// The split collective call that has begun, and how it went.
    pub(super) split: Mutex<Option<(Direction, Place, Status)>>,
}

/// What the ranks change together, and an access keeps from its start.
#[derive(Clone)]
pub(super) struct Settings {
    pub view: Arc<View>,
    pub hints: Hints,
    pub is_atomic: bool,
}

/// What a rank tells the others of its new view.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ViewOutline {
    /// A hash of the name.
    representation: u64,
    hints: Hints,
}

impl File {
    /// `MPI_File_open`.
    pub fn open(
        service: &Arc<Service>,
        comm: &Comm,
        name: &[u8],
        mode: Mode,
        info: Info,
    ) -> Result<Self> {
        let Opened {
            members,
            background_members,
            storage,
            hints,
            position,
        } = opening::open(comm, name, mode, info)?;
        let pointers = Pointers::new(members.clone(), service.counters.clone());
        pointers.reset(position);
        Ok(Self {
            settings: Mutex::new(Settings {
                view: Arc::new(View::of_bytes()?),
                hints,
                is_atomic: false,
            }),
            executor: Executor::new(storage, members.clone(), background_members),
            service: Arc::clone(service),
            split: Mutex::default(),
            members,
            mode,
            pointers,
        })
    }

    /// `MPI_File_close`.
    pub fn close(self) -> Result<()> {
        self.executor
            .close(self.mode.contains(Mode::DELETE_ON_CLOSE))
    }

    /// A communicator of its ranks.
    pub fn comm(&self) -> &Comm {
        &self.members.0
    }

    /// `MPI_File_get_amode`.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub(super) fn settings(&self) -> Settings {
        locked(&self.settings).clone()
    }

    /// `MPI_File_get_size`.
    pub fn size(&self) -> Result<u64> {
        let Storage { name, descriptor } = self.executor.storage();
        (descriptor.size()).map_err(|cause| name.error("measure", &cause))
    }

    /// `MPI_File_set_size`.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.resize(size, "resize", Descriptor::set_size)
    }

    /// `MPI_File_preallocate`.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.resize(size, "preallocate", Descriptor::preallocate)
    }

    /// Has rank 0 make a `change`, after every rank's earlier accesses and before its later ones.
    fn resize(
        &self,
        size: i64,
        verb: &str,
        change: fn(&Descriptor, u64) -> io::Result<()>,
    ) -> Result<()> {
        let Storage { name, descriptor } = self.executor.settled();
        self.mode.allow(Direction::Write)?;
        self.mode.allow_random_access()?;
        check_same("size", self.members.gather(natural(size, "size"))?)?;
        let outcome = self.members.on_first(|| change(descriptor, size as u64));
        self.members.share_outcome(name, verb, outcome)
    }

    /// `MPI_File_sync`.
    pub fn sync(&self) -> Result<()> {
        self.executor.sync()
    }

    /// `MPI_File_get_info`.
    pub fn hints(&self) -> Hints {
        locked(&self.settings).hints
    }

    /// `MPI_File_set_info`.
    pub fn set_hints(&self, info: Info) -> Result<()> {
        let own = self.hints().amended(info, self.comm().size());
        let all = self.members.gather(Ok(own))?;
        locked(&self.settings).hints = all[0];
        Ok(())
    }

    /// `MPI_File_get_atomicity`.
    pub fn is_atomic(&self) -> bool {
        locked(&self.settings).is_atomic
    }

    /// `MPI_File_set_atomicity`.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        check_same("flag", self.members.gather(Ok(u8::from(is_atomic)))?)?;
        locked(&self.settings).is_atomic = is_atomic;
        Ok(())
    }

    /// `MPI_File_get_view`.
    pub fn view(&self) -> Arc<View> {
        self.settings().view
    }

    /// `MPI_File_set_view`. If it fails on one rank, it changes nothing on any.
    pub fn set_view(
        &self,
        displacement: Displacement,
        etype: &Datatype,
        filetype: &Datatype,
        representation: &[u8],
        info: Info,
    ) -> Result<()> {
        let view = self.resolve(displacement).and_then(|displacement| {
            let representation = self.service.representation(representation)?;
            View::new(displacement, etype, filetype, representation, self.mode)
        });
        let outline = |view: &View| ViewOutline {
            representation: FxBuildHasher.hash_one(view.representation()),
            hints: self.hints().amended(info, self.comm().size()),
        };
        let all = (self.members).gather(view.as_ref().map(outline).map_err(Error::clone))?;
        check_same(
            "data representation",
            all.iter().map(|it| it.representation),
        )?;
        let mut settings = locked(&self.settings);
        (settings.view, settings.hints) = (Arc::new(view?), all[0].hints);
        self.pointers.reset(0);
        Ok(())
    }

    /// The offset in the file at which a new view begins.
    fn resolve(&self, displacement: Displacement) -> Result<i64> {
        // In a sequential file, every rank joins in finding the shared pointer.
        let is_sequential = self.mode.contains(Mode::SEQUENTIAL);
        let shared = is_sequential.then(|| self.pointers.claim(Place::Shared, 0, true));
        match (displacement, shared.transpose()?) {
            (Displacement::Bytes(offset), None) => Ok(offset),
            (Displacement::Current, Some(at)) => Ok(self.view().byte_offset(at as i64)? as i64),
            _ => Err(Error::new(
                Class::Arg,
                "MPI_DISPLACEMENT_CURRENT is for a file with MPI_MODE_SEQUENTIAL, which takes no other",
            )),
        }
    }

    /// `MPI_File_get_position` and `MPI_File_get_position_shared`.
    pub fn position(&self, pointer: Place) -> Result<u64> {
        self.mode.allow_random_access()?;
        self.pointers.claim(pointer, 0, false)
    }

    /// `MPI_File_seek`.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        self.mode.allow_random_access()?;
        self.pointers.seek(offset, whence, self.end_for(whence)?)
    }

    /// `MPI_File_seek_shared`.
    pub fn seek_shared(&self, offset: i64, whence: Whence) -> Result<()> {
        self.mode.allow_random_access()?;
        (self.pointers).seek_shared(offset, whence, self.end_for(whence))
    }

    /// The position of the end of the file, if `whence` needs it.
    fn end_for(&self, whence: Whence) -> Result<u64> {
        match whence {
            Whence::End => self.view().position_at(self.size()?),
            _ => Ok(0),
        }
    }
}
