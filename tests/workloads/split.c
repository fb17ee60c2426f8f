// split MILLISECONDS: gives three quarters of its time to `heavy` and one to `light`, in turns.
#include "spin.h"

FRAME static long heavy(long ns) { return spin(3 * ns); }

FRAME static long light(long ns) { return spin(ns); }

int main(int count, char **arguments) {
    if (count != 2) return 2;
    long heavy_ns = 0, light_ns = 0;
    while (heavy_ns + light_ns < atol(arguments[1]) * MILLISECOND) {
        // Turns of one length could fall into step with the sampling period.
        long turn = MILLISECOND + rand() % MILLISECOND;
        heavy_ns += heavy(turn);
        light_ns += light(turn);
    }
    tell("heavy_ns", heavy_ns);
    tell("light_ns", light_ns);
    tell("cpu_ns", process_ns());
}
