/* What a poll reports after it has given its core away. */
#include "harness.h"

#include <sched.h>
#include <sys/syscall.h>

static _Thread_local struct side *sender;

/* Stands in for a peer that gets the core, and sends. */
int sched_yield(void)
{
    struct side *side = sender;
    sender = NULL;
    if (side)
        post_message(side);
    return syscall(SYS_sched_yield);
}

SCENARIO(a_poll_that_yields_looks_again)
{
    struct side side = looped_side();
    struct ibv_wc completion;
    int count = 0;
    OK(transfer(&side, IBV_WR_RDMA_READ, 8, remote_of(side.mr)));
    post_receive(&side);
    for (sender = &side; sender;)
        count = ibv_poll_cq(side.cq, 1, &completion);
    CHECK(count == 1 && completion.status == IBV_WC_SUCCESS);
}
