"""`search data check`."""

from dataclasses import asdict
from itertools import accumulate, pairwise
from typing import Annotated, Any

from typer import Argument, Context, Exit, Typer

from search.cli import options
from search.cli.tables import show_blocks
from search.reporting.formatting import Block, Grid
from search.reporting.terminal import show_json
from spaces.errors import InputError

data = Typer(help="Look at a dataset.", no_args_is_help=True)
NAMES_SHOWN = 12


@data.command()
def check(
    context: Context,
    dataset: Annotated[str, Argument(metavar="PATH", help="A folder, or a dataset's name.")],
    data_root: options.DataRoot = None,
    image_size: options.ImageSize = None,
    shots: options.Shots = None,
    ways: options.Ways = None,
    base_classes: options.BaseClasses = None,
    new_classes: options.NewClasses = None,
    split_seed: options.SplitSeed = None,
    skip_bad: options.SkipBad = False,
    as_json: options.AsJson = False,
) -> None:
    """Show a dataset's classes and sessions, and everything that is wrong with it."""
    import numpy as np

    from trainers.data.catalog import locate, survey
    from trainers.data.check import check_dataset
    from trainers.data.findings import Findings
    from trainers.data.listing import as_text
    from trainers.preparation import data_options

    findings, chosen = Findings(), data_options(context.params)
    report: dict[str, Any] = {"dataset": locate(dataset), "fingerprint": None}
    report |= {"image_size": None, "standard_split": None, "classes": [], "sessions": []}
    try:
        found = survey(report["dataset"], chosen, findings, data_root, may_download=True)
    except InputError as error:
        if not any(problem.message in str(error) for problem in findings.problems):
            findings.error("layout", dataset, str(error))
    else:
        test, names = check_dataset(found), [*map(as_text, found.class_names)]
        groups = (found.train.labels[found.listed], found.train.labels[~found.listed])
        labels = (*groups, test.labels if test else np.empty(0, np.int64))
        counts = np.stack([np.bincount(own, minlength=len(names)) for own in labels], 1).tolist()
        bounds = pairwise([0, *accumulate(found.task_sizes)])
        for session, (start, end) in enumerate(bounds):
            report["sessions"].append(names[start:end])
            report["classes"] += [
                {"name": name, "session": session, "train": train, "spare": spare, "test": tested}
                for name, (train, spare, tested) in zip(
                    names[start:end], counts[start:end], strict=True
                )
            ]
        side = found.defaults.get("crop_side")
        report["image_size"] = [side, side] if side else list(found.train.shape)
        report["fingerprint"] = found.fingerprint
        report["standard_split"] = found.defaults.get("standard_split")

    problems = sorted(dict.fromkeys(findings.problems), key=lambda problem: problem.severity)
    report["ok"] = all(problem.severity == "warning" for problem in problems)
    report |= {"notes": [*map(as_text, findings.notes)], "skipped": dict(+findings.skipped)}
    report["problems"] = [
        {key: as_text(text) for key, text in asdict(problem).items()} for problem in problems
    ]
    if as_json:
        show_json(report)
    else:
        show_blocks(*_blocks(report, findings.describe_skipped()))
    raise Exit(0 if report["ok"] else 2)


def _blocks(report: dict[str, Any], skipped: list[str]) -> list[Block]:
    blocks: list[Block] = []
    if report["classes"]:
        height, width = report["image_size"]
        split = {None: "", True: " The standard split.", False: " A non-standard split."}
        grid = Grid(["session", "classes", "train", "a class", "spare", "test", "names"])
        for session, names in enumerate(report["sessions"]):
            rows = [row for row in report["classes"] if row["session"] == session]
            train, spare, test = ([row[key] for row in rows] for key in ("train", "spare", "test"))
            each = " to ".join(map(str, sorted({min(train), max(train)})))
            shown = ", ".join(names[:NAMES_SHOWN]) + ", …" * (len(names) > NAMES_SHOWN)
            numbers = (session, len(names), sum(train), each, sum(spare), sum(test))
            grid.rows.append([*map(str, numbers), shown])
        blocks += [
            f"{report['dataset']}: {len(report['classes'])} classes at {width}×{height} pixels, "
            f"fingerprint {report['fingerprint']}.{split[report['standard_split']]}",
            grid,
        ]
    lines = [*report["notes"], *skipped]
    lines += [f"{p['severity'].capitalize()}: {p['message']}" for p in report["problems"]]
    return [*blocks, "\n".join([*lines, *["No errors."] * report["ok"]])]
