//! Reductions and scans within one group. An operation that does not commute is applied in the
//! order of ranks, and every rank of an all-reduce gets the very same bits.
#![forbid(unsafe_code)]

use smallvec::SmallVec;

use super::chunk::{Chunk, Parts};
use super::schedule::{FEW_RANKS, Schedule};
use super::tree::Tree;
use crate::error::Result;

/// From this many bytes on, each rank reduces a share of the data instead of all of it.
const LONG: usize = 16 << 10;
/// The least share that is worth a message of its own.
const LEAST_SHARE: usize = 1 << 10;
/// How many bytes of other ranks' operands a share may have in flight, beyond the first.
const OPERANDS_IN_FLIGHT: usize = 1 << 20;

/// Where a new operand stands beside a partial result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Before,
    After,
    Either,
}

/// A partial result. An operation overwrites its second operand, so the result moves between two
/// buffers instead of being copied.
struct Fold {
    /// At first the input, which may not be written unless it is `home` too.
    value: Chunk,
    home: Chunk,
    spare: Option<Chunk>,
}

impl Fold {
    #[inline]
    fn new(input: Chunk, home: Chunk) -> Self {
        Self {
            value: input,
            home,
            spare: None,
        }
    }

    /// Takes in an operand, which `fetch` stores in the room that it is given after the result
    /// so far.
    #[inline]
    fn add<'a>(
        &mut self,
        schedule: &mut Schedule<'a>,
        side: Side,
        fetch: impl FnOnce(&mut Schedule<'a>, Chunk, Chunk) -> Result<()>,
    ) -> Result<()> {
        let is_writable = self.value == self.home || Some(self.value) == self.spare;
        let stays = side == Side::Before || (side == Side::Either && is_writable);
        if stays && !is_writable {
            schedule.copy(self.value, self.home);
            self.value = self.home;
        }
        let room = match self.spare {
            _ if self.value != self.home => self.home,
            Some(spare) => spare,
            None => *self.spare.insert(schedule.scratch(self.home.len())?),
        };
        fetch(schedule, self.value, room)?;
        match stays {
            true => schedule.reduce(room, self.value),
            false => schedule.reduce(std::mem::replace(&mut self.value, room), room),
        }
        Ok(())
    }
}

impl Schedule<'_> {
    #[inline]
    fn shares_work(&mut self, len: usize) -> bool {
        self.chooses(len >= LONG && len >= self.size * LEAST_SHARE)
    }

    /// Only the root has an `output`, which may be its `input`.
    #[inline]
    pub(super) fn reduce_to(
        &mut self,
        input: Chunk,
        output: Option<Chunk>,
        root: usize,
    ) -> Result<()> {
        if self.size <= 2 || self.is_crowded() || !self.shares_work(input.len()) {
            return self.reduce_by_tree(input, output, root);
        }
        let shares = |all| Parts::dividing(all, self.size, self.reducer().unit());
        let (inputs, outputs) = (shares(input), output.map(shares));
        let own = match &outputs {
            Some(outputs) => outputs.get(root),
            None => self.scratch(inputs.get(self.rank).len())?,
        };
        self.reduce_share(&inputs, own)?;
        self.gather(own, outputs.as_ref(), root)
    }

    fn reduce_by_tree(&mut self, input: Chunk, output: Option<Chunk>, root: usize) -> Result<()> {
        // Only a tree from rank 0 has its ranks in order.
        let (top, side) = if self.reducer().commutes() {
            (root, Side::Either)
        } else {
            (0, Side::After)
        };
        let tree = Tree::new(self, top, input.len());
        let home = match output {
            Some(output) => output,
            None => self.scratch(if tree.ranks > 1 { input.len() } else { 0 })?,
        };
        let mut fold = Fold::new(input, home);
        for child in tree.nearest_first() {
            fold.add(self, side, |this, _, room| this.receive(child.rank, room))?;
        }
        if let Some(next) = tree.parent.or((top != root).then_some(root)) {
            self.send(next, fold.value)?;
        }
        match output {
            Some(output) if top != root => self.receive(top, output)?,
            Some(output) => self.copy(fold.value, output),
            None => {}
        }
        Ok(())
    }

    /// `output` may be `input`.
    #[inline]
    pub(super) fn all_reduce(&mut self, input: Chunk, output: Chunk) -> Result<()> {
        if self.shares_work(input.len()) {
            self.all_reduce_in_shares(input, output)
        } else if self.size > 2 && self.is_crowded() {
            let home = (self.rank == 0).then_some(output);
            self.reduce_by_tree(input, home, 0)?;
            self.broadcast(output, 0)
        } else {
            self.all_reduce_by_doubling(input, output)
        }
    }

    fn all_reduce_in_shares(&mut self, input: Chunk, output: Chunk) -> Result<()> {
        let shares = |all| Parts::dividing(all, self.size, self.reducer().unit());
        let (inputs, outputs) = (shares(input), shares(output));
        self.reduce_share(&inputs, outputs.get(self.rank))?;
        self.all_gather(outputs.get(self.rank), &outputs)
    }

    /// Recursive doubling. Ranks beyond a power of two first hand their data to a neighbour.
    #[inline]
    fn all_reduce_by_doubling(&mut self, input: Chunk, output: Chunk) -> Result<()> {
        let (rank, players) = (self.rank, 1 << self.size.ilog2());
        let pairs = self.size - players;
        let is_paired = rank < 2 * pairs;
        if is_paired && rank % 2 == 1 {
            self.send(rank - 1, input)?;
            return self.receive(rank - 1, output);
        }
        let mut fold = Fold::new(input, output);
        if is_paired {
            fold.add(self, Side::After, |this, _, room| {
                this.receive(rank + 1, room)
            })?;
        }
        let player = if is_paired { rank / 2 } else { rank - pairs };
        let mut bit = 1;
        while bit < players {
            let peer = (player ^ bit) + (player ^ bit).min(pairs);
            let side = if peer < rank {
                Side::Before
            } else {
                Side::After
            };
            fold.add(self, side, |this, value, room| {
                this.exchange(peer, value, peer, room)
            })?;
            bit *= 2;
        }
        if is_paired {
            self.start_send(rank + 1, fold.value);
        }
        self.copy(fold.value, output);
        self.wait()
    }

    /// Sends each rank its share of `inputs`, and reduces this rank's into `output`. That is either
    /// this rank's share itself, or apart from all of them.
    fn reduce_share(&mut self, inputs: &Parts, output: Chunk) -> Result<()> {
        let (size, len, mut own) = (self.size, output.len(), inputs.get(self.rank));
        // Operands are taken in from `last` downwards, each in front of the result so far.
        let last = match self.reducer().commutes() {
            true if own == output => self.rank,
            true => self.before(1),
            false => size - 1,
        };
        if own == output && last != self.rank {
            own = self.scratch(len)?;
            self.copy(output, own);
        }
        let others = size - 1 - usize::from(last != self.rank);
        let window = others.min((OPERANDS_IN_FLIGHT / len.max(1)).max(1));
        let rooms = Parts::Even {
            all: self.scratch(window * len)?,
            each: len,
        };
        for distance in 1..size {
            self.start_send(self.after(distance), inputs.get(self.after(distance)));
        }
        match last == self.rank {
            true => self.copy(own, output),
            false => self.start_receive(last, output),
        }
        let (mut operands, mut used) = (SmallVec::<[Chunk; FEW_RANKS]>::new(), 0);
        for step in 1..size {
            let rank = (last + size - step) % size;
            if rank == self.rank {
                operands.push(own);
            } else {
                self.start_receive(rank, rooms.get(used));
                operands.push(rooms.get(used));
                used += 1;
            }
            if used == window || step == size - 1 {
                self.wait_for_receives()?;
                operands
                    .drain(..)
                    .for_each(|operand| self.reduce(operand, output));
                used = 0;
            }
        }
        self.wait()
    }

    /// `shares` are consecutive pieces of `input`, which `output` may overlap if `is_in_place`.
    pub(super) fn reduce_scatter(
        &mut self,
        input: Chunk,
        shares: &Parts,
        output: Chunk,
        is_in_place: bool,
    ) -> Result<()> {
        let own = shares.get(self.rank);
        if self.size > FEW_RANKS && !self.shares_work(input.len()) {
            let all = self.scratch(input.len())?;
            self.all_reduce(input, all)?;
            let offset = own.start().addr() - input.start().addr();
            self.copy(all.slice(offset, own.len()), output);
            return Ok(());
        }
        let result = if is_in_place && output != own {
            self.scratch(own.len())?
        } else {
            output
        };
        self.reduce_share(shares, result)?;
        self.copy(result, output);
        Ok(())
    }

    /// `output` may be `input`. Rank 0's is not touched if the scan is `exclusive`.
    pub(super) fn scan(&mut self, input: Chunk, output: Chunk, exclusive: bool) -> Result<()> {
        let (rank, len) = (self.rank, input.len());
        if let Some(segment) = self.pipeline_segment(len) {
            return self.scan_in_segments(input, output, exclusive, segment);
        }
        // Rank 0 never hears from anyone, so its partial result is its input.
        let partial = match exclusive {
            true if rank == 0 => input,
            true => self.scratch(len)?,
            false => output,
        };
        let spare = self.scratch(if rank > 0 { len } else { 0 })?;
        self.copy(input, partial);
        let mut distance = 1;
        while distance < self.size {
            if rank + distance < self.size {
                self.start_send(rank + distance, partial);
            }
            let is_first_result = exclusive && distance == 1;
            let heard = if is_first_result { output } else { spare };
            if distance <= rank {
                self.receive(rank - distance, heard)?;
                self.wait()?;
                self.reduce(heard, partial);
                if exclusive && !is_first_result {
                    self.reduce(heard, output);
                }
            }
            distance *= 2;
        }
        self.wait()
    }

    /// Passes the running result from rank to rank, so that each byte moves once per rank.
    fn scan_in_segments(
        &mut self,
        input: Chunk,
        output: Chunk,
        exclusive: bool,
        segment: usize,
    ) -> Result<()> {
        let segment = segment.next_multiple_of(self.reducer().unit());
        let (passed_on, heard) = match exclusive {
            true if self.rank == 0 => (input, Chunk::EMPTY),
            true => (self.scratch(input.len())?, output),
            false => (output, self.scratch(segment)?),
        };
        for offset in (0..input.len()).step_by(segment) {
            let partial = passed_on.slice(offset, segment);
            self.copy(input.slice(offset, segment), partial);
            if self.rank > 0 {
                let heard = heard.slice(if exclusive { offset } else { 0 }, partial.len());
                self.receive(self.rank - 1, heard)?;
                self.reduce(heard, partial);
            }
            if self.rank + 1 < self.size {
                self.start_send(self.rank + 1, partial);
            }
        }
        self.wait()
    }
}
