/* Two ranks make communicators under different tags. That can never end with the arguments `group`
 * and `inter`. With `threads` it is correct, as rank 0 makes both calls at once. */

#include "check.h"

#include <pthread.h>
#include <unistd.h>

static void *create_group(void *tag) {
    MPI_Group all;
    MPI_Comm comm;
    int sum;
    MPI_Comm_group(WORLD, &all);
    MPI_Comm_create_group(WORLD, all, *(int *)tag, &comm);
    MPI_Allreduce(tag, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == 2 * *(int *)tag);
    return NULL;
}

/* Each rank waits for the other, long enough to suspect a hang, while it holds the other tag. */
static void cross(void) {
    int tags[2] = {10, 11};
    pthread_t thread;
    if (rank == 0) {
        CHECK(!pthread_create(&thread, NULL, create_group, &tags[1]));
        usleep(1500000);
    }
    create_group(&tags[0]);
    if (rank == 0) CHECK(!pthread_join(thread, NULL));
    else create_group(&tags[1]);
}

int main(int argc, char **argv) {
    MPI_Comm inter;
    CHECK(argc == 2);
    int has_threads = strcmp(argv[1], "threads") == 0;
    start(has_threads && atoi(getenv("PMI_RANK")) == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    int tag = 10 + rank;
    if (has_threads) cross();
    else if (strcmp(argv[1], "group") == 0) create_group(&tag);
    else MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1 - rank, tag, &inter);
    return finish();
}
