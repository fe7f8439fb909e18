! Uses the `mpi_f08` module, with array sections, the module's own markers and a file.

program modern
  use mpi_f08
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: rank, size, length, at, values(6), error
  type(MPI_File) :: file
  type(MPI_Status) :: status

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

  call MPI_File_open(MPI_COMM_WORLD, 'absent', MPI_MODE_RDONLY, MPI_INFO_NULL, file, error)
  if (error == MPI_SUCCESS .or. file /= MPI_FILE_NULL) error stop 'absent file'
  call MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL)
  call MPI_File_open(MPI_COMM_WORLD, 'data', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
    MPI_INFO_NULL, file)
  call MPI_File_set_view(file, 4_MPI_OFFSET_KIND, MPI_INTEGER, MPI_INTEGER, 'external32', MPI_INFO_NULL)
  call MPI_File_write_ordered(file, values(1 + rank:4:2), 2, MPI_INTEGER, MPI_STATUS_IGNORE)
  call MPI_File_sync(file)
  call MPI_File_read_all(file, values, 6, MPI_INTEGER, status)
  call MPI_Get_count(status, MPI_INTEGER, length)
  if (length /= 4 .or. any(values /= [2, 8, 5, 4, 5, 6])) error stop 'file'
  call MPI_File_close(file)

  call MPI_Finalize()
  print '(a, i0, a, i0, a)', 'rank ', rank, ' of ', size, ' passed'
end program
