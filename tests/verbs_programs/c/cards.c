/* What a program can see of the connection manager's habits, which differ between cards. */
#include "cm.h"

static struct rdma_cm_id *connect_to(struct rdma_cm_id *server)
{
    struct rdma_cm_id *id = new_id();
    OK(rdma_resolve_addr(id, NULL, rdma_get_local_addr(server), TIMEOUT_MS));
    expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    OK(rdma_resolve_route(id, TIMEOUT_MS));
    expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_qp(id);
    OK(rdma_connect(id, &(struct rdma_conn_param){.rnr_retry_count = 7}));
    return id;
}

SCENARIO(print_reject_statuses_and_rnr_timer)
{
    struct rdma_cm_id *server = new_id();
    struct sockaddr_in address = loopback(0);
    OK(rdma_bind_addr(server, (struct sockaddr *)&address));
    printf("no listener %d", next_event(connect_to(server), RDMA_CM_EVENT_REJECTED)->status);

    OK(rdma_listen(server, 1));
    struct rdma_cm_id *client = connect_to(server);
    OK(rdma_reject(next_event(server, RDMA_CM_EVENT_CONNECT_REQUEST)->id, NULL, 0));
    printf(", by peer %d", next_event(client, RDMA_CM_EVENT_REJECTED)->status);

    client = connect_to(server);
    struct rdma_cm_id *accepted = next_event(server, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
    create_qp(accepted);
    OK(rdma_accept(accepted, NULL));
    expect(client, RDMA_CM_EVENT_ESTABLISHED);
    struct ibv_qp_attr attr;
    OK(ibv_query_qp(client->qp, &attr, IBV_QP_MIN_RNR_TIMER, &(struct ibv_qp_init_attr){0}));
    printf(", min_rnr_timer %d\n", attr.min_rnr_timer);
}
