//! A rank's file: a signature, blocks that each start with their length, and the signature again.
//! The first block holds the [`Header`], and the others [`Event`]s, in `postcard`'s encoding.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Event, Header};

/// Its last byte is the version of the format.
const SIGNATURE: &[u8; 8] = b"farside2";
/// A block is written once it has this many bytes.
const BLOCK: usize = 64 << 10;
/// The bytes of a block's length.
const PREFIX: usize = size_of::<u32>();

/// Why a record cannot be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot read the record {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error(
        "the record {0} is cut short: its rank did not return from MPI_Finalize, or its disk was full"
    )]
    Truncated(PathBuf),
    #[error("{0} is damaged, or is not a record of this version of Farside")]
    Damaged(PathBuf),
}

fn path_of(folder: &Path, rank: u32) -> PathBuf {
    folder.join(format!("rank-{rank}.record"))
}

/// Writes a record, and holds at most a block of it. Dropping it leaves the file cut short.
pub struct Writer {
    file: File,
    /// Room for the length, and then the entries so far.
    block: Vec<u8>,
    /// Nothing is written after the first.
    error: Option<io::Error>,
}

impl Writer {
    /// Starts the rank's file in `folder`, in place of any earlier one.
    pub fn create(folder: &Path, header: &Header) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let file = File::create(path_of(folder, header.rank))?;
        let mut writer = Self {
            file: runtime::streams::lift(file.into()).into(),
            block: vec![0; PREFIX],
            error: None,
        };
        writer.file.write_all(SIGNATURE)?;
        writer.encode(header);
        writer.write_block();
        writer.error.take().map_or(Ok(writer), Err)
    }

    /// Adds an event. [`Self::finish`] reports any failure.
    #[inline]
    pub fn write(&mut self, event: &Event) {
        self.encode(event);
        if self.block.len() >= BLOCK {
            self.write_block();
        }
    }

    /// Makes the record whole.
    pub fn finish(mut self) -> io::Result<()> {
        self.write_block();
        self.error
            .map_or_else(|| self.file.write_all(SIGNATURE), Err)
    }

    #[inline]
    fn encode(&mut self, entry: &impl Serialize) {
        let encoded = postcard::serialize_with_flavor(entry, Append(&mut self.block));
        encoded.expect("a vector takes any entry");
    }

    #[cold]
    fn write_block(&mut self) {
        let len = (self.block.len() - PREFIX) as u32;
        self.block[..PREFIX].copy_from_slice(&len.to_le_bytes());
        if self.error.is_none() {
            self.error = self.file.write_all(&self.block).err();
        }
        self.block.truncate(PREFIX);
    }
}

/// Encodes onto the end of a vector.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most numbers take one byte or two, for which a call of `memcpy` costs the most.
        match *bytes {
            [first] => self.0.push(first),
            [first, second] => self.0.extend([first, second]),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Reads a record a block at a time. It keeps no file open, so a job may have any number of ranks.
#[derive(Clone, Debug)]
pub struct Reader {
    path: PathBuf,
    /// Where the next block starts, and where the last one ends.
    offset: u64,
    end: u64,
    block: Vec<u8>,
    /// How much of the block has been decoded.
    taken: usize,
}

impl Reader {
    /// Opens the file of `rank` in `folder`, if it is whole.
    pub fn open(folder: &Path, rank: u32) -> Result<(Header, Self), Error> {
        let path = path_of(folder, rank);
        let len = std::fs::metadata(&path).map_err(|it| Error::Unreadable(path.clone(), it))?;
        let mut reader = Self {
            path,
            offset: SIGNATURE.len() as u64,
            end: len.len().saturating_sub(SIGNATURE.len() as u64),
            block: Vec::new(),
            taken: 0,
        };
        if reader.end < reader.offset {
            return Err(Error::Truncated(reader.path));
        } else if reader.bytes_at(0, SIGNATURE.len())? != SIGNATURE {
            return Err(reader.damaged());
        } else if reader.bytes_at(reader.end, SIGNATURE.len())? != SIGNATURE {
            return Err(Error::Truncated(reader.path));
        }
        let header = reader.decode()?.ok_or_else(|| reader.damaged())?;
        Ok((header, reader))
    }

    /// The next event, if there is one.
    pub fn read(&mut self) -> Result<Option<Event>, Error> {
        self.decode()
    }

    /// The error for a file whose entries make no sense.
    pub fn damaged(&self) -> Error {
        Error::Damaged(self.path.clone())
    }

    fn decode<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        while self.taken == self.block.len() {
            if self.offset == self.end {
                return Ok(None);
            }
            self.read_block()?;
        }
        let decoded = postcard::take_from_bytes(&self.block[self.taken..]);
        let (entry, rest) = decoded.map_err(|_| self.damaged())?;
        self.taken = self.block.len() - rest.len();
        Ok(Some(entry))
    }

    fn read_block(&mut self) -> Result<(), Error> {
        let prefix = self.bytes_at(self.offset, PREFIX)?;
        let len = u32::from_le_bytes(std::array::from_fn(|index| prefix[index]));
        let start = self.offset + PREFIX as u64;
        self.offset = start + u64::from(len);
        if self.offset > self.end {
            return Err(self.damaged());
        }
        (self.block, self.taken) = (self.bytes_at(start, len as usize)?, 0);
        Ok(())
    }

    fn bytes_at(&self, offset: u64, len: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; len];
        let read = File::open(&self.path).and_then(|file| file.read_exact_at(&mut bytes, offset));
        read.map_err(|error| Error::Unreadable(self.path.clone(), error))?;
        Ok(bytes)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{Progress, Verb};

    pub const HEADER: Header = Header {
        job: 7,
        rank: 0,
        ranks: 2,
        host: 0,
        is_crowded: false,
        progress: Progress::Poll,
        packet_verb: Verb::Send,
    };

    pub fn events_in(folder: &Path) -> Result<Vec<Event>, Error> {
        let (header, mut reader) = Reader::open(folder, 0)?;
        assert_eq!(header, HEADER);
        std::iter::from_fn(|| reader.read().transpose()).collect()
    }

    fn long_record() -> (tempfile::TempDir, Vec<Event>) {
        let folder = tempfile::tempdir().unwrap();
        let events: Vec<_> = (0..50_000).map(Event::Poll).collect();
        let mut writer = Writer::create(folder.path(), &HEADER).unwrap();
        for event in &events {
            writer.write(event);
            assert!(writer.block.len() < BLOCK);
        }
        writer.finish().unwrap();
        (folder, events)
    }

    #[test]
    fn a_record_of_many_blocks_spills_to_disk_and_reads_back() {
        let (folder, events) = long_record();
        assert_eq!(events_in(folder.path()).unwrap(), events);
    }

    #[test]
    fn a_record_that_is_cut_anywhere_is_refused_as_such() {
        let (folder, _) = long_record();
        let path = path_of(folder.path(), 0);
        let whole = std::fs::read(&path).unwrap();
        for len in [0, 8, 15, 30, BLOCK, whole.len() - 8, whole.len() - 1] {
            std::fs::write(&path, &whole[..len]).unwrap();
            let error = events_in(folder.path()).unwrap_err().to_string();
            assert!(error.contains("rank-0.record is cut short"), "{error}");
        }
    }

    #[test]
    fn another_kind_of_file_and_a_wrong_length_are_refused() {
        let (folder, _) = long_record();
        let path = path_of(folder.path(), 0);
        let whole = std::fs::read(&path).unwrap();
        for spoiled in [0, SIGNATURE.len() + PREFIX - 1] {
            let mut bytes = whole.clone();
            bytes[spoiled] = 0xff;
            std::fs::write(&path, bytes).unwrap();
            assert!(matches!(events_in(folder.path()), Err(Error::Damaged(_))));
        }
    }
}
