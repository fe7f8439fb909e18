/* Fork, exec, exit, signals and threads. */
#include "harness.h"

#include <sys/time.h>

static void check_that_it_works(struct side *side)
{
    post_receive(side);
    post_message(side);
    expect_successes(side->cq, 2);
}

SCENARIO(fork_and_system_leave_the_parent_working)
{
    OK(ibv_fork_init());
    CHECK(ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
    struct side side = looped_side();
    check_that_it_works(&side);
    pid_t child = fork_peer();
    if (child == 0) {
        CHECK(!ibv_alloc_pd(side.context));
        OK(ibv_destroy_qp(side.qp));
        OK(ibv_close_device(side.context));
        exit(0);
    }
    OK(status_of(child));
    OK(system("true"));
    check_that_it_works(&side);
}

static void exchange_messages(void)
{
    struct side side = connected_side();
    check_that_it_works(&side);
}

SCENARIO(a_forked_child_opens_the_device_afresh)
{
    struct side side = looped_side();
    check_that_it_works(&side);
    run_pair(exchange_messages, exchange_messages);
}

SCENARIO(a_receiver_may_exit_at_its_last_completion)
{
    pid_t child = fork_peer();
    struct side side = connected_side();
    if (child == 0) {
        struct ibv_wc completion;
        post_receive(&side);
        meet();
        while (ibv_poll_cq(side.cq, 1, &completion) == 0) {}
        exit(completion.status);
    }
    meet();
    post_message(&side);
    expect_successes(side.cq, 1);
    OK(status_of(child));
}

SCENARIO(closed_standard_streams_stay_closed)
{
    int errors = dup(2), taken = 0;
    for (int stream = 0; stream < 3; stream++)
        close(stream);
    struct side side = looped_side();
    check_that_it_works(&side);
    for (int stream = 0; stream < 3; stream++)
        taken += fcntl(stream, F_GETFD) != -1;
    dup2(errors, 2);
    CHECK(taken == 0);
}

static volatile sig_atomic_t alarms;

static void count_alarm(int signal)
{
    (void)signal;
    alarms++;
}

static void ring_every(long microseconds, int flags)
{
    OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_alarm, .sa_flags = flags}, NULL));
    struct timeval period = {.tv_usec = microseconds};
    OK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL));
}

SCENARIO(traffic_survives_a_storm_of_signals)
{
    ring_every(200, 0);
    struct side side = looped_side();
    while (alarms < 200)
        check_that_it_works(&side);
}

SCENARIO(the_device_takes_none_of_the_programs_signals)
{
    struct side side = looped_side();
    check_that_it_works(&side);
    sigset_t set;
    int signal;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    OK(sigprocmask(SIG_BLOCK, &set, NULL));
    OK(kill(getpid(), SIGTERM));
    usleep(20000);
    CHECK(sigwait(&set, &signal) == 0 && signal == SIGTERM);
}

static int wait_for_event(struct side *side)
{
    struct ibv_cq *cq;
    void *context;
    return ibv_get_cq_event(side->channel, &cq, &context);
}

static void wait_through_signals(void)
{
    struct side side = connected_side();
    post_receive(&side);
    OK(ibv_req_notify_cq(side.cq, 0));
    ring_every(2000, 0);
    CHECK(wait_for_event(&side) == -1 && errno == EINTR);
    ring_every(2000, SA_RESTART);
    meet();
    OK(wait_for_event(&side));
}

static void send_late(void)
{
    struct side side = connected_side();
    meet();
    usleep(50000);
    post_message(&side);
    expect_successes(side.cq, 1);
}

SCENARIO(a_signal_interrupts_a_wait_unless_its_handler_restarts_calls)
{
    run_pair(wait_through_signals, send_late);
}

static void *wait_for_ever(void *side)
{
    wait_for_event(side);
    return NULL;
}

static void *work_for_ever(void *side)
{
    for (;;)
        check_that_it_works(side), pthread_testcancel();
    return NULL;
}

static void cancel_soon(void *(*body)(void *), struct side *side)
{
    pthread_t thread;
    void *result;
    OK(pthread_create(&thread, NULL, body, side));
    usleep(20000);
    OK(pthread_cancel(thread));
    CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}

SCENARIO(a_thread_can_be_cancelled)
{
    struct side waiter = looped_side(), worker = looped_side();
    cancel_soon(wait_for_ever, &waiter);
    cancel_soon(work_for_ever, &worker);
    check_that_it_works(&waiter);
}

enum { THREADS = 4, ADDITIONS = 200 };

/* Adds to the side's first word through the shared queue pair, and makes objects meanwhile. */
static void *add_and_churn(void *argument)
{
    struct side *side = argument;
    for (int i = 0; i < ADDITIONS; i++) {
        struct ibv_sge sge = {(uintptr_t)side->page + 8, 8, side->mr->lkey};
        struct ibv_send_wr *refused, request = {
            .sg_list = &sge,
            .num_sge = 1,
            .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
            .send_flags = IBV_SEND_SIGNALED,
            .wr.atomic = {(uintptr_t)side->page, .compare_add = 1, .rkey = side->mr->rkey},
        };
        OK(ibv_post_send(side->qp, &request, &refused));
        struct ibv_qp_init_attr init = qp_init(side, IBV_QPT_UC);
        OK(ibv_destroy_qp(MADE(ibv_create_qp(side->pd, &init))));
        OK(ibv_dereg_mr(MADE(ibv_reg_mr(side->pd, &init, sizeof init, READ_WRITE))));
        expect_successes(side->cq, 1);
    }
    return NULL;
}

SCENARIO(threads_share_every_object)
{
    struct side side = looped_side();
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, add_and_churn, &side));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    CHECK(*(uint64_t *)side.page == THREADS * ADDITIONS);
}
