/* What the scenarios share: checks, pairs of processes, and a connected queue pair. */
#pragma once
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PAGE = 4096,
    PORT = 1,
    GID_INDEX = 1,
    QUEUE_DEPTH = 64,
    QKEY = 0x1111,
    READ_WRITE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
};

_Noreturn void fail(const char *file, int line, const char *what);
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
/* For the calls that return 0 on success. */
#define OK(call) CHECK((call) == 0)
/* For the calls that return a pointer. */
#define MADE(call) ({ __typeof__(call) made = (call); CHECK(made); made; })

/* Defines a function that runs when its name is the program's argument. */
void add_scenario(const char *name, void (*run)(void));
#define SCENARIO(name) \
    static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_scenario(#name, name); } \
    static void name(void)

/* Forks, and joins the two processes by a socket. Returns 0 in the child. */
pid_t fork_peer(void);
/* Forks a peer, runs one function in each process, and requires that both succeed. */
void run_pair(void (*parent)(void), void (*child)(void));
int status_of(pid_t child);
void tell(const void *bytes, size_t length);
void hear(void *bytes, size_t length);
/* Returns once the peer has called it too. */
void meet(void);

bool readable_within(int fd, int milliseconds);
void set_nonblocking(int fd);
char *map_pages(size_t pages);

/* One end of a connection, with a registered page of its own. */
struct side {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    char *page;
};

struct qp_address {
    union ibv_gid gid;
    uint32_t number;
};

/* How a peer names memory. */
struct remote {
    uint64_t address;
    uint32_t key;
};

struct ibv_ah_attr path_to(union ibv_gid gid);
/* Everything but the queue pair. */
struct side open_side(void);
struct ibv_qp_init_attr qp_init(struct side *side, enum ibv_qp_type type);
struct qp_address address_of(struct ibv_qp *qp);
void connect_qp(struct ibv_qp *qp, struct qp_address peer);
/* Gives `side` a new queue pair, connected to the peer process's. */
void connect_to_peer(struct side *side);
struct side connected_side(void);
/* A side whose queue pair is connected to itself. */
struct side looped_side(void);
/* A side whose peer is a second queue pair, so that refusing a request does not flush it. */
struct side paired_side(void);

struct remote remote_of(const struct ibv_mr *mr);
void offer(const struct ibv_mr *mr);
struct remote take_offer(void);

void post_receive(struct side *side);
void post(struct side *side, enum ibv_wr_opcode opcode, const struct ibv_mr *local, uint32_t length,
          struct remote remote);
void post_message(struct side *side);
struct ibv_wc next_completion(struct ibv_cq *cq);
void expect_successes(struct ibv_cq *cq, int count);
/* Moves `length` bytes between the side's page and `remote`, and returns how that ended. */
enum ibv_wc_status transfer(struct side *side, enum ibv_wr_opcode opcode, uint32_t length,
                            struct remote remote);
