"""The embedding of every row, as a stage."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Block
from largescale.engine.dataset import Dataset, Survey, joined
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.stage import Results, Stage
from largescale.graph.embedding import MOST_COLUMNS, WIDTH, Embedding, fit_embedding
from largescale.io.rows import Rows
from largescale.linalg.threads import map_rows
from largescale.store.stores import Column, MemoryStore

SAMPLE_ROWS = 16384


class LeadingColumns(Rows):
    def __init__(self, column: Column, width: int) -> None:
        self.column_, self.shape = column, (column.shape[0], width)
        self.dtype, self.chunk_rows = column.dtype, column.chunk_rows

    def read(self, start: int, stop: int) -> Block:
        return self.column_.read(start, stop)[:, : self.shape[1]]


@dataclass(frozen=True)
class Embedded:
    embedding: Embedding
    features: Column

    def dataset(self, width: int | None = None) -> Dataset:
        return _half_precision(
            LeadingColumns(self.features, width or self.features.shape[1]), self.features.path
        )


def _half_precision(rows: Rows, name: str) -> Dataset:
    survey = Survey(f"{name}:{rows.shape[1]}", "float16", np.zeros(0), 1.0)
    return Dataset(rows, survey)


def planned_features(data: Dataset, width: int = WIDTH) -> Dataset:
    """Stands for the embedded rows in a plan, which is made before the embedding is fitted."""
    shape = data.shape[0], min(data.shape[1], width)
    return _half_precision(Column(MemoryStore(), "", shape, np.float16, data.block_rows), "")


def embedding_needs(data: Dataset) -> Needs:
    task = max(embedding_bytes(data), data.pass_bytes(6 * WIDTH) + 3e7)
    return Needs(task=task, stored=data.shape[0] * planned_features(data).row_bytes)


def _sample_rows(data: Dataset) -> int:
    return int(np.clip((1 << 24) // data.width, 2048, SAMPLE_ROWS))


def embedding_bytes(data: Dataset) -> float:
    axes = 40 * WIDTH * min(data.shape[1], MOST_COLUMNS)
    return min(_sample_rows(data), data.shape[0]) * (2 * data.row_bytes + 12 * data.width) + axes


def embed(job: Job, data: Dataset, metric: str, seed: int) -> Embedded:
    def build(stage: Stage) -> Embedded:
        taken = data.take(stage, "Sampling rows", data.sample(_sample_rows(data), seed))
        fitted = stage.call(
            "Choosing the scaling", _fit_embedding, taken, metric, seed, memory=embedding_bytes(data)
        )
        embedding = fitted.get()
        features = data.column(stage, "features", np.float16, embedding.width)
        data.map(stage, "Embedding rows", _embed, fitted, features, per_row=6 * embedding.width, extra=3e7)
        return Embedded(embedding, features)

    return job.stage("embedding", (data.known.fingerprint, metric, seed), build)


def _fit_embedding(taken: Results, metric: str, seed: int) -> Embedding:
    sample = joined(taken)
    return fit_embedding(sample[np.random.default_rng(seed).permutation(sample.shape[0])], metric, seed)


def _embed(start: int, block: Block, embedding: Embedding, features: Column) -> None:
    features.write(start, map_rows(lambda part: embedding.transform(part).astype(np.float16), block, 2048))
