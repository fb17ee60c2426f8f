"""Gives three quarters of its time to `heavy` and one to `light`, and says what it measured."""

import random
import time


def heavy(turns):
    return sum(range(3 * turns))


def light(turns):
    return sum(range(turns))


def main():
    heavy_ns = light_ns = 0
    while heavy_ns + light_ns < 3e9:
        turns = random.randrange(50_000, 100_000)
        start = time.thread_time_ns()
        heavy(turns)
        middle = time.thread_time_ns()
        light(turns)
        heavy_ns += middle - start
        light_ns += time.thread_time_ns() - middle
    print(f"heavy_ns {heavy_ns}\nlight_ns {light_ns}")


main()
