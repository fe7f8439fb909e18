/* The bytes that each operation moves, at lengths on either side of a packet's. */
#include "harness.h"

enum { PAGES = 80, ROOM = PAGES * PAGE, OFFSET = 3, UNTOUCHED = 0xee };
static const uint32_t lengths[] = {0, 1, 2, 3, 4, 1023, 1024, 1025, 2048, 4097, 70001, 300000};
enum { LENGTHS = sizeof lengths / sizeof *lengths };

static uint8_t pattern(uint32_t index, uint32_t seed)
{
    return (index + seed) * 2654435761u >> 24;
}

static void fill(struct ibv_mr *mr, uint32_t start, uint32_t length, uint32_t seed)
{
    uint8_t *bytes = memset(mr->addr, UNTOUCHED, ROOM);
    for (uint32_t i = 0; i < length; i++)
        bytes[start + i] = pattern(i, seed);
}

static void check(struct ibv_mr *mr, uint32_t start, uint32_t length, uint32_t seed)
{
    uint8_t *bytes = mr->addr;
    for (uint32_t i = 0; i < start + length + 8; i++)
        CHECK(bytes[i] == (i - start < length ? pattern(i - start, seed) : UNTOUCHED));
}

static void be_the_target(struct side *side, struct ibv_mr *mr)
{
    offer(mr);
    for (uint32_t round = 0; round < LENGTHS; round++) {
        fill(mr, 0, 0, 0);
        meet();
        meet();
        check(mr, OFFSET, lengths[round], round);
        fill(mr, OFFSET, lengths[round] + 1, ~round);
        meet();
        meet();
    }
    uint64_t *word = (uint64_t *)side->page;
    *word = 0x0102030405060708;
    offer(side->mr);
    meet();
    CHECK(*word == 0x1122334455667788);
}

static uint64_t atomic(struct side *side, enum ibv_wr_opcode opcode, struct remote word,
                       uint64_t operand, uint64_t swap)
{
    struct ibv_sge sge = {(uintptr_t)side->page, 8, side->mr->lkey};
    struct ibv_send_wr *refused, request = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.atomic = {word.address, operand, swap, word.key},
    };
    OK(ibv_post_send(side->qp, &request, &refused));
    expect_successes(side->cq, 1);
    return *(uint64_t *)side->page;
}

static void be_the_initiator(struct side *side, struct ibv_mr *mr)
{
    struct remote remote = take_offer();
    remote.address += OFFSET;
    for (uint32_t round = 0; round < LENGTHS; round++) {
        fill(mr, 0, lengths[round] + 1, round);
        meet();
        post(side, IBV_WR_RDMA_WRITE, mr, lengths[round], remote);
        expect_successes(side->cq, 1);
        meet();
        fill(mr, 0, 0, 0);
        meet();
        post(side, IBV_WR_RDMA_READ, mr, lengths[round], remote);
        expect_successes(side->cq, 1);
        check(mr, 0, lengths[round], ~round);
        meet();
    }
    struct remote word = take_offer();
    CHECK(atomic(side, IBV_WR_ATOMIC_FETCH_AND_ADD, word, 0x1f8, 0) == 0x0102030405060708);
    CHECK(atomic(side, IBV_WR_ATOMIC_CMP_AND_SWP, word, 0x0102030405060900, 0x1122334455667788) ==
          0x0102030405060900);
    meet();
}

static void play(void (*role)(struct side *, struct ibv_mr *))
{
    struct side side = connected_side();
    role(&side, MADE(ibv_reg_mr(side.pd, map_pages(PAGES), ROOM, READ_WRITE)));
}

static void target(void)
{
    play(be_the_target);
}

static void initiator(void)
{
    play(be_the_initiator);
}

SCENARIO(writes_reads_and_atomics_move_exactly_their_bytes)
{
    run_pair(target, initiator);
}
