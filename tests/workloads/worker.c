// worker MILLISECONDS [wait]: spins in the function NAME. With "wait", it does so for each line of
// input.
#include <unistd.h>

#include "spin.h"

#ifndef NAME
#define NAME work
#endif

FRAME static long NAME(long ns) { return spin(ns); }

int main(int count, char **arguments) {
    if (count < 2) return 2;
    long ns = atol(arguments[1]) * MILLISECOND;
    tell("pid", getpid());
    if (count == 2) tell("work_ns", NAME(ns));
    else
        while (await_line()) tell("work_ns", NAME(ns));
}
