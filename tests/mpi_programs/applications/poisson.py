"""Solves Poisson's equation on a grid with PETSc. Takes PETSc's options, and `-solves N`."""

import sys

import petsc4py

petsc4py.init(sys.argv)
from petsc4py import PETSc  # noqa: E402

SIDE = 64

grid = PETSc.DMDA().create([SIDE, SIDE], stencil_width=1)
matrix = grid.createMatrix()
(left, right), (bottom, top) = grid.getRanges()
row, column = PETSc.Mat.Stencil(), PETSc.Mat.Stencil()
for j in range(bottom, top):
    for i in range(left, right):
        row.index = (i, j)
        matrix.setValueStencil(row, row, 4.0)
        for neighbour in (i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1):
            if 0 <= min(neighbour) and max(neighbour) < SIDE:
                column.index = neighbour
                matrix.setValueStencil(row, column, -1.0)
matrix.assemble()

solution, load = matrix.createVecs()
load.set(1)
solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.setFromOptions()
for _ in range(PETSc.Options().getInt("solves", 1)):
    solver.solve(load, solution)
PETSc.Sys.Print("its", solver.getIterationNumber(), f"norm {solution.norm():.8f}")
