// Runs each skeleton on several threads, from two callers at once, and checks it against plain loops.
// It is for where Python cannot go: another architecture, or the thread sanitizer.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/runtime.h"

extern const kgen_map_kernel kgen_add_float32, kgen_tanh_float32, kgen_sin_float32, kgen_floor_div_int8,
    kgen_negate_float16;
extern const kgen_fold_kernel kgen_argmax_float32, kgen_sum_float32, kgen_sum_float32_C3,
    kgen_cumsum_float32_exclusive_reverse;
extern const kgen_diag_kernel kgen_diag_float32;
extern const kgen_mesh_kernel kgen_incr_mesh_indexing_float32;
extern kgen_transposer kgen_transpose_elements;

#define CHECK(condition)                                     \
    if (!(condition)) {                                      \
        printf("line %d: %s\n", __LINE__, #condition);       \
        exit(1);                                             \
    }
#define EXTENTS(...) (const int64_t[]){__VA_ARGS__}
#define ARRAY(pointer, a, b, c)                                                                                 \
    (kgen_array){(char *)(pointer), 3, EXTENTS(a, b, c),                                                        \
                 EXTENTS((b) * (c) * sizeof *(pointer), (c) * sizeof *(pointer), sizeof *(pointer)), {NULL, 0}}

static void check_maps(float *x, float *y, int64_t n)
{
    const kgen_array unary[] = {ARRAY(x, 1, 1, n), ARRAY(y, 1, 1, n)};
    CHECK(!kgen_map(&kgen_tanh_float32, unary));
    for (int64_t i = 0; i < n; i++)
        CHECK(fabs(y[i] - tanh(x[i])) <= 0x1p-22 * fabs(tanh(x[i])));
    CHECK(!kgen_map(&kgen_sin_float32, unary));
    for (int64_t i = 0; i < n; i++)
        CHECK(fabs(y[i] - sin(x[i])) <= 0x1p-22 * fabs(sin(x[i])));

    int8_t dividends[256], quotients[256][256];
    uint16_t halves[0x7c01], negated[0x7c01];
    for (int i = 0; i < 0x7c01; i++)
        dividends[i % 256] = (int8_t)(halves[i] = (uint16_t)i);
    CHECK(!kgen_map(&kgen_floor_div_int8, (kgen_array[]){ARRAY(dividends, 1, 256, 1), ARRAY(dividends, 1, 1, 256),
                                                         ARRAY(*quotients, 1, 256, 256)}));
    for (int i = 0; i < 256; i++)
        for (int j = 0; j < 256; j++)
            CHECK(quotients[i][j] == (j ? (int8_t)(int)floor((double)dividends[i] / dividends[j]) : 0));
    CHECK(!kgen_map(&kgen_negate_float16, (kgen_array[]){ARRAY(halves, 1, 1, 0x7c01), ARRAY(negated, 1, 1, 0x7c01)}));
    for (int i = 0; i < 0x7c01; i++)
        CHECK(negated[i] == (i | 0x8000));
}

static void check_view(float *x, float *y, int64_t A, int64_t B, int64_t C)
{
    int64_t *at = malloc(A * C * sizeof *at);
    float *sums = malloc(A * C * sizeof *sums);
    const kgen_array whole = ARRAY(x, A, B, C);
    CHECK(!kgen_reduce(&kgen_argmax_float32, (kgen_array[]){whole, ARRAY(at, A, 1, C)}, 2));
    CHECK(!kgen_reduce(C == 3 ? &kgen_sum_float32_C3 : &kgen_sum_float32, (kgen_array[]){whole, ARRAY(sums, A, 1, C)},
                       2));
    CHECK(!kgen_scan(&kgen_cumsum_float32_exclusive_reverse, (kgen_array[]){whole, ARRAY(y, A, B, C)}, 2));
    for (int64_t slot = 0; slot < A * C; slot++) {
        const int64_t first = slot / C * B * C + slot % C;
        int64_t best = B - 1;
        float sum = 0;
        for (int64_t b = B - 1; b >= 0; sum += x[first + b-- * C]) {
            CHECK(y[first + b * C] == sum);
            best = x[first + b * C] >= x[first + best * C] ? b : best;
        }
        CHECK(at[slot] == best && sums[slot] == sum);
    }

    const kgen_array transposed = {(char *)x, 3, EXTENTS(A, B, C), EXTENTS(4, 4 * A, 4 * A * B), {NULL, 0}};
    CHECK(!kgen_map(&kgen_add_float32, (kgen_array[]){whole, transposed, ARRAY(y, A, B, C)}));
    for (int64_t i = 0; i < A * B * C; i++)
        CHECK(y[i] == x[i] + x[i / (B * C) + i / C % B * A + i % C * A * B]);

    // Each row of x is added to row b / 2 of y, which is cleared first.
    int32_t *index = malloc(B * sizeof *index);
    for (int64_t i = 0; i < A * B * C; i++)
        y[i] = 0, index[i % B] = (int32_t)(i % B / 2);
    const kgen_index indices[] = {{0}, {(char *)index, 4, 0, 4, true}, {0}};
    CHECK(!kgen_mesh(&kgen_incr_mesh_indexing_float32, &ARRAY(y, A, B, C), &whole, indices));
    for (int64_t i = 0; i < A * B * C; i++) {
        const int64_t b = i / C % B, source = i + b * C;
        CHECK(y[i] == (2 * b < B ? x[source] : 0) + (2 * b + 1 < B ? x[source + C] : 0));
    }
    free(at), free(sums), free(index);
}

static void check_diag(float *x, float *y, int64_t n)
{
    const kgen_array vector = {(char *)x, 1, EXTENTS(n), EXTENTS(4), {NULL, 0}};
    const kgen_array diagonal = {(char *)y, 1, EXTENTS(n), EXTENTS(4 * n + 4), {NULL, 0}};
    CHECK(!kgen_diag(&kgen_diag_float32, &vector, &diagonal,
                     &(kgen_array){(char *)y, 2, EXTENTS(n, n), EXTENTS(4 * n, 4), {NULL, 0}}));
    for (int64_t i = 0; i < n * n; i++)
        CHECK(y[i] == (i / n == i % n ? x[i / n] : 0));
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
    const int64_t views[][3] = {{1, N - 1, 1}, {399, 1001, 1}, {1, 100001, 3}, {9001, 7, 5}, {2, 700, 283}, {3, 3, 1}};
    for (size_t v = 0; v < sizeof views / sizeof *views; v++)
        check_view(x, y, views[v][0], views[v][1], views[v][2]);
    check_diag(x, y, 630);
    free(x), free(y);
    return NULL;
}

int main(void)
{
    kgen_set_num_threads(4);
    kgen_set_transposer(4, kgen_transpose_elements);
    check_all((void *)1);
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, check_all, (void *)2));
    check_all((void *)3);
    pthread_join(other, NULL);
    puts("all right");
}
