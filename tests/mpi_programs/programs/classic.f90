! Uses the parts of the `mpi` module for which libmpichfort needs more than the C calls.

module callbacks
  use mpi
  implicit none
  integer :: deleted = 0, freed = 0
contains
  subroutine check(condition, what)
    logical :: condition
    character(*) :: what
    if (.not. condition) error stop what
  end subroutine

  subroutine copy_attribute(comm, key, state, old, new, keep, error)
    integer :: comm, key, error
    integer(MPI_ADDRESS_KIND) :: state, old, new
    logical :: keep
    new = old + state
    keep = .true.
    error = MPI_SUCCESS
  end subroutine

  subroutine delete_attribute(comm, key, value, state, error)
    integer :: comm, key, error
    integer(MPI_ADDRESS_KIND) :: value, state
    deleted = int(value)
    error = MPI_SUCCESS
  end subroutine

  subroutine query_request(state, status, error)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: status(MPI_STATUS_SIZE), error
    status(MPI_TAG) = int(state)
    error = MPI_SUCCESS
  end subroutine

  subroutine free_request(state, error)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: error
    freed = freed + 1
    error = MPI_SUCCESS
  end subroutine

  subroutine cancel_request(state, complete, error)
    integer(MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: error
    error = merge(MPI_ERR_OTHER, MPI_SUCCESS, complete)
  end subroutine

  subroutine append_digits(input, inout, count, datatype)
    integer :: count, datatype, input(count), inout(count)
    inout = 10 * input + inout
  end subroutine
end module

program classic
  use callbacks
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: rank, size, error, length, key, copy, request, op, digits, status(MPI_STATUS_SIZE)
  integer(MPI_ADDRESS_KIND) :: value, state = 5
  double precision :: best(2)
  logical :: found

  call MPI_Init(error)
  call MPI_Get_library_version(version, length, error)
  call check(version(1:7) == 'Farside', 'library')
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, size, error)

  best = [1.5d0 * rank, dble(rank)]
  call MPI_Allreduce(MPI_IN_PLACE, best, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, &
    MPI_COMM_WORLD, error)
  call check(all(best == [1.5d0, 1d0]), 'in place')
  call MPI_Op_create(append_digits, .false., op, error)
  call MPI_Allreduce(rank + 1, digits, 1, MPI_INTEGER, op, MPI_COMM_WORLD, error)
  call check(digits == 12, 'operation')
  call MPI_Sendrecv_replace(digits, 1, MPI_INTEGER, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD, &
    MPI_STATUS_IGNORE, error)

  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found, error)
  call check(found .and. value == huge(0), 'predefined attribute')
  call MPI_Attr_get(MPI_COMM_WORLD, MPI_TAG_UB, length, found, error)
  call check(found .and. length == huge(0), 'predefined attribute, as an integer')
  call MPI_Comm_create_keyval(copy_attribute, delete_attribute, key, state, error)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 100_MPI_ADDRESS_KIND, error)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Comm_get_attr(copy, key, value, found, error)
  call check(found .and. value == 105, 'copied attribute')
  call MPI_Comm_free(copy, error)
  call check(deleted == 105, 'deleted attribute')

  call MPI_Grequest_start(query_request, free_request, cancel_request, state, request, error)
  call MPI_Cancel(request, error)
  call MPI_Grequest_complete(request, error)
  call MPI_Wait(request, status, error)
  call check(status(MPI_TAG) == 5 .and. freed == 1, 'generalized request')

  call MPI_Finalize(error)
  print '(a, i0, a, i0, a)', 'rank ', rank, ' of ', size, ' passed'
end program
