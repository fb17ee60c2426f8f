// crowd THREADS NAME: starts threads of that name and lets its main thread exit. After a line of
// input, each spins for 10 ms.
#include <pthread.h>
#include <sys/prctl.h>

#include "spin.h"

static pthread_barrier_t start;

FRAME static void *member(void *name) {
    prctl(PR_SET_NAME, name);
    pthread_barrier_wait(&start);
    tell("work_ns", spin(10 * MILLISECOND));
    return NULL;
}

static void *starter(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    await_line();
    pthread_barrier_wait(&start);
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    pthread_t thread;
    pthread_barrier_init(&start, NULL, atoi(arguments[1]) + 1);
    for (int number = 0; number < atoi(arguments[1]); number++)
        pthread_create(&thread, NULL, member, arguments[2]);
    pthread_create(&thread, NULL, starter, (void *)pthread_self());
    pthread_exit(NULL);
}
