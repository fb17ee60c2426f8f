// storm MILLISECONDS [wait]: runs threads of 0.1 ms, two at a time, until it has used that much CPU
// time. With "wait", it does so for each line of input.
#include <pthread.h>

#include "spin.h"

FRAME static void *short_work(void *used) {
    *(long *)used += spin(MILLISECOND / 10);
    return NULL;
}

FRAME static void storm(long ns) {
    long start = process_ns(), threads = 0, used[2] = {0, 0};
    for (; process_ns() - start < ns; threads += 2) {
        // A fixed rhythm falls into step with the sampling timer, whose interrupts nudge it.
        burn(rand() % 200000);
        pthread_t pair[2];
        for (int which = 0; which < 2; which++)
            if (pthread_create(&pair[which], NULL, short_work, &used[which])) exit(1);
        for (int which = 0; which < 2; which++) pthread_join(pair[which], NULL);
    }
    tell("threads", threads);
    tell("work_ns", used[0] + used[1]);
    tell("cpu_ns", process_ns() - start);
}

int main(int count, char **arguments) {
    if (count < 2) return 2;
    if (count == 2) storm(atol(arguments[1]) * MILLISECOND);
    else
        while (await_line()) storm(atol(arguments[1]) * MILLISECOND);
}
