// Dense rows of a few elements don't fill vectors, so pieces of a tile `t` are transposed into a tile `piece`.
// A loop that uses these names FEW, the length of those rows, and PITCH, that of a buffer's.
#pragma once

// How many rows of so many elements make a piece.
#define PIECE_OF(few) (KGEN_VECTOR_BYTES * (1 + TURNED_BYTES / ((few) * KGEN_WIDEST * KGEN_VECTOR_BYTES)))

#define TURNED(name, k, size, ...)                   \
    _Alignas(64) char turned##k[FEW * PITCH * size]; \
    piece.run[k] = (kgen_run){turned##k, size, PITCH * size};

// These move n rows, from `first` on.
#define TURN(name, k, size, ...) kgen_pack_rows(piece.run[k], t.run[k].data + first * FEW * size, n, FEW, size);
#define TURN_BACK(name, k, size, ...) kgen_unpack_rows(t.run[k].data + first * FEW * size, piece.run[k], n, FEW, size);
