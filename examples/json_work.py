"""Something to profile: encodes and decodes JSON for a number of CPU seconds."""

import json
import sys
import time

Record = dict[str, object]


def make_records(count: int) -> list[Record]:
    return [
        {
            "id": number,
            "name": f"customer {number}",
            "balance": number * 1.25,
            "tags": ["new", "paid", str(number % 7)],
            "address": {"street": f"{number} Main Street", "zip": 10_000 + number},
        }
        for number in range(count)
    ]


def main() -> None:
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 2.0
    rounds = 0
    while time.process_time() < seconds:
        records = json.loads(json.dumps(make_records(500)))
        records.sort(key=lambda record: record["name"])
        # With `indent`, the encoder is Python code, which makes for deep native stacks.
        json.dumps(records[:100], indent=2, sort_keys=True)
        rounds += 1
    print(f"rounds {rounds}")
    print(f"cpu_ns {time.process_time_ns()}")


if __name__ == "__main__":
    main()
