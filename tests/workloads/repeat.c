// repeat TIMES AT_ONCE COMMAND...: runs a command that often, and tells the CPU time of all runs.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

static void reap(void) {
    int status;
    if (wait(&status) < 0 || status != 0) exit(1);
}

int main(int count, char **arguments) {
    if (count < 4) return 2;
    int running = 0;
    for (int run = 0; run < atoi(arguments[1]); run++, running++) {
        for (; running >= atoi(arguments[2]); running--) reap();
        if (fork() == 0) _exit(execvp(arguments[3], arguments + 3));
    }
    for (; running > 0; running--) reap();
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    long seconds = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec;
    tell("cpu_ns", (seconds * 1000000 + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000);
}
