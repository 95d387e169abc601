// Runs each skeleton through the C library, on several threads and from two callers at once, and checks
// it against plain loops. It also goes where Python cannot: another architecture, or the thread sanitizer.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "kgen.h"

#define CHECK(condition)                               \
    if (!(condition)) {                                \
        printf("line %d: %s\n", __LINE__, #condition); \
        exit(1);                                       \
    }
#define EXTENTS(...) (const int64_t[]){__VA_ARGS__}
#define DENSE(...) (kgen_layout){sizeof(EXTENTS(__VA_ARGS__)) / sizeof(int64_t), EXTENTS(__VA_ARGS__), NULL}

// Makes a call with a workspace of just the size that it asks for, at an odd address.
#define RUN(function, ...)                                                   \
    do {                                                                     \
        kgen_workspace workspace = {NULL, 0};                                \
        CHECK(!function(__VA_ARGS__, &workspace) && workspace.size > 0);     \
        char *memory = malloc(workspace.size + 1);                           \
        workspace.data = memory + 1;                                         \
        CHECK(!function(__VA_ARGS__, &workspace));                           \
        free(memory);                                                        \
    } while (0)

static void check_maps(float *x, float *y, int64_t n)
{
    RUN(kgen_tanh_float32, x, DENSE(n), y, DENSE(n));
    for (int64_t i = 0; i < n; i++)
        CHECK(fabs(y[i] - tanh(x[i])) <= 0x1p-22 * fabs(tanh(x[i])));
    CHECK(!kgen_sin_float32(x, DENSE(n), y, DENSE(n), NULL));
    for (int64_t i = 0; i < n; i++)
        CHECK(fabs(y[i] - sin(x[i])) <= 0x1p-22 * fabs(sin(x[i])));

    int8_t dividends[256], quotients[256 * 256];
    kgen_float16 halves[0x7c01], negated[0x7c01];
    for (int i = 0; i < 0x7c01; i++)
        dividends[i % 256] = (int8_t)(halves[i] = (uint16_t)i);
    RUN(kgen_floor_div_int8, dividends, DENSE(256, 1), dividends, DENSE(256), quotients, DENSE(256, 256));
    for (int i = 0; i < 256; i++)
        for (int j = 0; j < 256; j++)
            CHECK(quotients[i * 256 + j] == (j ? (int8_t)(int)floor((double)dividends[i] / dividends[j]) : 0));
    RUN(kgen_negate_float16, halves, DENSE(0x7c01), negated, DENSE(0x7c01));
    for (int i = 0; i < 0x7c01; i++)
        CHECK(negated[i] == (i | 0x8000));
}

static void check_folds(float *x, float *y, int64_t A, int64_t B, int64_t C)
{
    int64_t *at = malloc(A * C * sizeof *at);
    float *sums = malloc(A * C * sizeof *sums), *shares = malloc(A * B * C * sizeof *shares);
    const kgen_layout whole = DENSE(A, B, C);
    RUN(kgen_argmax_float32, x, whole, 1, at, DENSE(A, 1, C));
    RUN(kgen_sum_float32, x, whole, -2, sums, DENSE(A, C));
    RUN(kgen_cumsum_float32, x, whole, 1, KGEN_EXCLUSIVE | KGEN_REVERSE, y, whole);
    RUN(kgen_softmax_float32, x, whole, 1, shares, whole);
    for (int64_t slot = 0; slot < A * C; slot++) {
        const int64_t first = slot / C * B * C + slot % C;
        int64_t best = B - 1;
        float sum = 0;
        double weights = 0;
        for (int64_t b = B - 1; b >= 0; sum += x[first + b-- * C]) {
            CHECK(y[first + b * C] == sum);
            best = x[first + b * C] >= x[first + best * C] ? b : best;
            weights += exp(x[first + b * C]);
        }
        CHECK(at[slot] == best && sums[slot] == sum);
        for (int64_t i = first; i < first + B * C; i += C)
            CHECK(fabs(shares[i] * weights / exp(x[i]) - 1) < 2e-6);
    }
    free(at), free(sums), free(shares);
}

static void check_layouts(float *x, float *y, int64_t A, int64_t B, int64_t C)
{
    const kgen_layout whole = DENSE(A, B, C), transposed = {3, EXTENTS(A, B, C), EXTENTS(1, A, A * B)};
    RUN(kgen_add_float32, x, whole, x, transposed, y, whole);
    for (int64_t i = 0; i < A * B * C; i++)
        CHECK(y[i] == x[i] + x[i / (B * C) + i / C % B * A + i % C * A * B]);

    int64_t *index = malloc(B * sizeof *index);
    for (int64_t b = 0; b < B; b++)
        index[b] = b / 2;
    const kgen_indices halves = {1, index, B};
    CHECK(!kgen_mesh_indexing_float32(x, whole, &halves, 1, y, whole));
    for (int64_t i = 0; i < A * B * C; y[i++] = 0)
        CHECK(y[i] == x[i - (i / C % B + 1) / 2 * C]);
    CHECK(!kgen_incr_mesh_indexing_float32(y, whole, x, whole, &halves, 1));
    for (int64_t i = 0; i < A * B * C; i++) {
        const int64_t b = i / C % B, source = i + b * C;
        CHECK(y[i] == (2 * b < B ? x[source] : 0) + (2 * b + 1 < B ? x[source + C] : 0));
    }
    free(index);
}

static void check_diag(float *x, float *y, int64_t n)
{
    CHECK(!kgen_diag_float32(x, DENSE(n - 2), -2, y, DENSE(n, n)));
    for (int64_t i = 0; i < n * n; i++)
        CHECK(y[i] == (i / n == i % n + 2 ? x[i % n] : 0));
    CHECK(!kgen_diag_float32(x, DENSE(5, n), 3, y, DENSE(5)));
    for (int64_t i = 0; i < 5; i++)
        CHECK(y[i] == x[i * n + i + 3]);
    CHECK(!kgen_diag_float32(x, DENSE(2, 2), INT64_MIN, NULL, DENSE(0)));
}

static void check_statuses(void)
{
    float x[6] = {1, 2, 3, 4, 5, 6}, y[6] = {0}, one = 1;
    int64_t at[2], index[] = {0, -1, 2, 2};
    const kgen_layout matrix = DENSE(2, 3), single = {0, NULL, NULL};
    CHECK(kgen_add_float32(x, matrix, x, DENSE(2), y, matrix, NULL) == KGEN_BAD_SHAPE);
    CHECK(kgen_add_float32(NULL, matrix, x, matrix, y, matrix, NULL) == KGEN_BAD_ARGUMENT);
    CHECK(kgen_sin_float32(x, DENSE(-1), y, DENSE(-1), NULL) == KGEN_BAD_ARGUMENT);
    CHECK(kgen_sin_float32(x, DENSE(INT64_MAX, 9), y, DENSE(INT64_MAX, 9), NULL) == KGEN_BAD_ARGUMENT);
    CHECK(kgen_sin_float32(y, DENSE(5), y + 1, DENSE(5), NULL) == KGEN_OVERLAP);
    CHECK(kgen_sum_float32(x, matrix, 2, y, DENSE(2), NULL) == KGEN_BAD_ARGUMENT);
    CHECK(kgen_sum_float32(x, matrix, 1, y, DENSE(3), NULL) == KGEN_BAD_SHAPE);
    CHECK(kgen_sum_float32(x, matrix, 1, y, DENSE(2), &(kgen_workspace){at, 8}) == KGEN_SMALL_WORKSPACE);
    CHECK(kgen_argmax_float32(x, DENSE(2, 0), 1, at, DENSE(2), NULL) == KGEN_BAD_SHAPE);
    CHECK(kgen_cumsum_float32(x, matrix, 0, 4, y, matrix, NULL) == KGEN_BAD_ARGUMENT);
    CHECK(kgen_cumsum_float32(x, matrix, 0, 0, y, DENSE(6), NULL) == KGEN_BAD_SHAPE);
    CHECK(kgen_diag_float32(x, DENSE(2), 1, y, DENSE(2, 2)) == KGEN_BAD_SHAPE);
    CHECK(kgen_mesh_indexing_float32(x, matrix, &(kgen_indices){0, index, 3}, 1, y, DENSE(3, 2)) == KGEN_BAD_SHAPE);
    CHECK(kgen_incr_mesh_indexing_float32(y, matrix, &one, single, &(kgen_indices){0, index, 3}, 1) == KGEN_BAD_INDEX);
    CHECK(kgen_batched_incr_mesh_indexing_float32(y, matrix, &one, single, &(kgen_indices){0, index, 1}, 1) == KGEN_BAD_ARGUMENT);
    for (int i = 0; i < 6; i++)
        CHECK(y[i] == 0);

    CHECK(!kgen_batched_incr_mesh_indexing_float32(y, matrix, &one, single, &(kgen_indices){-1, index, 2}, 1));
    CHECK(y[0] == 1 && y[2] == 1 && y[5] == 2 && y[1] + y[3] + y[4] == 0);
    CHECK(!kgen_sum_float32(x, matrix, KGEN_ALL_AXES, y, single, NULL) && y[0] == 21);
    CHECK(!kgen_sum_float32(NULL, DENSE(2, 0), 1, y, DENSE(2), NULL) && y[0] == 0);
}

static void *check_all(void *seed)
{
    enum { N = 400000 };
    float *x = malloc(N * sizeof *x), *y = malloc(N * sizeof *y);
    uint64_t state = (uintptr_t)seed;
    for (int64_t i = 0; i < N; i++) {  // multiples of 1/8, whose sums are exact
        state = state * 6364136223846793005u + 1;
        x[i] = (float)((int)((state >> 40) % 81) - 40) / 8;
    }
    check_maps(x, y, N - 1);
    const int64_t views[][3] = {{1, N - 1, 1}, {399, 1001, 1}, {1, 100001, 3}, {9001, 7, 5},
                                {2, 700, 283}, {3, 3, 1},      {20001, 10, 1}, {999, 5, 70}};
    for (size_t v = 0; v < sizeof views / sizeof *views; v++) {
        check_folds(x, y, views[v][0], views[v][1], views[v][2]);
        check_layouts(x, y, views[v][0], views[v][1], views[v][2]);
    }
    check_diag(x, y, 630);
    free(x), free(y);
    return NULL;
}

int main(void)
{
    check_statuses();
    kgen_set_num_threads(4);
    check_all((void *)1);
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, check_all, (void *)2));
    check_all((void *)3);
    pthread_join(other, NULL);
    puts("all right");
}
