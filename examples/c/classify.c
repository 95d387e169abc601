// Adds a bias to rows of scores, and finds each row's best class and running total. No Python is involved.
#include <stdio.h>
#include <stdlib.h>

#include "kgen.h"

static void check(kgen_status status)
{
    if (status != KGEN_OK) {
        fprintf(stderr, "kgen failed with status %d\n", (int)status);
        exit(1);
    }
}

int main(void)
{
    float scores[2][3] = {{1, 5, 2}, {7, 0, 6}}, totals[2][3];
    const float bias[3] = {0, 0, 2};
    int64_t best[2];
    const int64_t shape[] = {2, 3};
    const kgen_layout matrix = {2, shape, NULL}, row = {1, shape + 1, NULL}, column = {1, shape, NULL};

    kgen_set_num_threads(2);
    check(kgen_add_float32(*scores, matrix, bias, row, *scores, matrix, NULL));
    check(kgen_argmax_float32(*scores, matrix, 1, best, column, NULL));

    // A call with a workspace allocates nothing. The first of these two only asks for its size.
    kgen_workspace workspace = {NULL, 0};
    check(kgen_cumsum_float32(NULL, matrix, -1, KGEN_REVERSE, NULL, matrix, &workspace));
    workspace.data = malloc(workspace.size);
    check(workspace.data ? KGEN_OK : KGEN_NO_MEMORY);
    check(kgen_cumsum_float32(*scores, matrix, -1, KGEN_REVERSE, *totals, matrix, &workspace));
    free(workspace.data);

    for (int r = 0; r < 2; r++)
        printf("class %d, totals %g %g %g\n", (int)best[r], totals[r][0], totals[r][1], totals[r][2]);
    return 0;
}
