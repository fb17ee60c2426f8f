// What all workloads share. Each measures its own CPU time, and prints what it found as lines of
// "name number": that is the truth against which the tests judge a profile.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// A function that stays a frame of its own, under its own name.
#define FRAME __attribute__((noipa))
// After a call, keeps that call from becoming a jump.
#define KEEP_FRAME() __asm__ volatile("")
#define ALWAYS_INLINE static inline __attribute__((always_inline))

#define MILLISECOND 1000000L

ALWAYS_INLINE long clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

ALWAYS_INLINE long thread_ns(void) { return clock_ns(CLOCK_THREAD_CPUTIME_ID); }

ALWAYS_INLINE long process_ns(void) { return clock_ns(CLOCK_PROCESS_CPUTIME_ID); }

ALWAYS_INLINE void burn(long turns) {
    for (long turn = 0; turn < turns; turn++) __asm__ volatile("");
}

// Uses at least this much CPU time in the calling function, and returns how much it was.
ALWAYS_INLINE long spin(long ns) {
    long start = thread_ns(), used;
    do burn(ns < MILLISECOND ? 20000 : 200000);
    while ((used = thread_ns() - start) < ns);
    return used;
}

ALWAYS_INLINE void tell(const char *name, long value) {
    printf("%s %ld\n", name, value);
    fflush(stdout);
}

// Says that it is ready, and waits for a line of input. Returns 0 at the end of the input.
ALWAYS_INLINE int await_line(void) {
    char line[16];
    tell("ready", 1);
    return fgets(line, sizeof line, stdin) != NULL;
}
