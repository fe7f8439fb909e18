/* Runs the scenario that the command line names, or else lists them all.
 *
 *   NAME                             on soft0, forking any peer
 *   NAME DEVICE PORT [SERVER]        one half of a pair, which meets the other over TCP */
#include "harness.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static struct {
    const char *name;
    void (*run)(void);
} scenarios[256];
static size_t scenario_count;
static int peer_socket = -1;
static const char *device_name = "soft0";
static enum { BOTH, SERVER, CLIENT } half;

void add_scenario(const char *name, void (*run)(void))
{
    CHECK(scenario_count < sizeof scenarios / sizeof *scenarios);
    scenarios[scenario_count].name = name;
    scenarios[scenario_count++].run = run;
}

static void reach_other_half(const char *port, const char *server)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(port))};
    peer_socket = socket(AF_INET, SOCK_STREAM, 0);
    half = server ? CLIENT : SERVER;
    if (server) {
        CHECK(inet_pton(AF_INET, server, &address.sin_addr) == 1);
        OK(connect(peer_socket, (struct sockaddr *)&address, sizeof address));
    } else {
        OK(bind(peer_socket, (struct sockaddr *)&address, sizeof address));
        OK(listen(peer_socket, 1));
        CHECK((peer_socket = accept(peer_socket, NULL, NULL)) >= 0);
    }
    OK(setsockopt(peer_socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
}

int main(int argc, char **argv)
{
    if (argc > 3) {
        device_name = argv[2];
        reach_other_half(argv[3], argv[4]);
    }
    for (size_t i = 0; i < scenario_count; i++) {
        if (argc == 1) {
            puts(scenarios[i].name);
        } else if (strcmp(scenarios[i].name, argv[1]) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    if (argc > 1)
        fail(__FILE__, __LINE__, "no scenario has that name");
}

void fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: failed: %s (errno: %m)\n", file, line, what);
    _exit(1);
}

pid_t fork_peer(void)
{
    int ends[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0)
        OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
    peer_socket = ends[child == 0];
    close(ends[child != 0]);
    return child;
}

int status_of(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

void run_pair(void (*parent)(void), void (*child)(void))
{
    if (half != BOTH) {
        (half == SERVER ? parent : child)();
        meet();
        return;
    }
    pid_t pid = fork_peer();
    (pid ? parent : child)();
    meet();
    if (pid == 0)
        exit(0);
    OK(status_of(pid));
}

void tell(const void *bytes, size_t length)
{
    CHECK(write(peer_socket, bytes, length) == (ssize_t)length);
}

void hear(void *bytes, size_t length)
{
    CHECK(recv(peer_socket, bytes, length, MSG_WAITALL) == (ssize_t)length);
}

void meet(void)
{
    char byte = 0;
    tell(&byte, 1);
    hear(&byte, 1);
}

bool readable_within(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1;
}

void set_nonblocking(int fd)
{
    OK(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK));
}

char *map_pages(size_t pages)
{
    char *map = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(map != MAP_FAILED);
    return map;
}

static struct ibv_context *open_device(void)
{
    struct ibv_device **devices = MADE(ibv_get_device_list(NULL)), **device = devices;
    while (strcmp(ibv_get_device_name(MADE(*device)), device_name) != 0)
        device++;
    struct ibv_context *context = MADE(ibv_open_device(*device));
    ibv_free_device_list(devices);
    return context;
}

struct ibv_ah_attr path_to(union ibv_gid gid)
{
    return (struct ibv_ah_attr){
        .grh = {.dgid = gid, .sgid_index = GID_INDEX, .hop_limit = 1},
        .is_global = 1,
        .port_num = PORT,
    };
}

struct side open_side(void)
{
    struct side side = {.context = open_device(), .page = map_pages(1)};
    side.pd = MADE(ibv_alloc_pd(side.context));
    side.channel = MADE(ibv_create_comp_channel(side.context));
    side.cq = MADE(ibv_create_cq(side.context, 2 * QUEUE_DEPTH, side.page, side.channel, 0));
    side.mr = MADE(ibv_reg_mr(side.pd, side.page, PAGE, READ_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
    return side;
}

struct ibv_qp_init_attr qp_init(struct side *side, enum ibv_qp_type type)
{
    return (struct ibv_qp_init_attr){
        .send_cq = side->cq,
        .recv_cq = side->cq,
        .cap = {QUEUE_DEPTH, QUEUE_DEPTH, 2, 2, 64},
        .qp_type = type,
    };
}

struct qp_address address_of(struct ibv_qp *qp)
{
    struct qp_address address = {.number = qp->qp_num};
    OK(ibv_query_gid(qp->context, PORT, GID_INDEX, &address.gid));
    return address;
}

void connect_qp(struct ibv_qp *qp, struct qp_address peer)
{
    struct ibv_qp_attr attr = {
        .qp_access_flags = READ_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
        .port_num = PORT,
        .ah_attr = path_to(peer.gid),
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer.number,
        .max_rd_atomic = 4,
        .max_dest_rd_atomic = 4,
        .min_rnr_timer = 12,
        .timeout = half == BOTH ? 14 : 20, /* An emulated peer is slow. */
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    attr.qp_state = IBV_QPS_INIT;
    OK(ibv_modify_qp(qp, &attr,
                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    OK(ibv_modify_qp(qp, &attr,
                     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    OK(ibv_modify_qp(qp, &attr,
                     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
    CHECK(qp->state == IBV_QPS_RTS);
}

static void create_rc_qp(struct side *side)
{
    struct ibv_qp_init_attr init = qp_init(side, IBV_QPT_RC);
    side->qp = MADE(ibv_create_qp(side->pd, &init));
}

void connect_to_peer(struct side *side)
{
    create_rc_qp(side);
    struct qp_address address = address_of(side->qp);
    tell(&address, sizeof address);
    hear(&address, sizeof address);
    connect_qp(side->qp, address);
    meet();
}

struct side connected_side(void)
{
    struct side side = open_side();
    connect_to_peer(&side);
    return side;
}

struct side looped_side(void)
{
    struct side side = open_side();
    create_rc_qp(&side);
    connect_qp(side.qp, address_of(side.qp));
    return side;
}

struct side paired_side(void)
{
    struct side side = open_side(), other = side;
    create_rc_qp(&side);
    create_rc_qp(&other);
    connect_qp(side.qp, address_of(other.qp));
    connect_qp(other.qp, address_of(side.qp));
    return side;
}

struct remote remote_of(const struct ibv_mr *mr)
{
    return (struct remote){(uintptr_t)mr->addr, mr->rkey};
}

void offer(const struct ibv_mr *mr)
{
    struct remote remote = remote_of(mr);
    tell(&remote, sizeof remote);
}

struct remote take_offer(void)
{
    struct remote remote;
    hear(&remote, sizeof remote);
    return remote;
}

void post_receive(struct side *side)
{
    struct ibv_sge sge = {(uintptr_t)side->page, PAGE, side->mr->lkey};
    struct ibv_recv_wr *refused, request = {.sg_list = &sge, .num_sge = 1};
    OK(ibv_post_recv(side->qp, &request, &refused));
}

void post(struct side *side, enum ibv_wr_opcode opcode, const struct ibv_mr *local, uint32_t length,
          struct remote remote)
{
    struct ibv_sge sge = {(uintptr_t)local->addr, length, local->lkey};
    struct ibv_send_wr *refused, request = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {remote.address, remote.key},
    };
    OK(ibv_post_send(side->qp, &request, &refused));
}

void post_message(struct side *side)
{
    post(side, IBV_WR_SEND, side->mr, 16, (struct remote){0});
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
    struct ibv_wc completion;
    int count;
    while ((count = ibv_poll_cq(cq, 1, &completion)) == 0)
        usleep(50);
    CHECK(count == 1);
    return completion;
}

void expect_successes(struct ibv_cq *cq, int count)
{
    while (count--)
        CHECK(next_completion(cq).status == IBV_WC_SUCCESS);
}

enum ibv_wc_status transfer(struct side *side, enum ibv_wr_opcode opcode, uint32_t length,
                            struct remote remote)
{
    post(side, opcode, side->mr, length, remote);
    return next_completion(side->cq).status;
}
