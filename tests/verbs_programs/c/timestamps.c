/* Completion timestamps, and the clock that they are read against. */
#include "harness.h"

#include <time.h>

static uint64_t device_time(struct ibv_context *context)
{
    struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    OK(ibv_query_rt_values_ex(context, &values));
    CHECK(values.comp_mask == IBV_VALUES_MASK_RAW_CLOCK && values.raw_clock.tv_sec == 0);
    return values.raw_clock.tv_nsec;
}

static uint64_t wallclock(void)
{
    struct timespec now;
    OK(clock_gettime(CLOCK_REALTIME, &now));
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

SCENARIO(a_timestamp_tells_when_a_request_completed_and_not_when_it_was_polled)
{
    struct side side = open_side();
    struct ibv_device_attr_ex attr;
    OK(ibv_query_device_ex(side.context, NULL, &attr));
    CHECK(attr.hca_core_clock == 1000000 && attr.completion_timestamp_mask == UINT64_MAX);

    struct ibv_cq_init_attr_ex cq_init = {
        .cqe = QUEUE_DEPTH,
        .channel = side.channel,
        .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
    };
    struct ibv_cq_ex *cq = MADE(ibv_create_cq_ex(side.context, &cq_init));
    side.cq = ibv_cq_ex_to_cq(cq);
    struct ibv_qp_init_attr init = qp_init(&side, IBV_QPT_RC);
    side.qp = MADE(ibv_create_qp(side.pd, &init));
    connect_qp(side.qp, address_of(side.qp));

    /* Each request completes between two readings of the clocks, and none is polled before the last. */
    enum { REQUESTS = 3, SLACK = 1000000 };
    uint64_t times[REQUESTS + 1] = {device_time(side.context)}, walls[REQUESTS + 1] = {wallclock()};
    for (int i = 1; i <= REQUESTS; i++) {
        OK(ibv_req_notify_cq(side.cq, 0));
        post(&side, IBV_WR_RDMA_WRITE, side.mr, 8, remote_of(side.mr));
        struct ibv_cq *notified;
        void *cq_context;
        OK(ibv_get_cq_event(side.channel, &notified, &cq_context));
        times[i] = device_time(side.context);
        walls[i] = wallclock();
        usleep(3 * SLACK / 1000);
    }
    OK(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
    for (int i = 0; i < REQUESTS; i++) {
        uint64_t time = ibv_wc_read_completion_ts(cq), wall = ibv_wc_read_completion_wallclock_ns(cq);
        CHECK(times[i] <= time && time <= times[i + 1]);
        CHECK(walls[i] - SLACK <= wall && wall <= walls[i + 1] + SLACK);
        CHECK(ibv_next_poll(cq) == (i + 1 < REQUESTS ? 0 : ENOENT));
    }
    ibv_end_poll(cq);
}
