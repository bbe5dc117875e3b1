"""Images per second of several trainings that share one GPU: python -m benchmarks.slots"""

import argparse
import multiprocessing
from itertools import chain, count
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

from benchmarks.throughput import CASES, rate, set_up
from trainers.engine.hardware import configure_device


def train(device: str, steps: int, together: Barrier, rates: "SimpleQueue[float]") -> None:
    configure_device(device, threads=1)
    training = set_up(CASES["joint"], device, "mixed").set_up(8)[1]
    losses = chain.from_iterable(map(training.steps, count()))
    rate(losses, steps // 4 + 1)
    together.wait()
    rates.put(rate(losses, steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--slots", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--steps", type=int, default=700)
    args, spawn = parser.parse_args(), multiprocessing.get_context("spawn")
    for slots in args.slots:
        together, rates = spawn.Barrier(slots, timeout=300), spawn.SimpleQueue()
        pool = [
            spawn.Process(target=train, args=(args.device, args.steps, together, rates))
            for _ in range(slots)
        ]
        for process in pool:
            process.start()
        for process in pool:
            process.join()
        if any(process.exitcode for process in pool):
            raise SystemExit(f"A training failed with {slots} slots.")
        print(f"{slots} slots: {sum(rates.get() for _ in pool):.0f} images/s in all", flush=True)


if __name__ == "__main__":
    main()
