// Reads a BPF map of its own over and over. While the kernel does that, it runs no sampler.
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

int main(void) {
    static char value[16384];
    static union bpf_attr create, read;
    int key = 0;
    create.map_type = BPF_MAP_TYPE_ARRAY;
    create.key_size = sizeof key;
    create.value_size = sizeof value;
    create.max_entries = 1;
    read.map_fd = syscall(SYS_bpf, BPF_MAP_CREATE, &create, sizeof create);
    read.key = (long)&key;
    read.value = (long)value;
    while (thread_ns() < 3000 * MILLISECOND)
        for (int call = 0; call < 100; call++)
            if (syscall(SYS_bpf, BPF_MAP_LOOKUP_ELEM, &read, sizeof read)) return 1;
    tell("cpu_ns", process_ns());
}
