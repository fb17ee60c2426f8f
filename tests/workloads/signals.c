// signals MILLISECONDS: does little but enter and leave a signal handler.
#include <signal.h>
#include <unistd.h>

#include "spin.h"

FRAME static void handler(int signal) { burn(signal); }

FRAME static void send_signals(pid_t self) {
    for (int turn = 0; turn < 100; turn++) kill(self, SIGUSR1);
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    signal(SIGUSR1, handler);
    while (thread_ns() < atol(arguments[1]) * MILLISECOND) send_signals(getpid());
}
