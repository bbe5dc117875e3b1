"""What --halving loses against the full search, on digits: python -m benchmarks.halving"""

import argparse
import os
from itertools import product
from statistics import fmean
from tempfile import TemporaryDirectory

import optuna

import search
from search.cli.commands import execute


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds, regrets = range(1, parser.parse_args().seeds + 1), []
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with TemporaryDirectory() as folder:
        os.environ["SEARCH_STORAGE"] = f"sqlite:///{folder}/halving.db"
        for seed, kind in product(seeds, ("full", "halved")):
            halving = kind == "halved"
            search.start(
                "reweighting",
                name=f"{kind}{seed}",
                halving=halving,
                epochs=27,
                as_published=True,
                objective="gacc_last",
                validation="spare",
                precision="float32",
                seed=seed,
                workers=0,
            )
        execute(["worker", "--device", "cpu", "--exit-when-idle"])
        for seed in seeds:
            full, halved = (search.best(f"{kind}{seed}").value for kind in ("full", "halved"))
            rank = 1 + sum((trial.value or 0) > halved for trial in search.trials(f"full{seed}"))
            print(f"seed {seed}: full {full:.1f}, halved {halved:.1f}, which ranks {rank} of 30")
            regrets.append(full - halved)
    print(f"Mean regret in validation gacc_last: {fmean(regrets):.1f}, at most {max(regrets):.1f}")


if __name__ == "__main__":
    main()
