// deep DEPTH MILLISECONDS: spins below DEPTH calls among eight functions with frames of eight sizes.
#include "spin.h"

FRAME static void leaf(long ns) { spin(ns); }

static void level_0(int depth, long ns);

#define LEVEL(number, next)                                \
    FRAME static void level_##number(int depth, long ns) { \
        volatile char local[16 * number + 8];              \
        local[0] = 0;                                      \
        if (depth > 1) level_##next(depth - 1, ns);        \
        else leaf(ns);                                     \
        local[0]++;                                        \
    }

LEVEL(7, 0)
LEVEL(6, 7)
LEVEL(5, 6)
LEVEL(4, 5)
LEVEL(3, 4)
LEVEL(2, 3)
LEVEL(1, 2)
LEVEL(0, 1)

int main(int count, char **arguments) {
    if (count != 3) return 2;
    level_0(atoi(arguments[1]), atol(arguments[2]) * MILLISECOND);
    tell("cpu_ns", process_ns());
}
