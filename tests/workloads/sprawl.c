// sprawl: spins for 5 ms in each of 200 functions, which have 64 KiB of the file each. -DFRAME_BYTES
// changes their unwind rules, and nothing else of the file's layout.
#include "spin.h"

ALWAYS_INLINE void inlined(volatile char *local) {
    spin(5 * MILLISECOND);
    local[0]++;
}

#define STEP(number)                                                        \
    FRAME __attribute__((aligned(65536))) static void step_##number(void) { \
        volatile char local[FRAME_BYTES];                                   \
        local[0] = 0;                                                       \
        inlined(local);                                                     \
    }
#define CALL(number) step_##number();

#define TEN(each, n) \
    each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7) each(n##8) each(n##9)
#define FIFTY(each, n) TEN(each, n##0) TEN(each, n##1) TEN(each, n##2) TEN(each, n##3) TEN(each, n##4)
#define ALL(each) FIFTY(each, 1) FIFTY(each, 2) FIFTY(each, 3) FIFTY(each, 4)

ALL(STEP)

int main(void) {
    ALL(CALL)
    tell("cpu_ns", process_ns());
}
