/* Misuses that a card punishes only sometimes, each done once. `BYTES` is the length of the request, and
 * `CORRECT` chooses the twin that has no misuse. Wrong data prints "wrong data" and fails. */
#include "../harness.h"

enum { OLD = 1, NEW = 2 };

static uint32_t bytes(void)
{
    return atoi(MADE(getenv("BYTES")));
}

static bool is_correct(void)
{
    return getenv("CORRECT");
}

static struct ibv_mr *region_of(struct side *side, int value)
{
    char *memory = memset(map_pages(bytes() / PAGE + 1), value, bytes());
    return MADE(ibv_reg_mr(side->pd, memory, bytes(), READ_WRITE));
}

static void expect_all(const struct ibv_mr *mr, int value)
{
    for (size_t i = 0; i < mr->length; i++) {
        if (((volatile char *)mr->addr)[i] != value) {
            puts("wrong data");
            exit(1);
        }
    }
}

static void start(struct side *side, enum ibv_wr_opcode opcode, const struct ibv_mr *local,
                  struct remote remote, unsigned flags)
{
    struct ibv_sge sge = {(uintptr_t)local->addr, bytes(), local->lkey};
    struct ibv_send_wr *refused, request = {
        .wr_id = 77,
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = flags,
        .wr.rdma = {remote.address, remote.key},
    };
    OK(ibv_post_send(side->qp, &request, &refused));
}

static void receive_into(struct ibv_qp *qp, const struct ibv_mr *mr)
{
    struct ibv_sge sge = {(uintptr_t)mr->addr, bytes(), mr->lkey};
    struct ibv_recv_wr *refused, request = {.wr_id = 77, .sg_list = &sge, .num_sge = 1};
    OK(ibv_post_recv(qp, &request, &refused));
}

/* Two connected sides in this process, which share a domain and nothing else. */
static void connect_sides(struct side *a, struct side *b)
{
    for (struct side *side = a; side; side = side == a ? b : NULL) {
        side->cq = MADE(ibv_create_cq(side->context, QUEUE_DEPTH, NULL, NULL, 0));
        struct ibv_qp_init_attr init = qp_init(side, IBV_QPT_RC);
        side->qp = MADE(ibv_create_qp(side->pd, &init));
    }
    connect_qp(a->qp, address_of(b->qp));
    connect_qp(b->qp, address_of(a->qp));
}

#define SIDES \
    struct side a = open_side(), b = a; \
    connect_sides(&a, &b)

static void reuse(enum ibv_wr_opcode opcode, unsigned flags)
{
    SIDES;
    struct ibv_mr *source = region_of(&a, OLD), *target = region_of(&b, 0);
    receive_into(b.qp, target);
    start(&a, opcode, source, remote_of(target), flags);
    if (!is_correct())
        ((char *)source->addr)[bytes() - 3] = NEW;
    if (!flags)
        post(&a, IBV_WR_RDMA_WRITE, a.mr, 8, remote_of(a.mr));
    expect_successes(a.cq, 1);
    memset(source->addr, NEW, bytes());
    if (opcode == IBV_WR_SEND)
        expect_successes(b.cq, 1);
    if (is_correct())
        expect_all(target, OLD);
}

SCENARIO(send_reused) { reuse(IBV_WR_SEND, IBV_SEND_SIGNALED); }
SCENARIO(write_reused) { reuse(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED); }
SCENARIO(unsignalled_write_reused) { reuse(IBV_WR_RDMA_WRITE, 0); }

SCENARIO(read_used_early)
{
    SIDES;
    /* The buffers hold the right bytes already, as they would in a second round. */
    struct ibv_mr *source = region_of(&b, NEW), *sinks[] = {region_of(&a, NEW), region_of(&a, NEW)};
    for (int i = 0; i < 2; i++)
        start(&a, IBV_WR_RDMA_READ, sinks[i], remote_of(source), IBV_SEND_SIGNALED);
    expect_successes(a.cq, is_correct() ? 2 : 1);
    usleep(20000);
    expect_all(sinks[1], NEW);
}

SCENARIO(receive_used_early)
{
    SIDES;
    struct ibv_mr *source = region_of(&a, NEW), *sink = region_of(&b, OLD);
    receive_into(b.qp, sink);
    start(&a, IBV_WR_SEND, source, (struct remote){0}, IBV_SEND_SIGNALED);
    expect_successes(a.cq, 1);
    expect_successes(b.cq, is_correct());
    expect_all(sink, NEW);
}

static unsigned fence(void)
{
    return IBV_SEND_SIGNALED | (is_correct() ? IBV_SEND_FENCE : 0);
}

static void forward(unsigned read_flags)
{
    SIDES;
    struct ibv_mr *source = region_of(&b, NEW), *middle = region_of(&a, OLD), *target = region_of(&b, 0);
    start(&a, IBV_WR_RDMA_READ, middle, remote_of(source), read_flags);
    start(&a, IBV_WR_RDMA_WRITE, middle, remote_of(target), fence());
    expect_successes(a.cq, read_flags ? 2 : 1);
    if (is_correct())
        expect_all(target, NEW);
}

SCENARIO(read_forwarded) { forward(IBV_SEND_SIGNALED); }
SCENARIO(unsignalled_read_forwarded) { forward(0); }

SCENARIO(read_overwritten)
{
    SIDES;
    struct ibv_mr *remote = region_of(&b, OLD), *sink = region_of(&a, 0), *source = region_of(&a, NEW);
    start(&a, IBV_WR_RDMA_READ, sink, remote_of(remote), 0);
    start(&a, IBV_WR_RDMA_WRITE, source, remote_of(remote), fence());
    expect_successes(a.cq, 1);
    expect_all(sink, OLD);
}

/* A rendezvous: the SEND tells the peer that it may use its buffer again. */
SCENARIO(read_declared_done)
{
    SIDES;
    struct ibv_mr *remote = region_of(&b, OLD), *sink = region_of(&a, 0), *word = region_of(&a, 0);
    receive_into(b.qp, region_of(&b, 0));
    start(&a, IBV_WR_RDMA_READ, sink, remote_of(remote), IBV_SEND_SIGNALED);
    start(&a, IBV_WR_SEND, word, (struct remote){0}, fence());
    expect_successes(b.cq, 1);
    memset(remote->addr, NEW, bytes());
    expect_successes(a.cq, 2);
    expect_all(sink, OLD);
}

SCENARIO(flag_on_another_queue_pair)
{
    SIDES;
    struct side flagger = a, flagged = b;
    connect_sides(&flagger, &flagged);
    struct ibv_mr *source = region_of(&a, NEW), *target = region_of(&b, OLD);
    /* The first message makes the link. */
    for (int round = 0; round < 2; round++) {
        post_receive(&flagged);
        if (round == 1) {
            start(&a, IBV_WR_RDMA_WRITE, source, remote_of(target), IBV_SEND_SIGNALED);
            expect_successes(a.cq, is_correct());
        }
        post_message(&flagger);
        expect_successes(flagged.cq, 1);
    }
    expect_all(target, NEW);
}

static void deregister(enum ibv_wr_opcode opcode)
{
    SIDES;
    struct ibv_mr *local = region_of(&a, OLD), *remote = region_of(&b, OLD);
    start(&a, opcode, local, remote_of(remote), IBV_SEND_SIGNALED);
    expect_successes(a.cq, is_correct());
    OK(ibv_dereg_mr(local));
}

SCENARIO(source_deregistered) { deregister(IBV_WR_RDMA_WRITE); }
SCENARIO(sink_deregistered) { deregister(IBV_WR_RDMA_READ); }

SCENARIO(receive_deregistered)
{
    SIDES;
    struct ibv_mr *sink = region_of(&b, OLD), *spare = region_of(&b, OLD);
    receive_into(b.qp, sink);
    receive_into(b.qp, spare);
    start(&a, IBV_WR_SEND, region_of(&a, NEW), (struct remote){0}, IBV_SEND_SIGNALED);
    expect_successes(a.cq, 1);
    expect_successes(b.cq, is_correct());
    OK(ibv_dereg_mr(sink));
    /* No message will fill this one. */
    OK(ibv_dereg_mr(spare));
    if (!is_correct())
        CHECK(next_completion(b.cq).status == IBV_WC_LOC_PROT_ERR);
}

/* Gives a region's addresses new pages, as `free` and `malloc` may, and registers those if that is asked for. */
static struct ibv_mr *replace(struct ibv_mr *mr, bool registers)
{
    int kind = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    CHECK(mmap(mr->addr, bytes(), PROT_READ | PROT_WRITE, kind, -1, 0) == mr->addr);
    struct ibv_mr *fresh = registers ? MADE(ibv_reg_mr(mr->pd, mr->addr, bytes(), READ_WRITE)) : NULL;
    return is_correct() ? fresh : mr;
}

static void replace_pages(bool of_source, bool registers)
{
    SIDES;
    struct ibv_mr *regions[] = {region_of(&b, 0), region_of(&a, OLD)};
    for (int round = 0; round < 2; round++) {
        start(&a, IBV_WR_RDMA_WRITE, regions[1], remote_of(regions[0]), IBV_SEND_SIGNALED);
        expect_successes(a.cq, 1);
        if (round == 0)
            regions[of_source] = replace(regions[of_source], registers);
    }
}

SCENARIO(source_replaced) { replace_pages(true, is_correct()); }
SCENARIO(source_replaced_and_registered_twice) { replace_pages(true, true); }
SCENARIO(target_replaced) { replace_pages(false, is_correct()); }

SCENARIO(receive_replaced)
{
    SIDES;
    receive_into(b.qp, replace(region_of(&b, OLD), is_correct()));
    start(&a, IBV_WR_SEND, region_of(&a, NEW), (struct remote){0}, IBV_SEND_SIGNALED);
    expect_successes(b.cq, 1);
}

/* Correct either way: the answer is written over the question before the question's completion is polled. */
SCENARIO(answer_in_place)
{
    SIDES;
    struct ibv_mr *question = region_of(&a, OLD), *copy = region_of(&b, 0), *answer = region_of(&b, NEW);
    receive_into(b.qp, copy);
    start(&a, IBV_WR_SEND, question, (struct remote){0}, IBV_SEND_SIGNALED);
    expect_successes(b.cq, 1);
    start(&b, IBV_WR_RDMA_WRITE, answer, remote_of(question), IBV_SEND_SIGNALED);
    expect_successes(b.cq, 1);
    expect_successes(a.cq, 1);
    expect_all(copy, OLD);
    expect_all(question, NEW);
}
