/* Known amounts of traffic, for the tests of `--show-traffic` and `--require-traffic`. */
#include "harness.h"

/* ENDING names a way to end that runs no exit handler. */
static void request_and_vanish(void)
{
    struct side side = looped_side();
    OK(transfer(&side, IBV_WR_RDMA_WRITE, 100, remote_of(side.mr)));
    const char *ending = getenv("ENDING") ?: "_exit";
    if (strcmp(ending, "exec") == 0)
        execlp("true", "true", NULL);
    if (strcmp(ending, "signal") == 0)
        raise(SIGKILL);
    _exit(0);
}

SCENARIO(a_child_makes_one_request_and_vanishes)
{
    pid_t child = fork_peer();
    child ? (void)status_of(child) : request_and_vanish();
}

SCENARIO(a_write_that_is_refused_moves_nothing)
{
    struct side side = paired_side();
    CHECK(transfer(&side, IBV_WR_RDMA_WRITE, 8, (struct remote){0}) == IBV_WC_REM_ACCESS_ERR);
}

enum { LONG_PAGES = 64 };

static void make_each_request(void)
{
    struct side side = connected_side();
    struct ibv_mr *mr = MADE(ibv_reg_mr(side.pd, map_pages(LONG_PAGES), LONG_PAGES * PAGE, READ_WRITE));
    struct remote remote = take_offer();
    post_message(&side);
    post(&side, IBV_WR_RDMA_WRITE, mr, 200000, remote);
    post(&side, IBV_WR_RDMA_WRITE, mr, 1, remote);
    post(&side, IBV_WR_RDMA_READ, mr, 3000, remote);
    struct ibv_sge sge = {(uintptr_t)side.page, 8, side.mr->lkey};
    struct ibv_send_wr *refused, add = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.atomic = {.remote_addr = remote.address, .rkey = remote.key},
    };
    OK(ibv_post_send(side.qp, &add, &refused));
    expect_successes(side.cq, 5);
}

static void serve_each_request(void)
{
    struct side side = connected_side();
    post_receive(&side);
    int rights = READ_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    offer(MADE(ibv_reg_mr(side.pd, map_pages(LONG_PAGES), LONG_PAGES * PAGE, rights)));
}

SCENARIO(one_process_makes_each_kind_of_request_of_another)
{
    run_pair(make_each_request, serve_each_request);
}
