/* Listeners: which of them may share a port, which one a request reaches, and the backlog. */
#include "cm.h"

#include <netdb.h>

enum { DEFAULT = -1 };

static struct sockaddr *address_at(const char *ip, in_port_t port)
{
    struct addrinfo *found;
    char service[8];
    sprintf(service, "%u", ntohs(port));
    OK(getaddrinfo(ip, service, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found));
    return found->ai_addr;
}

/* Returns 0 or the errno. */
static int bind_to(struct rdma_cm_id *id, const char *ip, in_port_t port, int family_only)
{
    if (family_only != DEFAULT)
        OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &family_only, sizeof(int)));
    return rdma_bind_addr(id, address_at(ip, port)) ? errno : 0;
}

static struct rdma_cm_id *listen_at(const char *ip, in_port_t port, int family_only, int backlog)
{
    struct rdma_cm_id *id = new_id();
    OK(bind_to(id, ip, port, family_only));
    OK(rdma_listen(id, backlog));
    return id;
}

static struct rdma_cm_id *call(const char *ip, in_port_t port)
{
    struct rdma_cm_id *id = new_id();
    OK(rdma_resolve_addr(id, NULL, address_at(ip, port), TIMEOUT_MS));
    expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    OK(rdma_resolve_route(id, TIMEOUT_MS));
    expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_qp(id);
    OK(rdma_connect(id, NULL));
    return id;
}

static void expect_request(struct rdma_cm_id *listener, sa_family_t family)
{
    struct rdma_cm_event *event = next_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(rdma_get_local_addr(event->id)->sa_family == family);
    OK(rdma_reject(event->id, NULL, 0));
    OK(rdma_ack_cm_event(event));
}

static int refusal_of(struct rdma_cm_id *caller)
{
    return next_event(caller, RDMA_CM_EVENT_REJECTED)->status;
}

SCENARIO(addresses_share_a_port_as_in_linux)
{
    static const struct {
        const char *first, *second;
        int family_only, outcome;
    } pairs[] = {
        {"127.0.0.1", "127.0.0.1", DEFAULT, EADDRINUSE},
        {"127.0.0.1", "127.0.0.2", DEFAULT, 0},
        {"127.0.0.1", "0.0.0.0", DEFAULT, EADDRNOTAVAIL},
        {"127.0.0.1", "::1", DEFAULT, 0},
        {"127.0.0.1", "::", DEFAULT, EADDRNOTAVAIL},
        {"127.0.0.1", "::", 1, 0},
        {"0.0.0.0", "0.0.0.0", 1, EADDRNOTAVAIL},
        {"0.0.0.0", "::", DEFAULT, EADDRNOTAVAIL},
        {"0.0.0.0", "::", 1, 0},
        {"0.0.0.0", "::1", DEFAULT, EADDRNOTAVAIL},
        {"0.0.0.0", "::1", 1, 0},
        {"::", "::1", 1, EADDRNOTAVAIL},
    };
    for (size_t i = 0; i < 2 * sizeof pairs / sizeof *pairs; i++) {
        const char *ips[] = {pairs[i / 2].first, pairs[i / 2].second};
        int family_only = pairs[i / 2].family_only, outcome = pairs[i / 2].outcome;
        struct rdma_cm_id *first = new_id(), *second = new_id();
        fprintf(stderr, "%s, then %s\n", ips[i % 2], ips[1 - i % 2]);
        OK(bind_to(first, ips[i % 2], 0, family_only));
        in_port_t port = rdma_get_src_port(first);
        CHECK(bind_to(second, ips[1 - i % 2], port, family_only) == outcome);
        OK(rdma_destroy_id(first));
        if (outcome)
            OK(bind_to(second, ips[1 - i % 2], port, family_only));
        OK(rdma_destroy_id(second));
    }
}

SCENARIO(each_family_reaches_its_own_wildcard_listener)
{
    struct rdma_cm_id *six = listen_at("::", 0, 1, 0);
    in_port_t port = rdma_get_src_port(six);
    CHECK(refusal_of(call("127.0.0.1", port)) == 8);
    struct rdma_cm_id *four = listen_at("0.0.0.0", port, DEFAULT, 0);
    call("127.0.0.1", port);
    expect_request(four, AF_INET);
    call("::1", port);
    expect_request(six, AF_INET6);
    OK(rdma_destroy_id(six));
    CHECK(refusal_of(call("::1", port)) == 8);
}

SCENARIO(the_ipv6_wildcard_takes_both_families_by_default)
{
    struct rdma_cm_id *both = listen_at("::", 0, DEFAULT, 0);
    call("127.0.0.1", rdma_get_src_port(both));
    expect_request(both, AF_INET);
    call("::1", rdma_get_src_port(both));
    expect_request(both, AF_INET6);
}

static void listen_at_the_first_address(void)
{
    struct rdma_cm_id *listener = listen_at("127.0.0.1", 0, DEFAULT, 0);
    in_port_t port = rdma_get_src_port(listener);
    tell(&port, sizeof port);
    meet();
    CHECK(refusal_of(call("127.0.0.2", port)) == 28);
    CHECK(refusal_of(call("127.0.0.3", port)) == 8);
    expect_request(listener, AF_INET);
    meet();
}

static void listen_at_the_second_address(void)
{
    in_port_t port;
    hear(&port, sizeof port);
    CHECK(bind_to(new_id(), "0.0.0.0", port, DEFAULT) == EADDRNOTAVAIL);
    struct rdma_cm_id *listener = listen_at("127.0.0.2", port, DEFAULT, 0);
    meet();
    expect_request(listener, AF_INET);
    CHECK(refusal_of(call("127.0.0.1", port)) == 28);
    meet();
}

SCENARIO(two_processes_listen_on_one_port_at_two_addresses)
{
    run_pair(listen_at_the_first_address, listen_at_the_second_address);
}

enum { BACKLOG = 2, CALLERS = 5 };

/* Returns a listener that has been called more often than its backlog allows, and has read nothing. */
static struct rdma_cm_id *overfull_listener(struct rdma_cm_id *callers[CALLERS])
{
    struct rdma_cm_id *listener = listen_at("127.0.0.1", 0, DEFAULT, BACKLOG);
    struct rdma_cm_id *other = listen_at("127.0.0.1", 0, DEFAULT, 0);
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = call("127.0.0.1", rdma_get_src_port(listener));
        /* The device has seen that request once it has queued a later one. */
        call("127.0.0.1", rdma_get_src_port(other));
        expect_request(other, AF_INET);
    }
    return listener;
}

SCENARIO(a_listener_queues_no_more_requests_than_its_backlog)
{
    struct rdma_cm_id *callers[CALLERS];
    OK(rdma_destroy_id(overfull_listener(callers)));
    /* It has rejected those that it held. The others come again, and find no listener. */
    int held = 0;
    for (int i = 0; i < CALLERS; i++)
        held += refusal_of(callers[i]) == 28;
    CHECK(held == BACKLOG);
}

SCENARIO(requests_beyond_the_backlog_arrive_once_there_is_room)
{
    struct rdma_cm_id *callers[CALLERS], *listener = overfull_listener(callers);
    for (int i = 0; i < CALLERS; i++)
        expect_request(listener, AF_INET);
    for (int i = 0; i < CALLERS; i++)
        CHECK(refusal_of(callers[i]) == 28);
    CHECK(!readable_within(listener->channel->fd, 0));
}
