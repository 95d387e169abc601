"""Every number by which the compiler's choices are tuned, with what it trades. See also tuning.h and tuning.cuh.

A cost is a rough count of instructions for a vector.
"""

# ---- Where a trace is cut ----

# A loop is cut at the start of a turn once it has this cost pending, so that its turns share kernels.
# An inner loop waits longer, since the turn of the loop around it is the better place.
TURN_COST, INNER_TURN_COST, FOLD_COST = 192, 576, 48
MOST_PENDING = 1024  # operations, after which any graph is flushed
LEAST_LOOP_STEPS = 12  # of all a loop's turns together, from which it is rolled up
MOST_REGION_OPS = 160  # of a PyTorch graph's region; the scheduler's time grows faster than that
MOST_READERS = 8  # of a value there that is not stored first. An optimiser's tensors so keep regions of their own

# ---- Whether tracing pays, in nanoseconds. They are constants, so that a call goes the same way in every run ----

RERUN_NS = 500e3  # of Python, where that has to run again
OPERATION_NS, FLUSH_NS = (100e3, 8e3), (600e3, 20e3)  # likewise, the first time in a call and from then on
PASS_NS = 0.35  # for each element, that each operation in a kernel saves and each launch spends
SLICED_NS = 0.35  # more, that one on sections saves, since NumPy then goes row by row
COSTLY_NS, COSTLY_FUNCTION = 1.0, 25  # for each element, that a kernel saves on a function of that cost or more
SCALAR_STEP_NS, STEP_NS = 50, 500  # what a replay loses on a step of single numbers, and gains on any other
MOST_LOST_NS = 20e6, 200e6  # before a call that cannot be replayed is given up; a loop may yet make up for more
MOST_SCALAR_STEPS = 1000  # in a row, or more than the others make up for, after which the rest is left to NumPy

# ---- What is stored, and what is computed again ----

WORTH_STORING = 24  # the cost of a trip through the caches
WORTH_HOISTING = 20  # the cost from which a value is computed before it is broadcast
WORTH_SHARING = 8  # the same in a backward pass; it is a division's
WORTH_KEEPING = 12  # a value that costs less is computed again in a row's later pass
MOST_REPEATED = 48  # the cost that a kernel may have just for other sections of the same tensor
MOST_REGIONS = 32  # enough for a roll along three axes
MOST_VARIANTS = 4  # of regions that may each need a kernel of their own
MOST_PADDED = 12  # sections of one array in a gradient; more are added in place, as those of a loop's turns are
MOST_MOVED = 64  # tensors, that a lookup is moved past
LONG_GATHERED_ROW = 16  # elements, from which copying rows beats loading each element in the kernel that reads it

# ---- Kernels ----

MOST_LOADS = 24  # of one expression; a kernel needs room for outputs too
MOST_NODES = 400  # of the tensor graph, in one expression; compile time grows faster than a kernel does
WORTH_HOLDING = 2  # single numbers; one alone slows a loop too little to get a kernel of its own
COSTLY = 16  # such a loop outlasts its loads, and a map's is not worth a copy for each layout
WORTH_A_TABLE = 64  # the cost for a full vector of bytes, from which a table is quicker

# ---- Short axes ----

LONGEST_UNROLLED = 16  # each element of it takes operands of its own
LARGEST_POOL = 16  # elements of a window that is unrolled
LONGEST_CONSTANT = 20  # the B that a fold may be compiled for; LONGEST_UNROLLED in tuning.h
WORTH_SPECIALISING = 1 << 19  # elements, from which a kernel for one extent is worth compiling
LONG_AXIS = 64  # a shorter one may not be worth vectorising along
LONG_ROW = 16  # from which interleaved channels are loaded with shuffles
LONG_SCAN = 256  # shorter rows may be scanned as small blocks

# ---- CUDA launches ----

ITEMS = 16  # elements that a thread has in flight along a row, as a rule
HELD_BYTES = 128  # the most that it keeps in registers
WAVES = 2  # how often over chunks fill the device, so that blocks that end early are replaced
SHORT_ROW = 32  # a row up to this long is not worth sharing, or aligning
SHORT_SCAN = 128
MERGED_BY_ONE = 16  # chunks, up to which one thread merges a slot's
SHORT_COLUMN = 12  # a B up to this long gives a thread too few loads, unless it has several slots
FEW_COLUMNS = 8  # too few to fill a memory transaction
MOST_SCANNED_CHUNKS = 4096  # one warp goes through a slot's, in order

# ---- Dask ----

FAN_IN = 16  # states that one task joins along an axis
