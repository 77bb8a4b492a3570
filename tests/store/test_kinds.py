"""Records name their kind by a tag, wherever its code lives."""

import ast
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from problems import blobs

import largescale as ls
from largescale.io.labels import Labels
from largescale.store import kinds, records


def test_every_tag_has_a_class():
    assert len(records.TAGS) == len(kinds.CLASSES)
    for home in kinds.CLASSES.values():
        assert records._own_class(home).__name__ == home.partition(":")[2]


def test_no_two_classes_have_one_name():
    trees = (ast.parse(path.read_text("utf-8")) for path in Path(ls.__file__).parent.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_a_record_is_read_after_its_class_has_moved(monkeypatch):
    encoded = b"".join(records.encode(Labels(np.arange(2), np.arange(2), np.arange(2))))
    moved = type("Moved", (Labels,), {"__module__": "largescale.blocks"})
    monkeypatch.setattr("largescale.blocks.Moved", moved, raising=False)
    monkeypatch.setitem(kinds.CLASSES, "labels", "blocks:Moved")
    assert type(records.decode(encoded)) is moved


@pytest.mark.parametrize("tag", ["not-invented-yet", "scaling"])
def test_an_unknown_kind_or_field_is_called_newer_and_not_damaged(tag, tmp_path, monkeypatch):
    @dataclass
    class Later:
        novel_field: int

    X, _, y = blobs(60)
    model = ls.LSR().fit(X, y)
    model._fitted.attributes["later_"] = Later(1)
    monkeypatch.setitem(records.TAGS, f"{__name__}:Later", tag)
    model.save(tmp_path / "model")
    with pytest.raises(ls.InputError, match="newer release"):
        ls.load(tmp_path / "model")
