"""How a study was made, as its report says."""

import re
from collections.abc import Mapping, Sequence

from search.render import remedies
from search.render.answer import Origin
from search.render.commands import relative
from search.results.results import StudyResults
from spaces.study import StudyDefinition


def origin_of(studies: Sequence[StudyResults], protocol: Mapping[str, str]) -> Origin:
    """The report is of the first study, and draws on the others. Benchmarks need their winners."""
    main, *others = studies
    return Origin(
        name=main.name,
        dataset=main.definition.experiment.dataset,
        description=described(main.definition),
        provenance=_provenance(main, protocol),
        command=remedies.reproduction(
            sorted([*others, main], key=lambda study: study.is_benchmark)
        ),
    )


def described(study: StudyDefinition) -> str:
    """Describe a study with its paths spelled as the commands spell them."""
    text, experiment = study.describe(), study.experiment
    paths = filter(None, [experiment.dataset, experiment.backbone, experiment.weights])
    pattern = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    return re.sub(pattern, lambda found: relative(found[0]), text)


def _provenance(stored: StudyResults, protocol: Mapping[str, str]) -> dict[str, str]:
    study = stored.definition
    results = [job.result for job in stored.history.jobs if job.result]
    machines = {", ".join(f"{k} {v}" for k, v in r.get("hardware", {}).items()) for r in results}
    tested = {r["scored_on"] for r in results if r.get("split") == "test" and r.get("scored_on")}
    plugins = " ".join(f"{name}: code {origin.source}." for name, origin in study.plugins.items())
    return {
        "Experiment": described(study),
        **protocol,
        "Training data": f"Fingerprint {', '.join(study.fingerprints())}.",
        "Test data": f"Fingerprint {', '.join(sorted(tested))}." if tested else "Not opened.",
        **({"Plugins": plugins} if plugins else {}),
        "Trained with": "; ".join(sorted(filter(None, machines))) or "Nothing yet.",
    }
