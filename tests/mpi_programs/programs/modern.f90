! Uses the `mpi_f08` module, with an array section and the module's own markers.

program modern
  use mpi_f08
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: rank, size, length, at, values(6)

  call MPI_Init()
  call MPI_Get_library_version(version, length)
  if (version(1:7) /= 'Farside') error stop 'library'
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, size)

  values = [(at * (1 - rank), at = 1, 6)]
  if (rank == 0) call MPI_Send(values(1:6:2), 3, MPI_INTEGER, 1, 0, MPI_COMM_WORLD)
  if (rank == 1) call MPI_Recv(values, 3, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  call MPI_Allreduce(MPI_IN_PLACE, values, 6, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  if (any(values /= [2, 5, 8, 4, 5, 6])) error stop 'values'

  call MPI_Finalize()
  print '(a, i0, a, i0, a)', 'rank ', rank, ' of ', size, ' passed'
end program
