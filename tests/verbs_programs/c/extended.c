/* The extended queue pair and completion queue, and datagrams. */
#include "harness.h"

#include <arpa/inet.h>

static struct ibv_qp_ex *looped_extended_qp(struct side *side, struct ibv_cq_ex **cq)
{
    struct ibv_cq_init_attr_ex cq_init = {.cqe = QUEUE_DEPTH, .wc_flags = IBV_WC_STANDARD_FLAGS};
    *cq = MADE(ibv_create_cq_ex(side->context, &cq_init));
    side->cq = ibv_cq_ex_to_cq(*cq);
    struct ibv_qp_init_attr_ex init = {
        .send_cq = side->cq,
        .recv_cq = side->cq,
        .cap = {8, 8, 2, 1, 64},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = side->pd,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND_WITH_IMM,
    };
    side->qp = MADE(ibv_create_qp_ex(side->context, &init));
    connect_qp(side->qp, address_of(side->qp));
    return MADE(ibv_qp_to_qp_ex(side->qp));
}

static void add_write(struct ibv_qp_ex *qp, struct side *side, size_t offset, char *text)
{
    ibv_wr_rdma_write(qp, side->mr->rkey, (uintptr_t)side->page + offset);
    ibv_wr_set_inline_data(qp, text, strlen(text));
}

SCENARIO(a_batch_of_extended_requests_completes_in_an_extended_queue)
{
    struct side side = open_side();
    struct ibv_cq_ex *cq;
    struct ibv_qp_ex *qp = looped_extended_qp(&side, &cq);
    char text[] = "inline";
    post_receive(&side);

    ibv_wr_start(qp);
    qp->wr_flags = 0;
    add_write(qp, &side, 100, text);
    text[0] = '?'; /* Inline data was copied when it was set. */
    ibv_wr_send_imm(qp, htonl(42));
    ibv_wr_set_inline_data_list(qp, 2, (struct ibv_data_buf[]){{"two ", 4}, {"parts", 6}});
    OK(ibv_wr_complete(qp));

    int result;
    while ((result = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) == ENOENT) {}
    CHECK(result == 0 && cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RECV);
    CHECK(ibv_wc_read_byte_len(cq) == 10 && ntohl(ibv_wc_read_imm_data(cq)) == 42);
    CHECK(ibv_wc_read_qp_num(cq) == side.qp->qp_num && ibv_next_poll(cq) == ENOENT);
    ibv_end_poll(cq);
    CHECK(strcmp(side.page, "two parts") == 0 && strcmp(side.page + 100, "inline") == 0);
}

SCENARIO(an_aborted_or_faulty_batch_posts_nothing)
{
    struct side side = open_side();
    struct ibv_cq_ex *cq;
    struct ibv_qp_ex *qp = looped_extended_qp(&side, &cq);
    qp->wr_flags = IBV_SEND_SIGNALED;

    ibv_wr_start(qp);
    add_write(qp, &side, 0, "aborted");
    ibv_wr_abort(qp);

    ibv_wr_start(qp);
    add_write(qp, &side, 0, "before a READ, which the queue pair did not ask for");
    ibv_wr_rdma_read(qp, side.mr->rkey, (uintptr_t)side.page);
    ibv_wr_set_sge(qp, side.mr->lkey, (uintptr_t)side.page, 8);
    CHECK(ibv_wr_complete(qp) == EINVAL);

    ibv_wr_start(qp);
    for (int i = 0; i < 9; i++)
        add_write(qp, &side, 0, "one of too many");
    CHECK(ibv_wr_complete(qp) == ENOMEM);

    ibv_wr_start(qp);
    qp->wr_id = 7;
    add_write(qp, &side, 100, "kept");
    OK(ibv_wr_complete(qp));

    /* That request holds one of the 8 slots until its completion is polled. */
    ibv_wr_start(qp);
    for (int i = 0; i < 8; i++)
        add_write(qp, &side, 0, "one too many for the room");
    CHECK(ibv_wr_complete(qp) == ENOMEM);
    CHECK(next_completion(side.cq).wr_id == 7 && side.page[0] == 0);
}

static const union ibv_gid group = {.raw = {0xff, 0x0e, [10] = 0xff, 0xff, 239, 1, 2, 3}};

static struct side datagram_side(void)
{
    struct side side = open_side();
    struct ibv_qp_init_attr init = qp_init(&side, IBV_QPT_UD);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY};
    side.qp = MADE(ibv_create_qp(side.pd, &init));
    OK(ibv_modify_qp(side.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
    attr.qp_state = IBV_QPS_RTR;
    OK(ibv_modify_qp(side.qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_RTS;
    OK(ibv_modify_qp(side.qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
    post_receive(&side);
    return side;
}

static void send_datagram(struct side *side, struct ibv_ah *ah, uint32_t qp_number, char *text)
{
    struct ibv_sge sge = {(uintptr_t)text, strlen(text) + 1, 0};
    struct ibv_send_wr *refused, request = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = IBV_SEND_INLINE,
        .wr.ud = {ah, qp_number, QKEY},
    };
    OK(ibv_post_send(side->qp, &request, &refused));
}

static struct ibv_wc expect_datagram(struct side *side, const char *text)
{
    struct ibv_wc completion = next_completion(side->cq);
    CHECK(completion.status == IBV_WC_SUCCESS);
    OK(strcmp(side->page + sizeof(struct ibv_grh), text));
    return completion;
}

static void answer_the_group(void)
{
    struct side side = datagram_side();
    OK(ibv_attach_mcast(side.qp, &group, 0));
    meet();
    struct ibv_wc completion = expect_datagram(&side, "anyone?");
    struct ibv_ah *ah = MADE(ibv_create_ah_from_wc(side.pd, &completion, (void *)side.page, PORT));
    send_datagram(&side, ah, completion.src_qp, "here");
    OK(ibv_detach_mcast(side.qp, &group, 0));
}

static void ask_the_group(void)
{
    struct side side = datagram_side();
    struct ibv_ah_attr path = path_to(group);
    meet();
    send_datagram(&side, MADE(ibv_create_ah(side.pd, &path)), 0xffffff, "anyone?");
    expect_datagram(&side, "here");
}

SCENARIO(a_multicast_datagram_reaches_another_process_and_can_be_answered)
{
    run_pair(answer_the_group, ask_the_group);
}
