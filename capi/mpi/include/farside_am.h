/* Active messages, Farside's extension to MPI. docs/one-sided.md has the rules, and Fortran's form. */
#ifndef FARSIDE_AM_H
#define FARSIDE_AM_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A set of handlers that the ranks of a communicator send messages to. */
typedef int MPIX_Am;
#define MPIX_AM_NULL ((MPIX_Am)0x30000000)

/* Runs a message, inside an MPI call or on the progress thread. The payload is packed, aligned to
 * 16 bytes, and valid until it returns. It must not wait, nor call any MPI but MPIX_Am_reply. */
typedef void MPIX_Am_function(const void *payload, MPI_Aint bytes, int source, void *state);

/* Collective: makes an empty set. */
int MPIX_Am_create(MPI_Comm comm, MPIX_Am *am);

/* Collective: adds a handler. They are numbered from 0. */
int MPIX_Am_register(MPIX_Am am, MPIX_Am_function *function, void *state, int *handler);

/* Sends to a handler on `dest`. The buffer is free again when the call returns. */
int MPIX_Am_send(const void *buf, int count, MPI_Datatype datatype, int dest, int handler,
                 MPIX_Am am);

/* In a handler, at most once: sends to the message's source. A reply cannot be replied to. */
int MPIX_Am_reply(const void *buf, int count, MPI_Datatype datatype, int handler);

/* Runs the handlers of messages that have arrived. */
int MPIX_Am_poll(MPIX_Am am);

/* Runs handlers until they have raised `*counter` to at least `value`. */
int MPIX_Am_wait(const int *counter, int value, MPIX_Am am);

/* Waits until this rank's messages, and the replies to them, have been handled. */
int MPIX_Am_flush(MPIX_Am am);

/* Collective: waits until every rank's have. */
int MPIX_Am_fence(MPIX_Am am);

/* Collective: a fence, after which the set is gone. */
int MPIX_Am_free(MPIX_Am *am);

#ifdef __cplusplus
}
#endif

#endif
