// Calls `scale` of two libraries, on the bits of the least subnormal, a NaN and 1. It is both C and C++.
#include <stdio.h>
#include <string.h>

#include "pool.h"
#include "twice.h"

typedef kgen_status scale_fn(const float *, kgen_layout, float *, kgen_layout, kgen_workspace *);

static void show(scale_fn *scale)
{
    const int64_t length = 3;
    const kgen_layout vector = {1, &length, NULL};
    unsigned bits[] = {1, 0x7fc00000, 0x3f800000};
    float x[3];
    memcpy(x, bits, sizeof x);
    if (scale(x, vector, x, vector, NULL) != KGEN_OK)
        return;
    memcpy(bits, x, sizeof x);
    printf("%x %x %x\n", bits[0], bits[1], bits[2]);
}

int main(void)
{
    twice_set_num_threads(2);
    pool_set_num_threads(2);
    show(twice_scale_float32);
    show(pool_scale_float32);
}
