/* Every kind of window, epoch and operation, through the C face. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { LEN = 40000, SIDE = 64, ROUNDS = 10 };
enum kind { ALLOCATE, CREATE, CREATE_ALLOC_MEM, SHARED, DYNAMIC, KINDS };

/* A window with LEN 64-bit integers on each rank. */
struct window {
    enum kind kind;
    MPI_Win win;
    int64_t *own;
    MPI_Aint *starts; /* Each rank's first item, as a displacement in bytes. */
};

static int next, previous;
static int64_t out[LEN], in[LEN];

static MPI_Aint at(struct window *w, int target, int index) {
    return w->starts[target] + index * (MPI_Aint)sizeof(int64_t);
}

static struct window open_window(enum kind kind) {
    struct window w = {kind, MPI_WIN_NULL, NULL, calloc(size, sizeof(MPI_Aint))};
    MPI_Aint bytes = sizeof out, start = 0;
    if (kind == CREATE || kind == DYNAMIC) w.own = malloc(bytes);
    if (kind == CREATE_ALLOC_MEM) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &w.own);
    if (kind == ALLOCATE) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.own, &w.win);
    } else if (kind == SHARED) {
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.own, &w.win);
    } else if (kind == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        MPI_Win_attach(w.win, w.own, bytes);
        MPI_Get_address(w.own, &start);
    } else {
        MPI_Win_create(w.own, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
    }
    MPI_Allgather(&start, 1, MPI_AINT, w.starts, 1, MPI_AINT, MPI_COMM_WORLD);
    return w;
}

static void close_window(struct window *w) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (w->kind == DYNAMIC) MPI_Win_detach(w->win, w->own);
    MPI_Win_free(&w->win);
    CHECK(w->win == MPI_WIN_NULL);
    if (w->kind == CREATE || w->kind == DYNAMIC) free(w->own);
    if (w->kind == CREATE_ALLOC_MEM) MPI_Free_mem(w->own);
    free(w->starts);
}

static void clear(struct window *w) {
    MPI_Barrier(MPI_COMM_WORLD);
    memset(w->own, 0, sizeof out);
    memset(in, 0, sizeof in);
    MPI_Barrier(MPI_COMM_WORLD);
}

static int64_t value(int owner, int index) { return (int64_t)(owner + 1) << 32 | index; }

static void attributes(struct window *w) {
    static const int flavors[] = {MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_CREATE,
                                  MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_SHARED,
                                  MPI_WIN_FLAVOR_DYNAMIC};
    int found, *number;
    MPI_Aint *bytes;
    void *base;
    MPI_Win_get_attr(w->win, MPI_WIN_BASE, &base, &found);
    CHECK(found && base == (w->kind == DYNAMIC ? MPI_BOTTOM : w->own));
    MPI_Win_get_attr(w->win, MPI_WIN_SIZE, &bytes, &found);
    CHECK(found && *bytes == (w->kind == DYNAMIC ? 0 : (MPI_Aint)sizeof out));
    MPI_Win_get_attr(w->win, MPI_WIN_CREATE_FLAVOR, &number, &found);
    CHECK(found && *number == flavors[w->kind]);
    if (w->kind == SHARED) {
        MPI_Aint len;
        int unit;
        MPI_Win_shared_query(w->win, next, &len, &unit, &base);
        CHECK(len == sizeof out && unit == 1 && base == w->own + (next - rank) * LEN);
    }
}

static void fences(struct window *w) {
    for (int n = 1; n <= LEN; n *= 200) {
        clear(w);
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
        MPI_Put(out, n, MPI_INT64_T, next, at(w, next, 0), n, MPI_INT64_T, w->win);
        MPI_Put(out, n, MPI_INT64_T, MPI_PROC_NULL, 0, n, MPI_INT64_T, w->win);
        MPI_Put(NULL, 0, MPI_DATATYPE_NULL, next, 0, 0, MPI_DATATYPE_NULL, w->win);
        MPI_Win_fence(0, w->win);
        for (int i = 0; i < LEN; i++) CHECK(w->own[i] == (i < n ? value(previous, i) : 0));
        MPI_Get(in, n, MPI_INT64_T, next, at(w, next, 0), n, MPI_INT64_T, w->win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
        for (int i = 0; i < LEN; i++) CHECK(in[i] == (i < n ? out[i] : 0));
    }
}

static void post_and_start(struct window *w) {
    MPI_Group all, origin, target;
    MPI_Win_get_group(w->win, &all);
    MPI_Group_incl(all, 1, &previous, &origin);
    MPI_Group_incl(all, 1, &next, &target);
    clear(w);
    for (int round = 0; round < 2; round++) {
        MPI_Win_post(origin, 0, w->win);
        MPI_Win_start(target, 0, w->win);
        MPI_Accumulate(out, LEN, MPI_INT64_T, next, at(w, next, 0), LEN, MPI_INT64_T, MPI_SUM, w->win);
        MPI_Win_complete(w->win);
        if (round == 0) MPI_Win_wait(w->win);
        for (int done = round == 0; !done;) MPI_Win_test(w->win, &done);
        for (int i = 0; i < LEN; i++) CHECK(w->own[i] == (round + 1) * value(previous, i));
    }
    MPI_Group_free(&all);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

/* A block of a matrix, as Global Arrays moves it. The datatypes are freed while in use. */
static void patches(struct window *w) {
    enum { ROWS = 9, COLUMNS = 5, ITEMS = ROWS * COLUMNS };
    MPI_Datatype patch, every_other;
    MPI_Request requests[3];
    MPI_Type_create_subarray(2, (int[]){SIDE, SIDE}, (int[]){ROWS, COLUMNS}, (int[]){2, 3},
                             MPI_ORDER_C, MPI_INT64_T, &patch);
    MPI_Type_vector(ITEMS, 1, 2, MPI_INT64_T, &every_other);
    MPI_Type_commit(&patch);
    MPI_Type_commit(&every_other);
    MPI_Aint there = at(w, next, 0);
    clear(w);
    MPI_Win_lock_all(0, w->win);
    MPI_Rput(out, 1, every_other, next, there, 1, patch, w->win, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Win_flush(next, w->win);
    MPI_Rget(in, ITEMS, MPI_INT64_T, next, there, 1, patch, w->win, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    for (int i = 0; i < ITEMS; i++) CHECK(in[i] == out[2 * i]);

    MPI_Raccumulate(out, ITEMS, MPI_INT64_T, next, there, 1, patch, MPI_SUM, w->win, &requests[0]);
    MPI_Rget_accumulate(NULL, 0, MPI_DATATYPE_NULL, in, 1, every_other, next, there, 1, patch,
                        MPI_NO_OP, w->win, &requests[1]);
    MPI_Rget_accumulate(out + 1, 1, every_other, in + SIDE * SIDE, ITEMS, MPI_INT64_T, next, there,
                        1, patch, MPI_REPLACE, w->win, &requests[2]);
    MPI_Type_free(&patch);
    MPI_Type_free(&every_other);
    for (int i = 0; i < 3; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    for (int i = 0; i < ITEMS; i++) {
        CHECK(in[2 * i] == out[2 * i] + out[i] && in[SIDE * SIDE + i] == in[2 * i]);
    }
    MPI_Win_unlock_all(w->win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < SIDE * SIDE; i++) {
        int row = i / SIDE - 2, column = i % SIDE - 3;
        int inside = row >= 0 && row < ROWS && column >= 0 && column < COLUMNS;
        CHECK(w->own[i] == (inside ? value(previous, 2 * (row * COLUMNS + column) + 1) : 0));
    }
}

/* Data with gaps on both sides, too long for one message, in blocks that no piece ends with. */
static void long_strides(struct window *w) {
    enum { BLOCKS = LEN / 4, ITEMS = 3 * BLOCKS };
    MPI_Datatype there, here;
    MPI_Type_vector(BLOCKS, 3, 4, MPI_INT64_T, &there);
    MPI_Type_vector(ITEMS / 5, 5, 6, MPI_INT64_T, &here);
    MPI_Type_commit(&there);
    MPI_Type_commit(&here);
    clear(w);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w->win);
    MPI_Put(out, 1, here, next, at(w, next, 0), 1, there, w->win);
    MPI_Win_flush(next, w->win);
    MPI_Get_accumulate(out, ITEMS, MPI_INT64_T, in, 1, here, next, at(w, next, 0), 1, there, MPI_SUM, w->win);
    MPI_Win_flush(next, w->win);
    for (int i = 0; i < LEN; i++) CHECK(in[i] == (i % 6 < 5 && i < ITEMS / 5 * 6 ? out[i] : 0));
    MPI_Get(in, ITEMS, MPI_INT64_T, next, at(w, next, 0), 1, there, w->win);
    MPI_Win_unlock(next, w->win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < ITEMS; i++) {
        CHECK(in[i] == out[i + i / 5] + out[i]);
        CHECK(w->own[i + i / 3] == value(previous, i + i / 5) + value(previous, i));
    }
    for (int i = 3; i < LEN; i += 4) CHECK(w->own[i] == 0);
    MPI_Type_free(&there);
    MPI_Type_free(&here);
}

/* Every rank updates the same places of rank 0. */
static void contention(struct window *w) {
    struct { double value; int index; } mine = {rank % 2, rank}, best;
    int64_t one = 1, old, last = -1, count;
    int zero = 0, claim = rank + 1, owner, wins;
    clear(w);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, at(w, 0, 0), MPI_SUM, w->win);
        MPI_Win_flush_local(0, w->win);
        CHECK(old > last);
        last = old;
    }
    MPI_Compare_and_swap(&claim, &zero, &owner, MPI_INT, 0, at(w, 0, 1), w->win);
    MPI_Accumulate(&mine, 1, MPI_DOUBLE_INT, 0, at(w, 0, 4), 1, MPI_DOUBLE_INT, MPI_MAXLOC, w->win);
    MPI_Win_unlock(0, w->win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        MPI_Get(&count, 1, MPI_INT64_T, 0, at(w, 0, 2), 1, MPI_INT64_T, w->win);
        MPI_Win_flush_all(w->win);
        count++;
        MPI_Put(&count, 1, MPI_INT64_T, 0, at(w, 0, 2), 1, MPI_INT64_T, w->win);
        MPI_Win_unlock(0, w->win);
    }
    MPI_Allreduce(&(int){owner == 0}, &wins, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(wins == 1);
    if (rank != 0) return;
    memcpy(&best, w->own + 4, sizeof best);
    CHECK(w->own[0] == ROUNDS * size && w->own[2] == ROUNDS * size);
    CHECK(best.value == (size > 1) && best.index == (size > 1));
}

static void mistakes(struct window *w) {
    MPI_Win win = w->win;
    MPI_Request request;
    double real = 0;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_RMA_SYNC, MPI_Put(out, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Rget(in, 1, MPI_INT, next, 0, 1, MPI_INT, win, &request));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_unlock(next, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_flush(next, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_complete(win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_wait(win));
    FAILS(MPI_ERR_LOCKTYPE, MPI_Win_lock(0, next, 0, win));
    FAILS(MPI_ERR_ASSERT, MPI_Win_lock_all(1, win));
    FAILS(MPI_ERR_RANK, MPI_Win_lock(MPI_LOCK_SHARED, size, 0, win));
    FAILS(w->kind == DYNAMIC ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, w->own, 8));

    CHECK(MPI_Win_lock_all(0, win) == MPI_SUCCESS);
    MPI_Aint there = at(w, next, 0);
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_free(&win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, win));
    FAILS(MPI_ERR_COUNT, MPI_Put(out, -1, MPI_INT, next, there, 1, MPI_INT, win));
    FAILS(MPI_ERR_BUFFER, MPI_Put(NULL, 1, MPI_INT, next, there, 1, MPI_INT, win));
    FAILS(MPI_ERR_DISP, MPI_Put(out, 1, MPI_INT, next, -1, 1, MPI_INT, win));
    FAILS(MPI_ERR_TRUNCATE, MPI_Get(in, 1, MPI_INT, next, there, 2, MPI_INT, win));
    FAILS(MPI_ERR_TYPE, MPI_Accumulate(out, 1, MPI_INT, next, there, 1, MPI_FLOAT, MPI_SUM, win));
    FAILS(MPI_ERR_OP, MPI_Accumulate(out, 1, MPI_FLOAT, next, there, 1, MPI_FLOAT, MPI_BOR, win));
    FAILS(MPI_ERR_TYPE, MPI_Compare_and_swap(&real, &real, in, MPI_DOUBLE, next, there, win));
    /* Only its target knows the range of a dynamic window, so the error may wait for the flush. */
    int code = MPI_Put(out, 2, MPI_INT64_T, next, at(w, next, LEN - 1), 2, MPI_INT64_T, win);
    FAILS(MPI_ERR_RMA_RANGE, code == MPI_SUCCESS ? MPI_Win_flush(next, win) : code);
    CHECK(MPI_Win_unlock_all(win) == MPI_SUCCESS);
    MPI_Win_set_errhandler(win, MPI_ERRORS_ARE_FATAL);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(w->own[LEN - 1] == 0);
}

static void failed_creation_fails_everywhere(void) {
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_SIZE, MPI_Win_allocate(-1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
    FAILS(MPI_ERR_DISP, MPI_Win_create(in, 8, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    FAILS(rank == 0 ? MPI_ERR_NO_MEM : MPI_ERR_OTHER,
          MPI_Win_allocate(rank == 0 ? INTPTR_MAX : 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
    FAILS(MPI_ERR_BASE, MPI_Free_mem(in));
    FAILS(MPI_ERR_WIN, MPI_Win_fence(0, MPI_WIN_NULL));
}

int main(void) {
    start();
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    for (int i = 0; i < LEN; i++) out[i] = value(rank, i);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind);
        attributes(&w);
        fences(&w);
        post_and_start(&w);
        patches(&w);
        long_strides(&w);
        contention(&w);
        mistakes(&w);
        close_window(&w);
    }
    failed_creation_fails_everywhere();
    return finish();
}
