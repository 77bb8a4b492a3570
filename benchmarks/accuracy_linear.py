"""The retargeted family on whole image sets, from 10 labels per class: python benchmarks/accuracy_linear.py DATA"""

import sys
from pathlib import Path

import numpy as np
from speed_library import few_labels, load

import largescale as ls

DRAWS = 5

if __name__ == "__main__":
    columns = {}
    for name in ("fashion", "mnist", "isolet1"):
        X, truth = load(Path(sys.argv[1]), name)
        graph, draws = ls.knn_graph(X, 32), [few_labels(truth, seed) for seed in range(100, 100 + DRAWS)]
        models = {
            "`LSR()`": ls.LSR(),
            "`DLSR()`": ls.DLSR(),
            "`ReLSR()`": ls.ReLSR(),
            "`ReLSR(alpha=0.3)`": ls.ReLSR(alpha=0.3),
            "`SSGReLSR()`": ls.SSGReLSR(graph=graph, n_neighbors=10),
            "`SSGLReLSR()`": ls.SSGLReLSR(graph=graph),
        }
        for label, model in models.items():
            scores = [(model.fit(X, y).transduction_ == truth)[y < 0].mean() for y in draws]
            columns.setdefault(label, []).append(f"{100 * np.mean(scores):.1f}")
    for label, scores in columns.items():
        print(f"| {label} | {' | '.join(scores)} |")
