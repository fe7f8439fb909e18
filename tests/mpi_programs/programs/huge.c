/* Sends one message of more than 2 GiB. */

#include "check.h"

int main(void) {
    enum { COUNT = (1 << 28) + 4099, STEP = 1 << 20 };
    start(MPI_THREAD_SINGLE);
    /* The sender's untouched pages take no memory. */
    long *data = calloc(COUNT, sizeof *data);
    CHECK(data);
    if (rank == 0) {
        for (long at = COUNT - 1; at >= 0; at -= STEP) data[at] = at;
        MPI_Send(data, COUNT, MPI_LONG, 1, 0, WORLD);
    } else {
        MPI_Status status;
        MPI_Count bytes;
        int count;
        MPI_Recv(data, COUNT, MPI_LONG, 0, 0, WORLD, &status);
        for (long at = COUNT - 1; at >= 0; at -= STEP) CHECK(data[at] == at && data[at - 1] == 0);
        MPI_Get_elements_x(&status, MPI_BYTE, &bytes);
        CHECK(bytes == COUNT * (MPI_Count)sizeof *data);
        MPI_Get_count(&status, MPI_BYTE, &count);
        CHECK(count == MPI_UNDEFINED);
    }
    return finish();
}
