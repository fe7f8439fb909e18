/* Registering whatever memory a program has, and what happens when that memory goes away. */
#include "harness.h"

static const char constant[] = "read-only data";

/* A shared mapping of a new file of one page. */
static char *map_file(int *fd)
{
    *fd = fileno(MADE(tmpfile()));
    OK(ftruncate(*fd, PAGE));
    char *map = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    CHECK(map != MAP_FAILED);
    return map;
}

static void lend_each_kind(void)
{
    struct side side = connected_side();
    int fd;
    char stack[64], *kinds[] = {(char *)malloc(65) + 1, stack, map_file(&fd)};
    for (int i = 0; i < 3; i++) {
        strcpy(kinds[i], "before");
        offer(MADE(ibv_reg_mr(side.pd, kinds[i], 64, READ_WRITE)));
        meet();
        OK(strcmp(kinds[i], "after"));
    }
    CHECK(pread(fd, side.page, 6, 0) == 6 && strcmp(side.page, "after") == 0);
    offer(MADE(ibv_reg_mr(side.pd, (void *)constant, sizeof constant, IBV_ACCESS_REMOTE_READ)));
}

static void use_each_kind(void)
{
    struct side side = connected_side();
    for (int i = 0; i < 3; i++) {
        struct remote remote = take_offer();
        OK(transfer(&side, IBV_WR_RDMA_READ, 64, remote));
        OK(strcmp(side.page, "before"));
        strcpy(side.page, "after");
        OK(transfer(&side, IBV_WR_RDMA_WRITE, 64, remote));
        meet();
    }
    OK(transfer(&side, IBV_WR_RDMA_READ, sizeof constant, take_offer()));
    OK(strcmp(side.page, constant));
}

SCENARIO(heap_stack_file_and_read_only_memory_can_be_registered)
{
    run_pair(lend_each_kind, use_each_kind);
}

SCENARIO(registering_missing_memory_is_efault)
{
    struct side side = open_side();
    char *pages = map_pages(3);
    OK(munmap(pages + PAGE, PAGE));
    CHECK(!ibv_reg_mr(side.pd, pages + PAGE, 1, 0) && errno == EFAULT);
    CHECK(!ibv_reg_mr(side.pd, pages, 3 * PAGE, 0) && errno == EFAULT);
    CHECK(!ibv_reg_mr(side.pd, (void *)constant, 1, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
    CHECK(ibv_reg_mr(side.pd, pages, PAGE, READ_WRITE));
}

enum loss { UNMAPPED, PROTECTED, TRUNCATED, LOSSES };

static struct ibv_mr *register_then_lose(struct side *side, enum loss loss)
{
    int fd;
    char *map = map_file(&fd);
    struct ibv_mr *mr = MADE(ibv_reg_mr(side->pd, map, PAGE, READ_WRITE));
    OK(loss == UNMAPPED    ? munmap(map, PAGE)
       : loss == PROTECTED ? mprotect(map, PAGE, PROT_NONE)
                           : ftruncate(fd, 0));
    return mr;
}

static void lend_lost_memory(void)
{
    struct side side = open_side();
    for (int round = 0; round < 2 * LOSSES; round++) {
        connect_to_peer(&side);
        offer(register_then_lose(&side, round / 2));
        meet();
    }
}

static void use_lost_memory(void)
{
    struct side side = open_side();
    for (int round = 0; round < 2 * LOSSES; round++) {
        connect_to_peer(&side);
        enum ibv_wr_opcode opcode = round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
        enum ibv_wc_status status = transfer(&side, opcode, PAGE, take_offer());
        CHECK(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR);
        meet();
    }
}

SCENARIO(remote_access_to_lost_memory_is_an_error_completion)
{
    run_pair(lend_lost_memory, use_lost_memory);
}

/* The hole has room for the link's rings and buffers, and for a large queue, which come after it. */
SCENARIO(the_device_puts_nothing_of_its_own_where_registered_memory_was)
{
    enum { PAGES = 16384 };
    struct side side = paired_side();
    char *hole = map_pages(PAGES);
    struct ibv_mr *lost = MADE(ibv_reg_mr(side.pd, hole, PAGES * PAGE, READ_WRITE));
    OK(munmap(hole, PAGES * PAGE));
    CHECK(ibv_create_cq(side.context, 100000, NULL, NULL, 0));
    OK(transfer(&side, IBV_WR_RDMA_READ, PAGE, remote_of(side.mr)));
    for (unsigned char resident, *page = (void *)hole; page < (unsigned char *)hole + PAGES * PAGE; page += PAGE)
        CHECK(mincore(page, PAGE, &resident) == -1 && errno == ENOMEM);
    struct remote last_page = {(uintptr_t)hole + (PAGES - 1) * PAGE, lost->rkey};
    CHECK(transfer(&side, IBV_WR_RDMA_WRITE, PAGE, last_page) == IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(a_long_write_across_a_lost_page_is_an_access_error)
{
    enum { PAGES = 128 };
    struct side side = paired_side();
    char *target = map_pages(PAGES);
    struct ibv_mr *from = MADE(ibv_reg_mr(side.pd, map_pages(PAGES), PAGES * PAGE, 0));
    struct ibv_mr *to = MADE(ibv_reg_mr(side.pd, target, PAGES * PAGE, READ_WRITE));
    OK(mprotect(target + 100 * PAGE, PAGE, PROT_NONE));
    post(&side, IBV_WR_RDMA_WRITE, from, PAGES * PAGE, remote_of(to));
    CHECK(next_completion(side.cq).status == IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(sending_from_lost_memory_is_an_error_completion)
{
    struct side side = looped_side();
    OK(transfer(&side, IBV_WR_RDMA_READ, PAGE, remote_of(side.mr)));
    post(&side, IBV_WR_RDMA_WRITE, register_then_lose(&side, PROTECTED), PAGE, remote_of(side.mr));
    CHECK(next_completion(side.cq).status == IBV_WC_LOC_PROT_ERR);
}

static void exit_quietly(int signal)
{
    _exit(signal);
}

static int status_after_a_fault(void (*handler)(int))
{
    pid_t child = fork_peer();
    if (child == 0) {
        signal(SIGSEGV, handler);
        struct side side = open_side();
        *(volatile char *)register_then_lose(&side, PROTECTED)->addr = 1;
        exit(0);
    }
    return status_of(child);
}

SCENARIO(a_fault_in_the_program_is_still_its_own)
{
    int status = status_after_a_fault(SIG_DFL);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    status = status_after_a_fault(exit_quietly);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == SIGSEGV);
}

enum { ROUNDS = 50 };

static void spin_on_the_buffer(void)
{
    struct side side = connected_side();
    offer(side.mr);
    for (char round = 1; round <= ROUNDS; round++) {
        while (*(volatile char *)side.page != round) {}
        tell(&round, 1);
    }
}

/* Neither side calls the library between the post and the data's arrival. */
static void write_and_walk_away(void)
{
    struct side side = connected_side();
    struct remote remote = take_offer();
    for (char seen, round = 1; round <= ROUNDS; round++) {
        side.page[0] = round;
        post(&side, IBV_WR_RDMA_WRITE, side.mr, 1, remote);
        hear(&seen, 1);
    }
}

SCENARIO(a_program_that_spins_on_its_buffer_gets_its_data)
{
    run_pair(spin_on_the_buffer, write_and_walk_away);
}

SCENARIO(a_region_answers_at_its_iova)
{
    struct side side = paired_side();
    char *target = map_pages(1);
    struct ibv_mr *mr = MADE(ibv_reg_mr_iova(side.pd, target, PAGE, 0x7000, READ_WRITE));
    strcpy(side.page, "moved");
    OK(transfer(&side, IBV_WR_RDMA_WRITE, 6, (struct remote){0x7010, mr->rkey}));
    OK(strcmp(target + 0x10, "moved"));
    CHECK(transfer(&side, IBV_WR_RDMA_WRITE, 6, remote_of(mr)) == IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(reregistration_keeps_the_keys)
{
    struct side side = looped_side();
    char *first = map_pages(1), *second = map_pages(1);
    struct ibv_mr *mr = MADE(ibv_reg_mr(side.pd, first, PAGE, 0));
    uint32_t key = mr->rkey;
    int changes = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS;
    OK(ibv_rereg_mr(mr, changes, NULL, second, 64, READ_WRITE));
    CHECK(mr->rkey == key && mr->addr == second && mr->length == 64);
    strcpy(side.page, "again");
    OK(transfer(&side, IBV_WR_RDMA_WRITE, 6, remote_of(mr)));
    OK(strcmp(second, "again"));
}

SCENARIO(a_refused_reregistration_says_who_refused_and_changes_nothing)
{
    enum {
        RANGE = IBV_REREG_MR_CHANGE_TRANSLATION,
        PD = IBV_REREG_MR_CHANGE_PD,
        ACCESS = IBV_REREG_MR_CHANGE_ACCESS,
        INPUT = IBV_REREG_MR_ERR_INPUT,
        CMD = IBV_REREG_MR_ERR_CMD,
    };
    struct side side = looped_side();
    struct ibv_pd *foreign = open_side().pd;
    char *page = map_pages(1), *unmapped = (char *)PAGE;
    struct ibv_mr *mr = MADE(ibv_reg_mr(side.pd, page, PAGE, READ_WRITE));
    CHECK(ibv_rereg_mr(mr, 1 << 9, NULL, NULL, 0, 0) == INPUT && errno == EINVAL);
    CHECK(ibv_rereg_mr(mr, RANGE, NULL, NULL, PAGE, 0) == INPUT && errno == EINVAL);
    CHECK(ibv_rereg_mr(mr, RANGE, NULL, page, 0, 0) == INPUT && errno == EINVAL);
    CHECK(ibv_rereg_mr(mr, RANGE, NULL, page, 64, READ_WRITE) == INPUT && errno == EINVAL);
    CHECK(ibv_rereg_mr(mr, PD, NULL, NULL, 0, 0) == INPUT && errno == EINVAL);
    CHECK(ibv_rereg_mr(mr, 0, NULL, NULL, 0, 0) == CMD && errno == EINVAL);
    CHECK(ibv_rereg_mr(mr, PD, foreign, NULL, 0, 0) == CMD && errno == EINVAL);
    CHECK(ibv_rereg_mr(mr, ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE) == CMD && errno == EINVAL);
    CHECK(ibv_rereg_mr(mr, RANGE, NULL, unmapped, PAGE, 0) == CMD && errno == EFAULT);
    CHECK(mr->addr == page && mr->length == PAGE && mr->pd == side.pd);
    OK(transfer(&side, IBV_WR_RDMA_WRITE, PAGE, remote_of(mr)));
}

static void lend_then_close(void)
{
    struct side side = connected_side();
    struct remote remote = remote_of(side.mr);
    OK(ibv_close_device(side.context));
    tell(&remote, sizeof remote);
    meet();
    CHECK(side.page[0] == 0);
}

static void write_to_a_closed_device(void)
{
    struct side side = connected_side();
    side.page[0] = 1;
    CHECK(transfer(&side, IBV_WR_RDMA_WRITE, 1, take_offer()) == IBV_WC_RETRY_EXC_ERR);
    meet();
}

SCENARIO(closing_the_device_releases_what_is_left)
{
    run_pair(lend_then_close, write_to_a_closed_device);
}

/* A test also reads what these failures put in the log. */
SCENARIO(mistakes_are_refused)
{
    struct side side = paired_side();
    CHECK(ibv_dealloc_pd(side.pd) == EBUSY);
    CHECK(!ibv_reg_mr(side.pd, side.page, PAGE, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
    CHECK(!ibv_create_cq(side.context, 1, NULL, NULL, 99) && errno == EINVAL);
    CHECK(!ibv_import_pd(side.context, 0) && errno == EOPNOTSUPP);
    CHECK(ibv_destroy_qp(NULL) == EINVAL);
    struct remote remote = remote_of(side.mr);
    remote.address += PAGE - 8;
    CHECK(transfer(&side, IBV_WR_RDMA_WRITE, 16, remote) == IBV_WC_REM_ACCESS_ERR);
}
