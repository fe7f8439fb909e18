"""Each rank writes a row of one HDF5 dataset in a collective call, and the first adds them up."""

import h5py
import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
with h5py.File("rows.h5", "w", driver="mpio", comm=world) as file:
    rows = file.create_dataset("rows", (world.size, 1000), dtype="i8")
    with rows.collective:
        rows[world.rank] = np.arange(1000) + world.rank
with h5py.File("rows.h5", "r", driver="mpio", comm=world) as file:
    if world.rank == 0:
        print("sum", file["rows"][:].sum())
