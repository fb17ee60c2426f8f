// jit MODE: a JIT compiler that describes its code for perf. Each function counts down its argument.
//
//   reuse     a jitdump, and three functions that take turns at one address
//   buffered  the same, but the jitdump is written only at the end
//   lines     the same, but with a perf map
//   records   a jitdump with a move, lines, unwinding rules and a damaged record
//   areas     a perf map, and code whose mapping is split, protected and moved
//   silent    no file, but the address of its function, which runs for each line of input
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

#define PAGE 4096L
#define ALL_RIGHTS (PROT_READ | PROT_WRITE | PROT_EXEC)

// push %rbp; mov %rsp, %rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
static const unsigned char WITH_FRAME_POINTER[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
// push %rdi; push %rdi; push %rdi; 1: dec %rdi; jnz 1b; add $24, %rsp; ret
static const unsigned char WITHOUT[] = {0x57, 0x57, 0x57, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x48, 0x83, 0xc4, 0x18, 0xc3};
// Its .eh_frame: a common entry, and one for the function, whose CFA is 32 up from byte 3 to 11.
static const unsigned char EH_FRAME[] = {
    20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0,
    20, 0, 0, 0, 28, 0, 0, 0, 0xd0, 0xff, 0xff, 0xff, 13, 0, 0, 0, 0, 0x43, 0x0e, 32, 0x49, 0x0e, 8, 0,
    0, 0, 0, 0};

static FILE *file;
static uint64_t loads;

FRAME static void run(const char *name, void *code, long ns) {
    long start = thread_ns(), used;
    do ((void (*)(long))code)(200000);
    while ((used = thread_ns() - start) < ns);
    tell(name, used);
}

static void record(uint32_t kind, const uint64_t *words, size_t word_bytes, const void *rest, size_t rest_bytes) {
    uint64_t head[] = {kind | (16 + word_bytes + rest_bytes) << 32, clock_ns(CLOCK_MONOTONIC)};
    fwrite(head, sizeof head, 1, file);
    fwrite(words, word_bytes, 1, file);
    fwrite(rest, rest_bytes, 1, file);
}

static void open_dump(int is_buffered) {
    static char buffer[1 << 20];
    char path[64];
    sprintf(path, "jit-%d.dump", getpid());
    file = fopen(path, "w+");
    setvbuf(file, buffer, is_buffered ? _IOFBF : _IONBF, sizeof buffer);
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid()};
    fwrite(header, sizeof header, 1, file);
    mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
}

static void open_map(void) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    file = fopen(path, "w");
}

static void write_line(const char *name, char *place, const unsigned char *code, size_t bytes) {
    if (code) memcpy(place, code, bytes);
    fprintf(file, "%lx %zx %s\n", (long)place, bytes, name);
    fflush(file);
}

static void load(const char *name, char *place, const unsigned char *code, size_t bytes) {
    char rest[64];
    memcpy(place, code, bytes);
    memcpy(stpcpy(rest, name) + 1, code, bytes);
    uint64_t words[] = {0, (uint64_t)place, (uint64_t)place, bytes, ++loads};
    record(0, words, sizeof words, rest, strlen(name) + 1 + bytes);
}

static void reuse(char *place, __typeof__(load) describe) {
    const char *names[] = {"alpha", "beta", "gamma"};
    for (int turn = 0; turn < 150; turn++) {
        describe(names[turn % 3], place, WITH_FRAME_POINTER, sizeof WITH_FRAME_POINTER);
        run(names[turn % 3], place, (10 + 10 * (turn % 3)) * MILLISECOND);
    }
}

static void records(char *place) {
    // Two lines: from the start, and from the loop on.
    struct __attribute__((packed)) {
        uint64_t address;
        uint32_t line, column;
        char file[8];
    } lines[] = {{(uint64_t)place, 10, 0, "my.lang"}, {(uint64_t)place + 4, 11, 0, "my.lang"}};
    record(2, (uint64_t[]){(uint64_t)place, 2}, 16, lines, sizeof lines);
    load("mover", place, WITH_FRAME_POINTER, sizeof WITH_FRAME_POINTER);
    run("mover", place, 200 * MILLISECOND);

    char *other = memcpy(place + PAGE, place, sizeof WITH_FRAME_POINTER);
    uint64_t move[] = {0, (uint64_t)other, (uint64_t)place, (uint64_t)other, sizeof WITH_FRAME_POINTER, loads};
    record(1, move, sizeof move, "", 0);
    run("mover", other, 200 * MILLISECOND);
    run("left_behind", place, 200 * MILLISECOND);

    record(0, move, 8, "", 0);
    record(99, move, 8, "", 0);
    record(4, (uint64_t[]){sizeof EH_FRAME, 0, 0}, 24, EH_FRAME, sizeof EH_FRAME);
    load("pusher", place + 2 * PAGE, WITHOUT, sizeof WITHOUT);
    run("pusher", place + 2 * PAGE, 600 * MILLISECOND);
}

static void announce(const char *name, char *place) {
    write_line(name, place, NULL, sizeof WITH_FRAME_POINTER);
    run(name, place, 30 * MILLISECOND);
}

static void areas(char *place) {
    open_map();
    for (int page = 0; page < 16; page++) {
        char *code = place + page * PAGE;
        mprotect(code, PAGE, PROT_READ | PROT_WRITE);
        memcpy(code, WITH_FRAME_POINTER, sizeof WITH_FRAME_POINTER);
        mprotect(code, PAGE, PROT_READ | PROT_EXEC);
        announce("protected", code);
        run("protected", place, 10 * MILLISECOND);
    }
    for (int page = 1; page < 16; page += 2) munmap(place + page * PAGE, PAGE);
    char *away = mmap(NULL, 16 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int page = 0; page < 16; page += 2) {
        run("split", place + page * PAGE, 10 * MILLISECOND);
        announce("moved", mremap(place + page * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, away + page * PAGE));
    }
    // Written through one mapping of a file, and run through another.
    int memory = memfd_create("code", 0);
    if (ftruncate(memory, PAGE)) exit(1);
    char *shared = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, memory, 0);
    memcpy(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, memory, 0), WITH_FRAME_POINTER, sizeof WITH_FRAME_POINTER);
    for (int turn = 0; turn < 8; turn++) run("shared", shared, 30 * MILLISECOND);
    announce("shared", shared);
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    const char *mode = arguments[1];
    char *place = mmap(NULL, 16 * PAGE, ALL_RIGHTS, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    tell("pid", getpid());
    if (!strcmp(mode, "silent")) {
        tell("address", (long)memcpy(place, WITH_FRAME_POINTER, sizeof WITH_FRAME_POINTER));
        while (await_line()) run("work_ns", place, 200 * MILLISECOND);
    } else if (!strcmp(mode, "areas")) {
        areas(place);
    } else if (!strcmp(mode, "lines")) {
        open_map();
        reuse(place, write_line);
    } else if (!strcmp(mode, "records")) {
        open_dump(0);
        records(place);
    } else {
        open_dump(!strcmp(mode, "buffered"));
        reuse(place, load);
    }
}
