//! Groups of processes.

use crate::prelude::*;

pub type Group = Ref<raw::Group>;

object!(raw::Group, MPI_GROUP_NULL, MPI_ERR_GROUP, "group");
c_types!(raw::Group = "MPI_Group"; [c_int; 3] = "FARSIDE_Rank_range");

impl New<raw::Group> {
    /// Like `create`, but a group with no members is `MPI_GROUP_EMPTY`.
    pub fn create_group(&self, group: raw::Group) -> Result<()> {
        self.set(if group.size() == 0 {
            Handle::new(MPI_GROUP_EMPTY)
        } else {
            Handle::create(group)?
        });
        Ok(())
    }
}

pub fn rank_or_undefined(rank: Option<Rank>) -> c_int {
    rank.map_or(MPI_UNDEFINED, |rank| rank.0)
}

entry! {
    fn MPI_Group_size(group: Group, size: Out<c_int>) { size.set_size(group.size()) }

    fn MPI_Group_rank(group: Group, rank: Out<c_int>) {
        rank.set(rank_or_undefined(group.rank_of(process()?.world_rank())))
    }

    fn MPI_Group_translate_ranks(
        from: Group, n: c_int, ranks: ConstArray<c_int>, to: Group, translated: Array<c_int>,
    ) {
        let translate = |&rank| Ok(rank_or_undefined(from.translate(Rank(rank), &to)?));
        let ranks = ranks.read(n)?.iter().map(translate).collect::<Result<Vec<_>>>()?;
        translated.fill(n, &ranks)?
    }

    fn MPI_Group_compare(first: Group, second: Group, result: Out<c_int>) {
        result.set(first.compare(&second) as c_int)
    }

    fn MPI_Group_union(first: Group, second: Group, new: New<raw::Group>) {
        new.create_group(first.union(&second))?
    }

    fn MPI_Group_intersection(first: Group, second: Group, new: New<raw::Group>) {
        new.create_group(first.intersection(&second))?
    }

    fn MPI_Group_difference(first: Group, second: Group, new: New<raw::Group>) {
        new.create_group(first.difference(&second))?
    }

    fn MPI_Group_incl(group: Group, n: c_int, ranks: ConstArray<c_int>, new: New<raw::Group>) {
        new.create_group(group.include(ranks.read(n)?)?)?
    }

    fn MPI_Group_excl(group: Group, n: c_int, ranks: ConstArray<c_int>, new: New<raw::Group>) {
        new.create_group(group.exclude(ranks.read(n)?)?)?
    }

    fn MPI_Group_range_incl(
        group: Group, n: c_int, ranges: Array<[c_int; 3]>, new: New<raw::Group>
    ) {
        new.create_group(group.include_ranges(ranges.read(n)?)?)?
    }

    fn MPI_Group_range_excl(
        group: Group, n: c_int, ranges: Array<[c_int; 3]>, new: New<raw::Group>
    ) {
        new.create_group(group.exclude_ranges(ranges.read(n)?)?)?
    }

    fn MPI_Group_free(group: Out<Handle<raw::Group>>) {
        // Constructors return the empty group, and programs free whatever they return.
        match group.get().0 {
            MPI_GROUP_EMPTY => group.set(Handle::NULL),
            _ => drop(Freed::new(group)?.free()?),
        }
    }
}
