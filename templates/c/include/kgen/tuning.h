// Every number by which the kernels and the runtime are tuned, with what it trades. Python's are in kgen/tuning.py.
#pragma once

// ---- Memory ----

enum {
    STREAMED_BYTES = 10 << 20,  // of an output that goes past the caches; any sooner, and the next op loses more

    // How many bytes early a loop asks for its operands. The CPU's own prefetcher stops at each page.
    AHEAD_OF_MAP = 1024,
    AHEAD_ALONG = 2048,
    AHEAD_ACROSS = 256,
    AHEAD_IN_ORDER = 8192,
    AHEAD_OF_PICKS = 2048,
    WIDE_ROW = 16,  // vectors, from which asking across columns pays
};

// ---- Threads ----

enum {
    WORK_PER_THREAD = 12000,  // instructions: a few times what handing over to a spinning thread costs
    WORK_TO_WAKE = 150000,    // likewise for waking one
    SPIN_NANOSECONDS = 200000,
    CLAIMS = 4,        // of what is left of a share, a thread claims one in so many
};

// ---- Tiles ----

enum {
    FEW_ELEMENTS = 4096,           // up to which a plain call makes no plan, and none needs a transposer
    STAGED_TILE_BYTES = 16 << 10,  // a buffer or two fit in the first cache level
    SPARE_BYTES = 64 << 10,        // from which a loop's array is kept for its next turn
};

// ---- Maps ----

enum {
    MAP_TILE_BYTES = 64 << 10,    // only the grain of the threads' work
    TRANSPOSED_ROW_BYTES = 4096,  // both ways, a transposed tile's rows are long enough to prefetch
    TRANSPOSED_ROWS = 64,
    STREAMED_ROW_BYTES = 4096,
    ENOUGH_ROWS = 3,        // for a tile to stay within one axis, where a number for each row needs no staging
    SHORT_ROW_VECTORS = 8,  // rows below this are joined into longer runs
    FEW_VECTORS = 16,       // of a row, up to which it has a plainer loop
    STRIDED_CHUNK = 128,    // elements that the strided variant takes through its buffers
    WORTH_A_TABLE = 1024,   // elements, from which filling a table of bytes pays
    SLAB_BYTES = 32 << 10,  // of a stencil in place, which waits in a buffer
};

// ---- Folds ----

enum {
    // How much is summed in the working type before it joins a total: blocks are vectors along a row,
    // and bands are rows of a tile. Their lengths keep a float32 sum's error under 1e-6 of its terms.
    FOLD_BLOCK = 32,
    FOLD_BAND = 8,
    LONGEST_BAND = FOLD_BAND * 3 / 2,
    SUMMED_BLOCK = 8,  // of a scan
    SCAN_BAND = 4,
    CHAINED_BLOCK = 6,  // in eights of vectors
    SOLE_BLOCK = 8,     // likewise; a row's only block is rounded less often

    SHORT_ROW = 8,          // vectors of a row that is folded beside three others
    BAND_BYTES = 16 << 10,  // of the states of a band that is walked a row at a time

    // A memory-bound reduction reads so many rows at once, out of a batch, if they are so many bytes apart.
    ROWS_ABREAST = 4,
    ROW_BATCH = 256,
    ROW_GAP = 64 << 10,

    LONG_RANGE = 64,  // a B that is worth vectorising along even if that takes a transposition; it fills any vector
    FOLD_TILE_BYTES = 128 << 10,   // a scan's second pass finds it in the second cache level
    LARGEST_TILE_BYTES = 1 << 20,  // a reduction has no second pass, so its tiles grow once there are plenty
    PLENTY_OF_TILES = 48,
    MAX_SLOTS = 2048,
    MIN_PIECE = 256,    // a quarter of it still fills a vector
    TILE_WORTH = 1024,  // elements: fewer are quicker to stage together than to hand over apart
    FEW_SEQUENTIAL_SLOTS = 8,  // fewer are quicker one after the other than transposed into a vector

    // Threads share B if it is so long, and the slots come to fewer pieces than these.
    SHARED_RANGE = 2048,
    SHARED_JOINT_RANGE = 512,
    FEW_REDUCED_PIECES = 32,
    FEW_SCANNED_PIECES = 8,
    MAX_CHUNKS = 128,
    CHUNK_TO_STATE = 128,  // a chunk has at least so many times the bytes of its state
};

// ---- Small (B, C) blocks ----

enum {
    BLOCKS_TILE_BYTES = 64 << 10,
    MOST_BLOCK_SLOTS = 4096,     // of a tile
    LARGEST_BLOCK = 4096,        // elements: it is walked down its columns, so it must stay in the first cache level
    SHORT_BLOCK = 12,            // unless it has so few rows that the CPU prefetches them all
    SMALLEST_NARROW_BLOCK = 12,  // a vector for each row of less wastes more than a transposition costs
    MOST_GROUPED = 6,            // short blocks that share a vector, which takes a load for each
    LARGEST_NARROW_SCAN = 1 << 15,
    LONGEST_PERIODIC_ROW = 16,  // vectors
    MOST_SHUFFLED_LANES = 16,   // to shuffle by numbers that are not constants
    LONGEST_UNROLLED = FOLD_BAND + LONGEST_BAND,  // a B that is a constant; it has two bands at most
    TURNED_BYTES = 1024,                          // of short rows, that are transposed at a time
    UNTURNED_ROW = 3,                             // vectors, from which a scan goes along such a row instead
};

// ---- Row kernels ----

enum {
    STRIP = 16,                        // vectors of columns that go through the passes together
    ROWS_TILE_BYTES = 128 << 10,       // a kernel asks for each row during the one before
    SMALL_ROWS_TILE_BYTES = 32 << 10,  // if it is staged, or if threads would have too few to share
    FEW_TILES = 16,
    COLUMNS_TILE_BYTES = 256 << 10,
    MAX_TILE_SLOTS = 1024,
    LONG_COLUMN = 4096,  // from here on, a tile of columns would outgrow the cache
};

// ---- Windows ----

enum {
    WINDOW_BAND = 8,  // rows that one vector of slots takes in registers, before the next has its turn
    PLENTY_OF_RINGS = 16,
    ROLLING_TILE_BYTES = 128 << 10,
    RING_BYTES = 256 << 10,  // it is to stay in the second cache level
    WIDEST_RING = 1024,      // slots of a tile that is taken in place
    SHORTEST_SEGMENT = 256,
    WINDOWS_IN_A_SEGMENT = 8,  // so that leading in costs little
};

// ---- Groups ----

enum {
    LABELS_TOGETHER = 32,           // elements that are read together, and may all be of one group
    LABELS_AHEAD = 8,               // how early a group's row of states is asked for
    CACHED_STATE_BYTES = 256 << 10,  // the states of more groups are asked for a block early
    PLENTY_OF_TABLES = 16,
    GROUPED_TILE_BYTES = 32 << 10,
    NARROWEST_TABLE = 64,  // slots of a tile that is taken in place
    WIDEST_TABLE = 2048,
    TRANSPOSED_TABLE = 16,
    LEAST_CHUNK = 1 << 15,  // elements

    // A chunk has at least so many labels for each group: if there are a few chunks, and if there are more.
    FEW_CHUNKS = 4,
    DENSE_LABELS = 4,
    VERY_DENSE_LABELS = 32,
};

// ---- Diag and mesh ----

enum {
    DIAGONAL_BAND = 64,
    DIAGONAL_WORK = 100,  // instructions for an element, which misses the cache, and often the TLB
    FEW_PICKS = 8,        // fewer are too few for a loop, and are held in registers
    SHORT_PICKS_AHEAD = 96,  // rows of under two vectors
    RUN_PART = 128,       // so much of an outer run stays in the cache between picks
    LONG_ROW_BYTES = 128 << 10,
    STREAMED_PICK_BYTES = 512,  // of a row
    CACHED_TABLE_BYTES = 4 << 20,
};
