"""How often the interval of a difference is right, by simulation: python -m benchmarks.coverage

Two methods are scored on the digits' sessions, with the same images and runs. An answer is right
if a sum of normal effects is above 0, so the true difference is known. With --crossed, the runs are
seeds × class orders × shot draws.
"""

import argparse
import csv
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from search.results.crossed import NORMAL, Floats, class_worth, half_width
from spaces.runs import Replicate
from trainers.data.dataset import Indices
from trainers.validation.metrics import base_ratio, score_counts, summarise

SIZES = (6, 2, 2)
IS_BASE = np.arange(sum(SIZES)) < SIZES[0]
METRICS = ("gacc_last", "acc_last", "base_acc", "inc_acc", "harmonic", "aacc", "gacc")
IMAGES, SEEDS = (1, 2, 5, 20, 100), (2, 3, 5, 10)
# [session, class]: base classes are easier than new ones, and every session costs a little.
SKILL = np.where(IS_BASE, 0.9, -0.3) + np.tile([0.3, -0.3], 5) - 0.15 * np.arange(3)[:, None]
GAP = 0.4  # of the better method's skill: about 10 points
BATCH = 100
Row = dict[str, Any]


@dataclass(frozen=True)
class World:
    """The standard deviations of the effects. An image's own difficulty has 1."""

    seed: float  # of a run on all classes, on base against new ones, and on each class
    image: float  # of an image on one method, whatever the seed
    noise: float  # of an image in one run
    ease: float = 0.0
    rare: int | None = None  # the last class has at most so many images
    order: float = 0.0  # as `seed`, but shared by a method's runs in one class order
    draw: float = 0.0  # and by those on one draw of the shots
    base_model: float = 0.0  # and by those of one seed in one order, which share a base model


WORLDS = {
    "typical": World(seed=0.05, image=0.5, noise=0.5),
    "seeds differ": World(seed=0.3, image=0.3, noise=0.5),
    "deterministic": World(seed=0, image=0.7, noise=0),
    "few errors": World(seed=0.05, image=0.3, noise=0.2, ease=2),
    "a rare class": World(seed=0.1, image=0.7, noise=0.3, rare=2),
}
CROSSED_WORLDS = {
    "orders matter": World(seed=0.05, image=0.5, noise=0.5, order=0.2, draw=0.05),
    "draws matter": World(seed=0, image=0.5, noise=0.2, order=0.02, draw=0.2),
    "all alike": World(seed=0.05, image=0.5, noise=0.5, order=0.05, draw=0.05, base_model=0.05),
    "neither matters": WORLDS["typical"],
}
DESIGNS = ((1, 2, 3), (3, 3, 1), (3, 1, 3), (3, 3, 3), (1, 5, 5))  # seeds, orders, draws


def simulate(
    world: World, images: int, seeds: int, repeats: int, orders: int = 1, draws: int = 1
) -> Iterator[Row]:
    """Yield a row for each metric. Its rates are percentages of the repeats."""
    rng = np.random.default_rng([images, seeds])
    totals = np.full(len(IS_BASE), images)
    totals[-1] = min(images, world.rare or images)
    labels = np.repeat(np.arange(len(totals)), totals)
    runs = list(starmap(Replicate, product(range(seeds), range(orders), range(draws))))
    as_independent = [Replicate(number) for number in range(len(runs))]
    found = defaultdict(list)
    for _ in range(repeats // BATCH):
        ours, theirs = _margins(world, rng, labels, runs)
        equal, better, rival = ours > 0, ours > -GAP, theirs > 0
        for name in METRICS:
            other = _scored(name, rival, totals)
            for case, right in (("equal", equal), ("better", better)):
                ours = _scored(name, right, totals)
                by_run, worth = ours[0] - other[0], np.maximum(ours[2], other[2])
                by_image = (ours[1] - other[1], labels, worth)
                half = naive = half_width(by_run, runs, *by_image)
                if len(runs) > seeds:
                    naive = half_width(by_run, as_independent, *by_image)
                found[name, case].append([by_run.mean(axis=-1), half, naive])

    for name in METRICS:
        null, null_half, _ = np.hstack(found[name, "equal"])
        gain, half, naive = np.hstack(found[name, "better"])
        truth = _truth(world, name, totals)
        rates = {
            "coverage": abs(gain - truth) <= half,
            "false_winners": abs(null) > null_half,
            "power": gain > half,
            # What a test would find that was told the true variance.
            "ideal_power": gain > NORMAL * gain.std(),
        }
        if len(runs) > seeds:
            rates["coverage_as_independent"] = abs(gain - truth) <= naive
        yield {
            "metric": name,
            "repeats": len(gain),
            "gap": round(truth, 1),
            "half_width": round(float(np.median(half)), 1),
            **{key: round(100 * float(rate.mean()), 1) for key, rate in rates.items()},
        }


def measure(world: World, images: int, seeds: int, repeats: int) -> list[Row]:
    """Go on to five times the repeats where chance could put a rate on either side of its limit."""
    rows = list(simulate(world, images, seeds, repeats))
    if any(row["coverage"] < 93.5 or row["false_winners"] > 5.5 for row in rows):
        return list(simulate(world, images, seeds, 5 * repeats))
    return rows


def _effects(deviation: float, rng: np.random.Generator, *runs: int) -> Floats:
    overall, tilt = rng.standard_normal((2, *runs, 1))
    by_class = rng.standard_normal((*runs, len(IS_BASE)))
    effects: Floats = deviation * (overall + tilt * np.where(IS_BASE, 1, -1) + by_class)
    return effects


def _run_effects(world: World, rng: np.random.Generator, runs: list[Replicate]) -> Floats:
    """Return [method, repeat, run, class]: the effects of each run's seed, order and draw."""
    seed, order, draw = np.transpose(runs)
    effects = _effects(world.seed, rng, 2, BATCH, seed.max() + 1)[:, :, seed]
    base_model = seed * (order.max() + 1) + order
    for size, level in ((world.order, order), (world.draw, draw), (world.base_model, base_model)):
        if size:
            effects += _effects(size, rng, 2, BATCH, level.max() + 1)[:, :, level]
    return effects


def _margins(
    world: World, rng: np.random.Generator, labels: Indices, runs: list[Replicate]
) -> Floats:
    """Return [method, repeat, run, session, image], for two methods that are equally good."""
    normal, images = partial(rng.standard_normal, dtype=np.float32), len(labels)
    of_image = normal((BATCH, 1, images)) + world.image * normal((2, BATCH, 1, images))
    of_run = _run_effects(world, rng, runs)[..., labels]
    lasting = of_image + of_run + world.noise * normal((2, BATCH, len(runs), images))
    margins: Floats = lasting[..., None, :] + (SKILL + world.ease)[:, labels]
    return margins


def _scored(name: str, right: NDArray[np.bool_], totals: Indices) -> tuple[Floats, Floats, Floats]:
    """Return the metric by run, each image's part in it, and each image's worth."""
    if name != "harmonic":
        worth = np.repeat(_worth(name, tuple(totals)), totals, axis=-1)
        used = np.flatnonzero(worth.any(axis=1))
        parts: Any = sum(right[..., session, :] * worth[session] for session in used)
        return parts.sum(axis=-1), parts, worth.sum(axis=0)
    # The slopes of `class_worth`, for all repeats at once.
    base, new = (_scored(side, right, totals) for side in ("base_acc", "inc_acc"))
    b, n = (0.99 * side[0].mean(axis=-1, keepdims=True) + 0.5 for side in (base, new))
    worth = 2 * (n**2 * base[2] + b**2 * new[2]) / (b + n) ** 2
    return _harmonic(base[0], new[0]), right[..., -1, :] * worth[:, None], worth


def _harmonic(base: Floats, new: Floats) -> Floats:
    mean: Floats = 2 * base * new / (base + new).clip(min=1e-9)
    return mean


@cache
def _worth(name: str, totals: tuple[int, ...]) -> Floats:
    """Return [session, class]: what a right answer adds to a metric that is linear in them."""
    counts = np.tile(totals, (len(SIZES), 1))

    def metric(hits: Indices, _: Indices) -> float | None:
        sessions = [
            score_counts(right[:seen], counts[0, :seen], SIZES[: session + 1])
            for session, (right, seen) in enumerate(
                zip(hits.reshape(counts.shape), np.cumsum(SIZES), strict=True)
            )
        ]
        return summarise(sessions, SIZES, base_ratio(SIZES))[name]

    return class_worth(metric, counts.ravel() / 2, counts.ravel()).reshape(counts.shape)


@cache
def _recalls(world: World, gap: float) -> Floats:
    """Return [run, session, class]: the recalls of very many runs, on all images there are."""
    deviation = math.hypot(world.seed, world.order, world.draw, world.base_model)
    effects = _effects(deviation, np.random.default_rng(0), 50_000)[:, None]
    spread = (1 + world.image**2 + world.noise**2) ** 0.5
    recalls: Floats = ndtr((SKILL + world.ease + gap + effects) / spread)
    return recalls


def _truth(world: World, name: str, totals: Indices) -> float:
    def metric(metric_name: str, gap: float) -> Floats:
        if metric_name == "harmonic":
            return _harmonic(metric("base_acc", gap), metric("inc_acc", gap))
        return np.tensordot(_recalls(world, gap), _worth(metric_name, tuple(totals)) * totals)

    return float((metric(name, GAP) - metric(name, 0)).mean())


def _of_seeds(repeats: int) -> Iterator[Row]:
    for (name, world), images, seeds in product(WORLDS.items(), IMAGES, SEEDS):
        for row in measure(world, images, seeds, repeats):
            yield {"world": name, "images": images, "seeds": seeds} | row


def _of_crossed_runs(repeats: int, images: int = 20) -> Iterator[Row]:
    for (name, world), (seeds, orders, draws) in product(CROSSED_WORLDS.items(), DESIGNS):
        # An interval holds for the one seed, order or draw that it has, which then adds no chance.
        counts = {"seed": seeds, "order": orders, "draw": draws}
        varied = replace(world, **{axis: 0 for axis, count in counts.items() if count == 1})
        for row in simulate(varied, images, seeds, repeats, orders, draws):
            yield {"world": name, "seeds": seeds, "orders": orders, "draws": draws} | row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000, help=f"a multiple of {BATCH}")
    parser.add_argument("--crossed", action="store_true", help="with class orders and shot draws")
    args = parser.parse_args()
    rows = list(_of_crossed_runs(args.repeats) if args.crossed else _of_seeds(args.repeats))
    table = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    table.writeheader()
    table.writerows(rows)


if __name__ == "__main__":
    main()
