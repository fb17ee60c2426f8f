// relay [COMMAND...]: spins in the function NAME, and then becomes the command.
#include <unistd.h>

#include "spin.h"

FRAME static long NAME(void) { return spin(200 * MILLISECOND); }

int main(int count, char **arguments) {
    tell("work_ns", NAME());
    return count > 1 ? execv(arguments[1], arguments + 1) : 0;
}
