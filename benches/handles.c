/* Conversions of handles that programs built for MPICH 4.2 or later call, and that Intel MPI has only
 * as macros. A handle is the same integer in C and in Fortran. */

int MPI_Comm_c2f(int handle) { return handle; }
int MPI_Comm_f2c(int handle) { return handle; }
int MPI_Info_c2f(int handle) { return handle; }
int MPI_Info_f2c(int handle) { return handle; }
int MPI_Type_f2c(int handle) { return handle; }
