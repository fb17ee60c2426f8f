// overlay FIRST SECOND: maps two builds of library.c over each other with MAP_FIXED, of which the
// kernel's half of the profiler gets no warning, and runs a loop in each that needs no linking.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

#define BYTES (4 * 4096)

// Returns the offset of `library_burn` in a library whose addresses equal its file offsets.
static long find_entry(const char *path) {
    Dl_info found;
    if (!dladdr(dlsym(dlopen(path, RTLD_NOW), "library_burn"), &found)) exit(1);
    return (char *)found.dli_saddr - (char *)found.dli_fbase;
}

ALWAYS_INLINE void run(char *place, const char *path) {
    int file = open(path, O_RDONLY);
    if (mmap(place, BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0) != place) exit(1);
    close(file);
    void (*entry)(void) = (void (*)(void))(place + find_entry(path));
    for (long start = thread_ns(); thread_ns() - start < 100 * MILLISECOND;) entry();
}

FRAME static void run_first(char *place, const char *path) { run(place, path); }

FRAME static void run_second(char *place, const char *path) { run(place, path); }

int main(int count, char **arguments) {
    if (count != 3) return 2;
    char *place = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int turn = 0; turn < 5; turn++) {
        run_first(place, arguments[1]);
        run_second(place, arguments[2]);
    }
}
