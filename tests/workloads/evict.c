// evict COMMAND...: runs a command, and keeps taking away the pages of the files that it has mapped,
// as a machine does that is short of memory.
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

static long evict(pid_t pid, int process) {
    char line[4096];
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "r");
    if (!maps) exit(1);
    long areas = 0;
    for (unsigned long start, end; fgets(line, sizeof line, maps);) {
        if (!strchr(line, '/') || sscanf(line, "%lx-%lx", &start, &end) != 2) continue;
        struct iovec area = {(void *)start, end - start};
        areas += syscall(SYS_process_madvise, process, &area, 1, MADV_PAGEOUT, 0) > 0;
    }
    fclose(maps);
    return areas;
}

int main(int count, char **arguments) {
    if (count < 2) return 2;
    pid_t pid = fork();
    if (pid == 0) _exit(execvp(arguments[1], arguments + 1));
    int process = syscall(SYS_pidfd_open, pid, 0), status;
    long areas = 0;
    for (; waitpid(pid, &status, WNOHANG) == 0; usleep(200000)) areas += evict(pid, process);
    tell("areas", areas);
    return status != 0;
}
