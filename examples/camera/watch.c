// From a camera frame to a class, with no Python and no heap. With an argument, it saves the tensor in that file.
#include <stdio.h>
#include <stdlib.h>

#include "camera.h"

enum { HEIGHT = 360, WIDTH = 500, SIDE = 224, CLASSES = 3 };

static uint8_t frame[HEIGHT][WIDTH][3];
static int8_t tensor[3][SIDE][SIDE], logits[CLASSES];
static char scratch[1 << 18];

static void check(kgen_status status)
{
    if (status != KGEN_OK) {
        fprintf(stderr, "kgen failed with status %d\n", (int)status);
        exit(1);
    }
}

// In a camera's place: a green square on stripes.
static void capture(void)
{
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            for (int c = 0; c < 3; c++) {
                const bool is_square = abs(y - HEIGHT / 2) < 80 && abs(x - WIDTH / 2) < 80;
                frame[y][x][c] = is_square ? (c == 1 ? 220 : 30) : (uint8_t)(3 * x + 5 * y + 80 * c);
            }
}

// In a network's place: each plane's mean is the logit of its colour.
static void infer(void)
{
    for (int c = 0; c < CLASSES; c++) {
        int total = 0;
        for (int y = 0; y < SIDE; y++)
            for (int x = 0; x < SIDE; x++)
                total += tensor[c][y][x];
        logits[c] = (int8_t)(total / (SIDE * SIDE));
    }
}

int main(int argc, char **argv)
{
    const kgen_layout hwc = {3, (int64_t[]){HEIGHT, WIDTH, 3}, NULL}, chw = {3, (int64_t[]){3, SIDE, SIDE}, NULL};
    const kgen_layout vector = {1, (int64_t[]){CLASSES}, NULL}, number = {0, NULL, NULL};
    kgen_workspace workspace = {scratch, sizeof scratch};
    int64_t best;
    float probability;

    capture();
    check(camera_prepare_uint8(**frame, hwc, **tensor, chw, &workspace));
    infer();
    check(camera_pick_int8(logits, vector, &best, number, &probability, number, &workspace));
    printf("the square is %s, with a probability of %.2f\n", (const char *[]){"red", "green", "blue"}[best], probability);

    FILE *file = argc > 1 ? fopen(argv[1], "wb") : NULL;
    return argc > 1 && !(file && fwrite(tensor, sizeof tensor, 1, file) && fclose(file) == 0);
}
