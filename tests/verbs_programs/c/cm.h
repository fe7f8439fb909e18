/* What the connection manager's scenarios share. */
#pragma once
#include "harness.h"

#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>

enum { TIMEOUT_MS = 20000 };

static inline struct sockaddr_in loopback(in_port_t port)
{
    return (struct sockaddr_in){AF_INET, port, {htonl(INADDR_LOOPBACK)}, {0}};
}

static inline struct rdma_cm_id *new_id(void)
{
    struct rdma_cm_id *id;
    OK(rdma_create_id(MADE(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP));
    return id;
}

static inline struct rdma_cm_event *next_event(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    CHECK(readable_within(id->channel->fd, -1));
    OK(rdma_get_cm_event(id->channel, &event));
    if (event->event != type)
        fail(__FILE__, __LINE__, rdma_event_str(event->event));
    return event;
}

static inline void expect(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    OK(rdma_ack_cm_event(next_event(id, type)));
}

static inline struct ibv_qp_init_attr small_qp(void)
{
    return (struct ibv_qp_init_attr){.cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
}

static inline void create_qp(struct rdma_cm_id *id)
{
    struct ibv_qp_init_attr init = small_qp();
    OK(rdma_create_qp(id, NULL, &init));
}
