"""`netcdf.py FORMAT`: each rank writes an element of one variable, and the first adds them up."""

import sys

import netCDF4
from mpi4py import MPI

world = MPI.COMM_WORLD
with netCDF4.Dataset(
    "ranks.nc", "w", parallel=True, comm=world, info=MPI.Info(), format=sys.argv[1]
) as file:
    file.createDimension("rank", world.size)
    file.createVariable("number", "i4", ("rank",))[world.rank] = world.rank + 1
world.Barrier()
if world.rank == 0:
    print("sum", netCDF4.Dataset("ranks.nc")["number"][:].sum())
