"""What --halving loses against the full search, on digits: python -m benchmarks.halving"""

import argparse
from statistics import fmean
from tempfile import TemporaryDirectory

import optuna

import search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int)
    args, regrets = parser.parse_args(), []
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for seed in range(1, args.seeds + 1):
        with TemporaryDirectory() as folder:
            storage, best, seconds = f"sqlite:///{folder}/halving.db", {}, {}
            for name in ("full", "halved"):
                search.start(
                    "reweighting",
                    name=name,
                    halving=name == "halved",
                    epochs=27,
                    seed=seed,
                    workers=args.workers,
                    storage=storage,
                )
                best[name] = search.best(name, storage=storage).value
                seconds[name] = sum(t.seconds or 0 for t in search.trials(name, storage=storage))
            values = [trial.value or 0 for trial in search.trials("full", storage=storage)]
        regrets.append(best["full"] - best["halved"])
        print(
            f"seed {seed}: full {best['full']:.1f}, halved {best['halved']:.1f} (rank "
            f"{1 + sum(value > best['halved'] for value in values)} of {len(values)}), "
            f"{seconds['halved'] / seconds['full']:.0%} of the time",
            flush=True,
        )
    print(f"Mean regret in validation gacc_last: {fmean(regrets):.1f}, at most {max(regrets):.1f}")


if __name__ == "__main__":
    main()
