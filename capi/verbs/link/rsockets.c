/* The calls of rsockets, of which only `rpoll` works.
 *
 * Other libraries have functions with such names as `rread`, and this one is preloaded in front of
 * them. So these have no default version, and bind only in a program that was linked to librdmacm. */

#include <poll.h>
#include <sys/types.h>

#define EXPORT(name, version) __asm__(".symver local_" #name "," #name "@RDMACM_" version);

/* As wide as a register, so that it serves for `int`, `ssize_t` and `off_t`. */
ssize_t farside_refuse_rsockets(const char *call);

#define REFUSE_AT(name, version) \
    ssize_t local_##name(void) { return farside_refuse_rsockets(#name); } \
    EXPORT(name, version)
#define REFUSE(name) REFUSE_AT(name, "1.0")

REFUSE(rsocket) REFUSE(rbind) REFUSE(rlisten) REFUSE(raccept) REFUSE(rconnect) REFUSE(rshutdown)
REFUSE(rclose) REFUSE(rrecv) REFUSE(rrecvfrom) REFUSE(rrecvmsg) REFUSE(rsend) REFUSE(rsendto)
REFUSE(rsendmsg) REFUSE(rread) REFUSE(rreadv) REFUSE(rwrite) REFUSE(rwritev) REFUSE(rselect)
REFUSE(rgetpeername) REFUSE(rgetsockname) REFUSE(rsetsockopt) REFUSE(rgetsockopt) REFUSE(rfcntl)
REFUSE(riomap) REFUSE(riounmap) REFUSE(riowrite)
REFUSE_AT(repoll_create, "1.5") REFUSE_AT(repoll_ctl, "1.5") REFUSE_AT(repoll_wait, "1.5")

/* With no rsockets every descriptor is an ordinary one. */
int local_rpoll(struct pollfd *fds, nfds_t count, int timeout)
{
    return poll(fds, count, timeout);
}
EXPORT(rpoll, "1.0")
