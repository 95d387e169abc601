// Folds one row of a tile into a vector, with `fold_row`.

// Whether it is a commutative reduction that waits for memory.
#define CHAINS (OP(COMMUTES) && !OP(READS_INDEX) && !OP(SCANS) && !OP(IS_COSTLY))

#if CHAINS
#include "along_chains.h"
#else
#include "along_blocks.h"
#endif
