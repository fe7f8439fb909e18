//! The records of all the ranks of one job.

use std::path::Path;

use cards::Card;
use record::{Header, Reader};

use crate::costs::{Change, Fabric};
use crate::results::{Error, Observer, Run};
use crate::script::Detail;
use crate::sensitivity::{self, Sensitivity};
use crate::simulation;

/// What a job has left under `FARSIDE_RECORD`. Each replay reads the files anew, and holds only
/// the part of them that lies between its ranks.
#[derive(Debug)]
pub struct Record {
    ranks: Vec<(Header, Reader)>,
    is_interrupted: fn() -> bool,
}

impl Record {
    /// Opens the record in `folder`, if every rank has finished its file.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let (first, _) = Reader::open(folder.as_ref(), 0)?;
        let open = |rank| match Reader::open(folder.as_ref(), rank)? {
            (own, reader) if (own.job, own.rank) == (first.job, rank) => Ok((own, reader)),
            _ => Err(Error::Mixed(rank)),
        };
        let ranks = (0..first.ranks).map(open).collect::<Result<_, _>>()?;
        Ok(Self {
            ranks,
            is_interrupted: || false,
        })
    }

    /// Has a replay, which can take minutes, end with [`Error::Interrupted`] once `is_interrupted`.
    #[must_use]
    pub fn until(self, is_interrupted: fn() -> bool) -> Self {
        Self {
            is_interrupted,
            ..self
        }
    }

    /// The run itself, by the clock.
    pub fn measured(&self, observer: &mut dyn Observer) -> Result<Run, Error> {
        self.run(&Fabric::as_recorded(), Detail::Calls, observer)
    }

    /// The same job on `card`, with a core for each rank.
    pub fn predict(&self, card: &Card, observer: &mut dyn Observer) -> Result<Run, Error> {
        self.run(&Fabric::of(card, Change::NONE)?, Detail::Calls, observer)
    }

    /// How the `predicted` seconds change with the card's latency and bandwidth. It takes some 13
    /// replays, most of them side by side.
    pub fn sensitivity(&self, card: &Card, predicted: f64) -> Result<Sensitivity, Error> {
        sensitivity::sweep(card, predicted, |change| self.time(card, change))
    }

    fn time(&self, card: &Card, change: Change) -> Result<f64, Error> {
        Ok(self
            .run(&Fabric::of(card, change)?, Detail::Time, &mut ())?
            .seconds)
    }

    fn run(
        &self,
        fabric: &Fabric,
        detail: Detail,
        observer: &mut dyn Observer,
    ) -> Result<Run, Error> {
        simulation::run(&self.ranks, fabric, detail, observer, self.is_interrupted)
    }
}
