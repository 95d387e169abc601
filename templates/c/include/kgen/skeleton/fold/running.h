// How a scan's loops go on from a total. sums.h has the same functions for float sums.
#pragma once

// A scan goes on from the total so far as one block, however long that is.
enum { SCAN_BLOCK = INT32_MAX };

KGEN_INLINE state open_block(total t) { return t; }
KGEN_INLINE state result(total t, state block) { return block; }
KGEN_INLINE total close_block(total t, state block) { return block; }

KGEN_INLINE total permute_total(total t, vlane lanes) { return permute(t, lanes); }
KGEN_INLINE total blend_total(total a, total b, vlane lanes) { return blend(a, b, lanes); }
