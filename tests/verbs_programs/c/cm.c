/* Connecting and disconnecting through the connection manager. */
#include "cm.h"

static void listen_and_tell(struct rdma_cm_id *listener)
{
    OK(rdma_listen(listener, 1));
    in_port_t port = rdma_get_src_port(listener);
    tell(&port, sizeof port);
}

static struct rdma_cm_id *take_request(void)
{
    struct rdma_cm_id *listener = new_id();
    struct sockaddr_in address = loopback(0);
    listener->context = listener;
    OK(rdma_bind_addr(listener, (struct sockaddr *)&address));
    listen_and_tell(listener);
    struct rdma_cm_event *event = next_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct rdma_cm_id *id = event->id;
    CHECK(event->listen_id == listener && id->context == listener && id->verbs);
    CHECK(event->param.conn.private_data_len == 56);
    OK(strcmp(event->param.conn.private_data, "hello"));
    OK(rdma_ack_cm_event(event));
    return id;
}

static struct rdma_cm_id *make_request(void)
{
    struct rdma_cm_id *id = new_id();
    in_port_t port;
    hear(&port, sizeof port);
    struct sockaddr_in address = loopback(port);
    uint8_t timeout = 17;
    OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
    OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, TIMEOUT_MS));
    expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    OK(rdma_resolve_route(id, TIMEOUT_MS));
    expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    CHECK(rdma_get_dst_port(id) == port && id->route.num_paths == 1);
    create_qp(id);
    OK(rdma_connect(id, &(struct rdma_conn_param){.private_data = "hello", .private_data_len = 6}));
    return id;
}

static struct rdma_cm_id *accept_request(void)
{
    struct rdma_cm_id *id = take_request();
    create_qp(id);
    OK(rdma_accept(id, NULL));
    expect(id, RDMA_CM_EVENT_ESTABLISHED);
    return id;
}

static void reject(void)
{
    OK(rdma_reject(take_request(), "busy", 5));
}

static void be_rejected(void)
{
    struct rdma_cm_event *event = next_event(make_request(), RDMA_CM_EVENT_REJECTED);
    CHECK(event->status == 28 && strcmp(event->param.conn.private_data, "busy") == 0);
}

SCENARIO(a_rejection_carries_private_data)
{
    run_pair(reject, be_rejected);
}

SCENARIO(a_peer_that_dies_is_disconnected)
{
    pid_t child = fork_peer();
    if (child == 0) {
        expect(make_request(), RDMA_CM_EVENT_ESTABLISHED);
        meet();
        raise(SIGKILL);
    }
    struct rdma_cm_id *id = accept_request();
    char buffer[8];
    OK(rdma_post_recv(id, NULL, buffer, 8, MADE(rdma_reg_msgs(id, buffer, 8))));
    meet();
    expect(id, RDMA_CM_EVENT_DISCONNECTED);
    OK(rdma_disconnect(id));
    CHECK(next_completion(id->recv_cq).status == IBV_WC_WR_FLUSH_ERR);
    CHECK(WIFSIGNALED(status_of(child)));
}

static void disconnect_second(void)
{
    struct rdma_cm_id *id = accept_request();
    meet();
    expect(id, RDMA_CM_EVENT_DISCONNECTED);
    /* Time-wait takes a second, and begins only with this side's own call. */
    CHECK(!readable_within(id->channel->fd, 1200));
    OK(rdma_disconnect(id));
    expect(id, RDMA_CM_EVENT_TIMEWAIT_EXIT);
    OK(rdma_disconnect(id));
}

static void disconnect_first(void)
{
    struct rdma_cm_id *id = make_request();
    expect(id, RDMA_CM_EVENT_ESTABLISHED);
    meet();
    OK(rdma_disconnect(id));
    expect(id, RDMA_CM_EVENT_DISCONNECTED);
    expect(id, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

SCENARIO(timewait_exit_follows_each_sides_disconnect)
{
    run_pair(disconnect_second, disconnect_first);
}

SCENARIO(a_caller_that_exits_during_the_handshake_rejects)
{
    for (int accepts = 0; accepts < 2; accepts++) {
        pid_t child = fork_peer();
        if (child == 0) {
            make_request();
            meet();
            _exit(0);
        }
        struct rdma_cm_id *id = take_request();
        create_qp(id);
        if (accepts)
            OK(rdma_accept(id, NULL));
        meet();
        CHECK(next_event(id, RDMA_CM_EVENT_REJECTED)->status == 28);
        CHECK(rdma_accept(id, NULL) == -1 && errno == EINVAL);
        OK(status_of(child));
    }
}

/* Many rounds, since the exit races with the device's own thread. */
SCENARIO(a_listener_that_exits_during_the_handshake_rejects)
{
    for (int round = 0; round < 100; round++) {
        pid_t child = fork_peer();
        if (child == 0) {
            struct rdma_cm_id *id = take_request();
            if (round % 2)
                OK(rdma_reject(id, "busy", 5));
            _exit(0);
        }
        struct rdma_cm_event *event = next_event(make_request(), RDMA_CM_EVENT_REJECTED);
        CHECK(event->status == 28);
        CHECK(round % 2 == 0 || strcmp(event->param.conn.private_data, "busy") == 0);
        OK(status_of(child));
    }
}

/* Six retries would be over in 4 ms at the delay of a peer that retries for ever. */
static void post_a_receive_late(void)
{
    struct rdma_cm_id *id = take_request();
    char text[8];
    create_qp(id);
    struct ibv_mr *mr = MADE(rdma_reg_msgs(id, text, sizeof text));
    OK(rdma_accept(id, &(struct rdma_conn_param){.rnr_retry_count = 6}));
    expect(id, RDMA_CM_EVENT_ESTABLISHED);
    meet();
    usleep(50000);
    OK(rdma_post_recv(id, NULL, text, sizeof text, mr));
    meet();
    expect_successes(id->recv_cq, 1);
}

static void send_early(void)
{
    struct rdma_cm_id *id = make_request();
    char text[] = "early";
    expect(id, RDMA_CM_EVENT_ESTABLISHED);
    OK(rdma_post_send(id, NULL, text, sizeof text, MADE(rdma_reg_msgs(id, text, sizeof text)), 0));
    meet();
    expect_successes(id->send_cq, 1);
    meet();
}

SCENARIO(a_few_rnr_retries_last_as_long_as_on_a_card)
{
    run_pair(post_a_receive_late, send_early);
}

static void listen_twice(void)
{
    struct sockaddr_in address = loopback(0);
    for (int round = 0; round < 2; round++) {
        struct rdma_cm_id *listener = new_id();
        OK(rdma_bind_addr(listener, (struct sockaddr *)&address));
        address.sin_port = rdma_get_src_port(listener);
        if (round == 0)
            OK(rdma_listen(listener, 1));
        tell(&address.sin_port, sizeof address.sin_port);
        meet();
        if (round == 1)
            OK(rdma_listen(listener, 1));
        struct rdma_cm_event *event = next_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
        struct rdma_cm_id *id = event->id;
        OK(rdma_ack_cm_event(event));
        create_qp(id);
        OK(rdma_accept(id, NULL));
        expect(id, RDMA_CM_EVENT_ESTABLISHED);
        OK(rdma_destroy_id(listener));
    }
    tell(&address.sin_port, sizeof address.sin_port);
}

static void call_three_times(void)
{
    for (int round = 0; round < 2; round++) {
        struct rdma_cm_id *id = make_request();
        meet();
        expect(id, RDMA_CM_EVENT_ESTABLISHED);
    }
    CHECK(next_event(make_request(), RDMA_CM_EVENT_REJECTED)->status == 8);
}

SCENARIO(a_request_waits_a_while_for_a_known_port_to_listen_again)
{
    run_pair(listen_twice, call_three_times);
}

static void migrate_and_wait(void)
{
    struct rdma_cm_id *id = accept_request();
    struct rdma_event_channel *old = id->channel, *new = MADE(rdma_create_event_channel());
    struct rdma_cm_event *event;
    OK(rdma_migrate_id(id, new));
    CHECK(id->channel == new);
    meet();
    expect(id, RDMA_CM_EVENT_DISCONNECTED);
    set_nonblocking(old->fd);
    CHECK(rdma_get_cm_event(old, &event) == -1 && errno == EAGAIN);
    rdma_destroy_qp(id);
    OK(rdma_destroy_id(id));
    rdma_destroy_event_channel(new);
}

static void connect_and_leave(void)
{
    struct rdma_cm_id *id = make_request();
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    expect(id, RDMA_CM_EVENT_ESTABLISHED);
    OK(ibv_query_qp(id->qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT, &init));
    CHECK(attr.qp_state == IBV_QPS_RTS && attr.timeout == 17 && init.send_cq == id->send_cq);
    meet();
    OK(rdma_disconnect(id));
    expect(id, RDMA_CM_EVENT_DISCONNECTED);
}

SCENARIO(events_follow_a_migrated_id)
{
    run_pair(migrate_and_wait, connect_and_leave);
}

SCENARIO(an_answer_in_the_udp_port_space_has_room_for_136_bytes)
{
    struct rdma_cm_id *listener, *caller;
    struct sockaddr_in address = loopback(0);
    OK(rdma_create_id(MADE(rdma_create_event_channel()), &listener, NULL, RDMA_PS_UDP));
    OK(rdma_create_id(MADE(rdma_create_event_channel()), &caller, NULL, RDMA_PS_UDP));
    OK(rdma_bind_addr(listener, (struct sockaddr *)&address));
    OK(rdma_listen(listener, 0));
    address = loopback(rdma_get_src_port(listener));
    OK(rdma_resolve_addr(caller, NULL, (struct sockaddr *)&address, TIMEOUT_MS));
    expect(caller, RDMA_CM_EVENT_ADDR_RESOLVED);
    OK(rdma_resolve_route(caller, TIMEOUT_MS));
    expect(caller, RDMA_CM_EVENT_ROUTE_RESOLVED);
    OK(rdma_connect(caller, NULL));

    struct rdma_cm_id *id = next_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
    char data[137] = {[135] = 1};
    struct rdma_conn_param answer = {.private_data = data, .private_data_len = 137, .qp_num = 2};
    CHECK(rdma_accept(id, &answer) == -1 && errno == EINVAL);
    CHECK(rdma_reject(id, data, 137) == -1 && errno == EINVAL);
    answer.private_data_len = 136;
    OK(rdma_accept(id, &answer));
    struct rdma_ud_param *found = &next_event(caller, RDMA_CM_EVENT_ESTABLISHED)->param.ud;
    CHECK(found->private_data_len == 136 && memcmp(found->private_data, data, 136) == 0);
}

static struct rdma_cm_id *endpoint(in_port_t port, int flags)
{
    struct rdma_addrinfo *info, hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    struct ibv_qp_init_attr init = small_qp();
    struct rdma_cm_id *id;
    char service[8];
    sprintf(service, "%u", ntohs(port));
    OK(rdma_getaddrinfo("127.0.0.1", service, &hints, &info));
    OK(rdma_create_ep(&id, info, NULL, &init));
    rdma_freeaddrinfo(info);
    return id;
}

static void serve_synchronously(void)
{
    struct rdma_cm_id *id, *listener = endpoint(0, RAI_PASSIVE);
    struct ibv_wc completion;
    char text[8];
    listen_and_tell(listener);
    OK(rdma_get_request(listener, &id));
    OK(rdma_reject(id, NULL, 0));
    rdma_destroy_ep(id);

    OK(rdma_get_request(listener, &id));
    struct ibv_mr *mr = MADE(rdma_reg_msgs(id, text, sizeof text));
    OK(rdma_post_recv(id, NULL, text, sizeof text, mr));
    OK(rdma_accept(id, NULL));
    CHECK(rdma_get_recv_comp(id, &completion) == 1 && strcmp(text, "sync") == 0);
    meet();
    OK(rdma_disconnect(id));
    OK(rdma_dereg_mr(mr));
    rdma_destroy_ep(id);
    rdma_destroy_ep(listener);
}

static void call_synchronously(void)
{
    struct ibv_wc completion;
    char text[] = "sync";
    in_port_t port;
    hear(&port, sizeof port);
    struct rdma_cm_id *id = endpoint(port, 0);
    CHECK(rdma_connect(id, NULL) == -1 && errno == ECONNREFUSED);
    rdma_destroy_ep(id);

    id = endpoint(port, 0);
    OK(rdma_connect(id, NULL));
    CHECK(id->event->event == RDMA_CM_EVENT_ESTABLISHED);
    OK(rdma_post_send(id, NULL, text, sizeof text, MADE(rdma_reg_msgs(id, text, sizeof text)), 0));
    CHECK(rdma_get_send_comp(id, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
    meet();
    OK(rdma_disconnect(id));
    rdma_destroy_ep(id);
}

SCENARIO(synchronous_endpoints_are_refused_and_accepted)
{
    run_pair(serve_synchronously, call_synchronously);
}

SCENARIO(the_manager_and_the_verbs_share_one_device)
{
    struct side side = looped_side();
    struct ibv_context **contexts = MADE(rdma_get_devices(NULL));
    CHECK(contexts[0]->device == side.context->device && !contexts[1]);
    struct rdma_cm_id *id = new_id();
    struct sockaddr_in address = loopback(0);
    OK(rdma_bind_addr(id, (struct sockaddr *)&address));
    CHECK(id->verbs == contexts[0] && id->port_num == PORT);
    rdma_free_devices(contexts);
}
