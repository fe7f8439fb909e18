/* What `farside mpirun` preloads: a library that has MPICH's soname, defines no MPI call, and needs
 * Farside's libmpi. The loader then looks for no other library of that name, whatever an RPATH says.
 *
 * Were libmpi itself preloaded, its calls would come before those of every library that the program
 * links, and a profiling library among them would see nothing. This way they come after. */

/* AddressSanitizer refuses to start behind a preloaded library, lest that replace `malloc`. */
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
