// dense_rules MILLISECONDS: runs code in which each instruction has an unwind rule of its own,
// and so has unwind tables of about 3 MB.
#include "spin.h"

#define DENSE(name)                                                  \
    void name(void);                                                 \
    __asm__(".pushsection .text\n.type " #name ", @function\n" #name \
            ":\n.cfi_startproc\n.rept 30000\n"                       \
            "push %r8\n.cfi_adjust_cfa_offset 8\n"                   \
            "pop %r8\n.cfi_adjust_cfa_offset -8\n"                   \
            ".endr\nret\n.cfi_endproc\n.size " #name ", . - " #name "\n.popsection");

DENSE(dense_0)
DENSE(dense_1)
DENSE(dense_2)
DENSE(dense_3)
DENSE(dense_4)
DENSE(dense_5)

int main(int count, char **arguments) {
    if (count != 2) return 2;
    while (process_ns() < atol(arguments[1]) * MILLISECOND) {
        dense_0();
        dense_1();
        dense_2();
        dense_3();
        dense_4();
        dense_5();
    }
}
