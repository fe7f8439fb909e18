/* Completion and asynchronous events, and their descriptors. */
#include "harness.h"

#include <sys/epoll.h>

static void take_event(struct side *side)
{
    struct ibv_cq *cq;
    void *context;
    OK(ibv_get_cq_event(side->channel, &cq, &context));
    CHECK(cq == side->cq && context == side->page);
}

static void receive_by_poll_and_epoll(void)
{
    struct side side = connected_side();
    int fd = side.channel->fd, epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
    for (int round = 0; round < 6; round++) {
        if (round == 3)
            set_nonblocking(fd);
        post_receive(&side);
        OK(ibv_req_notify_cq(side.cq, 0));
        CHECK(!readable_within(fd, 0));
        meet();
        CHECK(round % 2 ? readable_within(fd, -1) : epoll_wait(epoll, &event, 1, -1) == 1);
        take_event(&side);
        ibv_ack_cq_events(side.cq, 1);
        expect_successes(side.cq, 1);
    }
    struct ibv_cq *cq;
    void *context;
    CHECK(ibv_get_cq_event(side.channel, &cq, &context) == -1 && errno == EAGAIN);
}

static void send_on_cue(void)
{
    struct side side = connected_side();
    for (int round = 0; round < 6; round++) {
        meet();
        post_message(&side);
        expect_successes(side.cq, 1);
    }
}

SCENARIO(completion_events_wake_poll_and_epoll)
{
    run_pair(receive_by_poll_and_epoll, send_on_cue);
}

static void move_to(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = {.qp_state = state, .en_sqd_async_notify = 1};
    OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));
}

SCENARIO(a_drained_send_queue_raises_an_event_and_holds_requests)
{
    struct side side = looped_side();
    struct ibv_async_event event;
    struct ibv_wc completion;
    set_nonblocking(side.context->async_fd);
    CHECK(ibv_get_async_event(side.context, &event) == -1 && errno == EAGAIN);

    move_to(side.qp, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
    CHECK(readable_within(side.context->async_fd, -1));
    OK(ibv_get_async_event(side.context, &event));
    CHECK(event.event_type == IBV_EVENT_SQ_DRAINED && event.element.qp == side.qp);
    ibv_ack_async_event(&event);

    post(&side, IBV_WR_RDMA_READ, side.mr, 8, remote_of(side.mr));
    usleep(20000);
    CHECK(ibv_poll_cq(side.cq, 1, &completion) == 0);
    move_to(side.qp, IBV_QPS_RTS, 0);
    expect_successes(side.cq, 1);
    OK(ibv_destroy_qp(side.qp));
}

static atomic_bool acknowledged;

static void *acknowledge_late(void *cq)
{
    usleep(50000);
    acknowledged = true;
    ibv_ack_cq_events(cq, 1);
    return NULL;
}

SCENARIO(destroying_a_queue_waits_for_its_events_to_be_acknowledged)
{
    struct side side = looped_side();
    pthread_t thread;
    OK(ibv_req_notify_cq(side.cq, 0));
    post(&side, IBV_WR_RDMA_READ, side.mr, 8, remote_of(side.mr));
    take_event(&side);
    CHECK(ibv_destroy_cq(side.cq) == EBUSY && ibv_destroy_comp_channel(side.channel) == EBUSY);
    OK(ibv_destroy_qp(side.qp));
    OK(pthread_create(&thread, NULL, acknowledge_late, side.cq));
    OK(ibv_destroy_cq(side.cq));
    CHECK(acknowledged);
    OK(ibv_destroy_comp_channel(side.channel));
}
