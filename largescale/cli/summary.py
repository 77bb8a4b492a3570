"""What a fit found, as facts and as sentences."""

from typing import Any

from largescale.base.labelling import Labelling
from largescale.base.rounds import Round, rounds_of
from largescale.blocks import sample_rows
from largescale.review.wording import in_words
from largescale.store.lazy import LazyArray

#: The latest rounds that are printed, and the letters in a bar that stands for 100%.
PRINTED_ROUNDS, BAR_LETTERS = 12, 25
ATTRIBUTES = ("estimated_accuracy", "baseline_accuracy", "choices", "n_iter", "converged", "graph_weight")
#: The rows of an unknown class share one novelty, so with few labels all of them may fall short of a half.
#: Rows over this novelty are mentioned too, if they are this share of a sample of this size.
DOUBTFUL_NOVELTY, DOUBTFUL_SHARE, DOUBTFUL_SAMPLE = 0.25, 0.03, 100_000


def _interval(accuracy: tuple[float, float, float]) -> str:
    return f"{accuracy[0]:.1%} (90% interval {accuracy[1]:.0%} to {accuracy[2]:.0%})"


def _curve(rounds: list[Round]) -> list[str]:
    lines = ["Round    Labels  Estimate  Rows changed"]
    for number, (n_labelled, accuracy, changed) in list(enumerate(rounds, 1))[-PRINTED_ROUNDS:]:
        estimate = f"{accuracy[0]:.1%}" if accuracy else "-"
        share, bar = ("-", "") if changed is None else (f"{changed:.1%}", "#" * round(BAR_LETTERS * changed))
        lines.append(f"{number:5}{n_labelled:10,}{estimate:>10}{share:>14}  {bar}".rstrip())
    return [*lines, "When the estimate levels off and few rows change, more labels will add little."]


def _unreached(count: int, n_rows: int) -> str:
    if not count:
        return "No row is unreached."
    return (
        f"Unreached: {count:,} of the rows ({count / n_rows:.1%}). No labelled row is like them, so their "
        "labels are guesses.\n  `largescale suggest` asks for them first, and `largescale report` shows them "
        "as groups."
    )


def _nearly_unreached(labelling: Labelling) -> list[str]:
    if labelling.novelty is None:
        return []
    novelty = LazyArray(labelling.novelty)[sample_rows(labelling.novelty.shape[0], DOUBTFUL_SAMPLE, 0)]
    share = ((novelty > DOUBTFUL_NOVELTY) & (novelty <= 0.5)).mean()
    return [
        f"Nearly unreached: {share:.0%} of the rows, with a novelty of {DOUBTFUL_NOVELTY:.0%} to 50%. "
        "They may be of a class that has no label; another round will tell."
    ] * bool(share >= DOUBTFUL_SHARE)


def summarise(model: Any) -> tuple[dict[str, Any], list[str]]:
    training, name = model._fitted.training, type(model).__name__
    facts: dict[str, Any] = {"model": name, "n_features": model.n_features_in_}
    facts |= {key: getattr(model, f"{key}_") for key in ATTRIBUTES if hasattr(model, f"{key}_")}
    lines = [f"Fitted {name}."]
    if (labelling := training.labelling) is not None:
        m, n, c = labelling.source.shape[0], len(training.labels.rows), len(model.classes_)
        sizes = dict(zip(map(str, model.classes_), labelling.sizes.tolist(), strict=True))
        facts |= {"n_rows": m, "n_labelled": n, "n_unreached": labelling.n_unreached, "class_sizes": sizes}
        lines = [f"{name} labelled {m:,} rows from {n:,} labels in {c:,} classes."]
    lines += [f"  {what}: {in_words(choice)}" for what, choice in facts.get("choices", {}).items()]
    if training.graph is not None and training.graph.lists is not None:
        facts["recall"] = training.graph.recall
        lines.append(f"The graph holds {facts['recall']:.1%} of the true neighbours, measured on a sample.")
    if "estimated_accuracy" in facts:
        lines.append(f"Estimated accuracy: {_interval(facts['estimated_accuracy'])}")
        lines.append(f"From the labels alone: {_interval(facts['baseline_accuracy'])}")
    if labelling is not None and training.graph is not None:
        lines += [_unreached(labelling.n_unreached, facts["n_rows"]), *_nearly_unreached(labelling)]
    if labelling is not None and (n_blank := len(training.labels.skipped)):
        facts["n_left_blank"] = n_blank
        lines.append(
            f"Left blank in the sheets, and not asked for again: {n_blank:,}. A row that fits no class "
            'teaches more if it is labelled "other".'
        )
    if rounds := rounds_of(model._fitted):
        facts["rounds"] = [each._asdict() for each in rounds]
        lines += _curve(rounds) if len(rounds) > 1 else []
    facts["steps"] = {
        title: {"seconds": round(cost.seconds, 3), "peak_bytes": cost.peak_bytes}
        for title, cost in training.costs.items()
    }
    return facts, lines
