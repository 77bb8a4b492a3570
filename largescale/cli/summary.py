"""What a fit found, as facts and as sentences."""

from typing import Any


def _interval(accuracy: tuple[float, float, float]) -> str:
    return f"{accuracy[0]:.1%} (90% interval {accuracy[1]:.0%} to {accuracy[2]:.0%})"


def summarise(model: Any) -> tuple[dict[str, Any], list[str]]:
    training, name = model._fitted.training, type(model).__name__
    facts: dict[str, Any] = {"model": name, "n_features": model.n_features_in_}
    for attribute in (
        "estimated_accuracy",
        "baseline_accuracy",
        "choices",
        "n_iter",
        "converged",
        "graph_weight",
    ):
        if hasattr(model, f"{attribute}_"):
            facts[attribute] = getattr(model, f"{attribute}_")
    lines = [f"Fitted {name}."]
    if (labelling := training.labelling) is not None:
        m, n, c = labelling.source.shape[0], len(training.labels.rows), len(model.classes_)
        sizes = dict(zip(map(str, model.classes_), labelling.sizes.tolist(), strict=True))
        facts |= {"n_rows": m, "n_labelled": n, "n_unreached": labelling.n_unreached, "class_sizes": sizes}
        lines = [f"{name} labelled {m:,} rows from {n:,} labels in {c:,} classes."]
    if "estimated_accuracy" in facts:
        lines.append(f"Estimated accuracy: {_interval(facts['estimated_accuracy'])}")
        lines.append(f"From the labels alone: {_interval(facts['baseline_accuracy'])}")
        lines += [f"  {what}: {choice}" for what, choice in facts["choices"].items()]
    if training.graph is not None and training.graph.lists is not None:
        facts["recall"] = training.graph.recall
        lines.append(f"The graph holds {facts['recall']:.1%} of the true neighbours, measured on a sample.")
    facts["steps"] = {
        title: {"seconds": round(cost.seconds, 3), "peak_bytes": cost.peak_bytes}
        for title, cost in training.costs.items()
    }
    return facts, lines
