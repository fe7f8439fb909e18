/* Exchanges small and large messages between all ranks, and says who its TCP peers are. */

#include "check.h"

#include <arpa/inet.h>

static void exchange(int count) {
    size_t total = (size_t)count * size;
    int *out = (int *)calloc(total, sizeof(int)), *in = (int *)calloc(total, sizeof(int));
    for (size_t at = 0; at < total; at++) out[at] = (int)at * size + rank;
    MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD);
    for (size_t at = 0; at < total; at++)
        CHECK(in[at] == (int)(rank * count + at % count) * size + (int)(at / count));
    free(out);
    free(in);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    exchange(1);
    exchange(100000);

    char host[MPI_MAX_PROCESSOR_NAME];
    int length, neighbours;
    MPI_Comm local;
    MPI_Get_processor_name(host, &length);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local);
    MPI_Comm_size(local, &neighbours);
    printf("rank %d is one of %d on %s\n", rank, neighbours, host);
    for (int fd = 3; fd < 256; fd++) {
        struct sockaddr_in peer;
        socklen_t room = sizeof peer;
        if (getpeername(fd, (struct sockaddr *)&peer, &room) == 0 && peer.sin_family == AF_INET)
            printf("%s has the TCP peer %s\n", host, inet_ntoa(peer.sin_addr));
    }
    MPI_Barrier(WORLD);
    return finish();
}
