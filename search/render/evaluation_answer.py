"""What a saved model scores on labelled images."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from search.records import Evaluation
from search.render import advice, review_sections
from search.render.answer import Answer, Origin
from search.render.formatting import counted, percent
from search.render.gallery import NextFixes, fixes_name
from search.render.rule_sentences import describe_rule_scores
from search.requests.models import EvaluateRequest
from search.results.pairing import Paired
from search.results.review import Review
from search.text import printable

PROTOCOL = (
    "The model labels each image once. In the 95% intervals, the images of one scene count as one "
    "observation."
)


@dataclass(frozen=True)
class Evaluated:
    request: EvaluateRequest
    review: Review
    scores: Evaluation
    pairing: Paired | None
    takes_fixes: bool  # whether `learn` can correct this model
    learned_mistakes: int  # of these images, which the model has learned from a report

    @property
    def status(self) -> list[str]:
        return []

    @property
    def labels_note(self) -> str:
        return ""

    @property
    def pictured(self) -> Review:
        return self.review.believed

    @property
    def next_fixes(self) -> NextFixes:
        name = fixes_name(self.request.fixes or ())
        commands = {"Score the model again": f"{self._command} --fixes {name}"}
        if self.takes_fixes:
            model = printable(shlex.quote(str(self.request.model)))
            purpose = "Or teach the model these images, which then no longer test it"
            commands[purpose] = f"search learn {model} {name} --save fixed.safetensors"
        return NextFixes(name, commands)

    def origin(self, protocol: Mapping[str, str]) -> Origin:
        model, images = (printable(str(p)) for p in (self.request.model, self.request.path))
        return Origin(
            name=f"{Path(model).name} on {Path(images).name or images}",
            dataset=images,
            description=f"{model}, scored on {counted(self.scores.images, 'image')} of {images}.",
            provenance=protocol,
            command=self._command,
        )

    @property
    def _command(self) -> str:
        request = self.request
        changed = {n: v for n, v in vars(request).items() if v != request.options()[n].default}
        arguments = [str(changed.pop(name)) for name in ("model", "path")]
        return printable(shlex.join(["search", "evaluate", *arguments, *request.as_words(changed)]))


def evaluation_answer(subject: Evaluated) -> Answer[Evaluated]:
    review, tables = subject.review, [review_sections.classes(subject)]
    if review.confusions:
        tables.append(review_sections.confusions(subject))
    believed = review.believed
    next_steps = [
        *advice.on_labels(believed),
        *advice.on_photos(believed, "To measure these classes well, score more photos of them"),
        *advice.on_likeness(believed),
    ]
    rival = advice.on_rival(subject.pairing) if subject.pairing else ()
    findings = list(_findings(subject.scores))
    if subject.learned_mistakes:
        findings.append(
            f"The model has learned {subject.learned_mistakes} of these images from a list of "
            "mistakes. They count, as the others are easier than new images, but the interval's "
            "lower end takes them all for mistakes."
        )
    if subject.learned_mistakes or review.marks.unconfirmed.any():
        findings.append(advice.on_corrections(has_rule=bool(subject.scores.rule_scores)))
    return Answer(
        subject=subject,
        findings=[*findings, *rival],
        tables=tables,
        advice=[] if subject.scores.is_on_seen else next_steps,
        sections=review_sections.REVIEW_SECTIONS,
        protocol={"Protocol": PROTOCOL},
    )


def _findings(scores: Evaluation) -> Iterator[str]:
    assert scores.balanced_interval
    low, high = map(percent, scores.balanced_interval)
    yield (
        f"Accuracy, with each class counting the same: {percent(scores.balanced_accuracy)}% ({low} "
        f"to {high}). It is right on {percent(scores.accuracy)}% of "
        f"{counted(scores.images, 'image')}.{_seen(scores)}"
    )
    if scores.rule_scores:
        ruled = (
            "The accuracies and tables follow the model's rule, unlike a fit's. The advice and "
            "the pictures go by each image's likeliest class."
        )
        yield f"{describe_rule_scores(scores.rule_scores)} {ruled}"
    if scores.left_out:
        yield f"Not scored, as the model lacks these classes: {', '.join(scores.left_out)}."
    if scores.unscored:
        yield f"No image is left of: {', '.join(scores.unscored)}."


def _seen(scores: Evaluation) -> str:
    if scores.is_on_seen:
        return " The model was fitted on all of these scenes, so that says nothing of new ones."
    if scores.seen_in_training is None:
        return " That includes any images of scenes that the model was trained on."
    if not scores.seen_in_training:
        return ""
    seen = counted(scores.seen_in_training, "image")
    return f" That leaves out {seen} of scenes that the model was fitted on."
