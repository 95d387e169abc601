// In a package's C library, whatever the linker sees gets a name of that library's own.
// Python compiles a kernel or the runtime away from the package, where they keep their names.
#pragma once

#define KGEN_SYMBOLS "../../api/private/symbols.h"
#if __has_include(KGEN_SYMBOLS)
#include KGEN_SYMBOLS
#endif
