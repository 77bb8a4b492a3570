"""What a label means: a class, no label at all, or something that the user must decide."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats.matrix import listing

#: What numpy, pandas, R, MATLAB, spreadsheets and databases print for a missing value, and nobody for a
#: class.
MISSING_TEXT = {"", "-1", "-1.0", "nan", "NaN", "<NA>", "NaT", "#N/A", r"\N", "<undefined>", "<missing>"}
#: -1, R's NA_integer_, and NaN after a cast to 32 or 64 bits.
MISSING_NUMBERS = (-1, -(2**31), -(2**63))
#: What people and their tools put for "no label", which could also be a class.
PLACEHOLDER = re.compile(
    r"n[/.]?a\.?|#n/a|<na>|nan|null|nil|none|missing|\?+|tbd|todo|no ?label|-9{2,}|-100"
    r"|unknown|(un|not ?)(labell?ed|assigned|classified|annotated|defined|determined)"
)
#: Marks that are placeholders beside words, but classes beside other marks, such as "+".
DASHES = re.compile(r"[-–—.]+")
SPREADSHEET_ERROR = re.compile(r"#(DIV/0|NULL|NUM|REF|SPILL|VALUE)!|#NAME\?")
#: Annotation tools join several labels with the first of these. The others also occur in names, as in "T/NK".
JOINERS, LOOSE_JOINERS = re.compile(r"[;,|#]"), re.compile(r"[;,|#/+&]")
#: A name is taken for a slip if it has at most this many labels, and its twin at least twice as many.
RARE = 2
#: In a shorter word, one letter more often makes another word than a slip.
SHORTEST_WORD = 4
#: Few real names this long differ by one letter.
LONG_NAME = 8
KEY_ROWS = "qwertyuiop asdfghjkl zxcvbnm"
SHOWN_SLIPS = 10
WORD = re.compile(rf"[^\W\d_]{{{SHORTEST_WORD},30}}")


def composed(name: Any) -> str:
    """A name as text, with one form for an accent: some systems save it as a separate character."""
    return unicodedata.normalize("NFC", str(name))


def spelling(name: Any) -> str:
    """A name as the user would type it in an option: 3.0 is 3."""
    return re.sub(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", composed(name).strip())


def squashed(name: str) -> str:
    """What is left of a name without its case, its spaces and any invisible characters."""
    text = "".join(unicodedata.normalize("NFKC", name).casefold().split())
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def _several(names: Any) -> list[Any]:
    return [] if names is None else [names] if isinstance(names, str | Real) else list(names)


@dataclass(frozen=True)
class Naming:
    """What the user has said about class names. Each is held by its `spelling`."""

    unlabelled: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    renamed: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, unlabelled: Any = (), keep_classes: Any = (), rename: Any = None) -> "Naming":
        if rename is not None and not isinstance(rename, Mapping):
            raise InputError(
                f"rename must map old names to new ones, as in {{'old': 'new'}}, not {rename!r}."
            )
        blank, kept = (tuple(map(spelling, _several(names))) for names in (unlabelled, keep_classes))
        renamed = {spelling(old): np.asarray(new).item() for old, new in (rename or {}).items()}
        if both := [name for name in blank if name in kept or name in renamed]:
            raise InputError(f"{both[0]!r} is declared both as unlabelled and as a class.")
        return cls(blank, kept, renamed)

    def then(self, later: "Naming") -> "Naming":
        """Both together. Where they speak of one name, the later decides."""
        decided = {*later.unlabelled, *later.kept, *later.renamed}
        return Naming(
            tuple(name for name in self.unlabelled if name not in decided) + later.unlabelled,
            tuple(name for name in self.kept if name not in decided) + later.kept,
            {old: new for old, new in self.renamed.items() if old not in decided} | later.renamed,
        )

    @cached_property
    def classes(self) -> set[str]:
        """The names that the user has called classes, which are never questioned."""
        return {*self.kept, *map(spelling, self.renamed.values())}

    @cached_property
    def _is_unlabelled(self) -> dict[str, bool]:
        return dict.fromkeys(self.kept, False) | dict.fromkeys(self.unlabelled, True)

    def is_blank(self, value: Any) -> bool:
        if self.unlabelled or self.kept or self.renamed:
            if (name := spelling(value)) in self.renamed:
                value = self.renamed[name]
                name = spelling(value)
            if name in self._is_unlabelled and isinstance(value, str | Real) and value == value:
                return self._is_unlabelled[name]
        return is_missing(value)


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in MISSING_TEXT
    try:
        return bool(value is None or value != value or value in MISSING_NUMBERS)
    except TypeError:  # pandas.NA has no truth value.
        return True


def _choice(name: Any, first: str) -> str:
    return f"{first} If it is a class of its own, say --keep-class {name!r} (keep_classes= in open_data)."


def refuse_placeholders(counts: Mapping[Any, int], sources: Mapping[Any, str], naming: Naming) -> None:
    """`counts` has each class's number of labels, and `sources` where it was read."""
    has_words = any(re.search(r"\w", str(name)) for name in counts)
    for name, count in counts.items():
        if (text := spelling(name)) in naming.classes:
            continue
        if SPREADSHEET_ERROR.fullmatch(text):
            raise InputError(
                f"{sources[name]} has the spreadsheet error {name!r} for a label. Correct or empty it."
            )
        # An unsigned type turns -1 into its largest value, far from the other classes.
        wrapped = not isinstance(name, str) and name in (255, 65535, 2**32 - 1, 2**64 - 1)
        if (
            PLACEHOLDER.fullmatch(text.casefold().strip("_").replace("_", " "))
            or (has_words and DASHES.fullmatch(text))
            or (wrapped and len(counts) > 2 and all(other == name or other < name / 2 for other in counts))
        ):
            advice = f"If those rows have no label, say --unlabelled {name!r} (unlabelled= in open_data)."
            raise InputError(
                f"{name!r}, on {count:,} of the rows in {sources[name]}, could be a class or mean "
                f"unlabelled. {_choice(name, advice)}"
            )


def _bare(name: str) -> str:
    """A name without stray punctuation at its ends, and with one way of joining words."""
    joined = re.sub(r"(?<=[^\W\d_]{2})[-_](?=[^\W\d_]{2})", "", name.strip().rstrip(".,;:").strip('"“”'))
    return squashed(joined) or name


def _shortened(word: str) -> set[str]:
    """The word, and the word without each letter but its first. Words one slip apart share one of these."""
    return {word, *(word[:i] + word[i + 1 :] for i in range(1, len(word)))}


def _one_slip_apart(a: str, b: str) -> bool:
    """For words that share a shortened form: a letter added, dropped, replaced or swapped with the next."""
    if len(a) != len(b):
        return True
    changed = [i for i in range(len(a)) if a[i] != b[i]]
    return len(a) > SHORTEST_WORD and bool(changed) and changed[-1] - changed[0] <= 1


def _may_be_two_words(a: str, b: str) -> bool:
    """Short names that differ by a letter from elsewhere on the keyboard, as horse and house do."""
    changed = [x + y for x, y in zip(a.casefold(), b.casefold(), strict=False) if x != y]
    if len(a) != len(b) or len(a) >= LONG_NAME or len(changed) != 1:
        return False
    return changed[0] not in KEY_ROWS and changed[0][::-1] not in KEY_ROWS


def _misspellings(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Rare names, each with a name that differs by one slip in one word."""
    names = {name.casefold(): name for name in counts}
    similar = defaultdict(list)
    for word in {word for text, name in names.items() if counts[name] > 1 for word in WORD.findall(text)}:
        for form in _shortened(word):
            similar[form].append(word)
    for text, name in names.items():
        for found in WORD.finditer(text) if similar and counts[name] <= RARE else ():
            for word in sorted({w for form in _shortened(found[0]) for w in similar.get(form, ())}):
                twin = names.get(text[: found.start()] + word + text[found.end() :])
                if twin is not None and _one_slip_apart(word, found[0]):
                    yield name, twin


def _slips(
    counts: Mapping[str, int], typed: set[str], naming: Naming
) -> Iterator[tuple[str, str | None, str]]:
    """Each doubtful name, the class that it may stand for, and what is wrong with it."""

    def is_rare(name: str, twin: str) -> bool:
        return counts[name] <= RARE and counts[twin] >= 2 * counts[name]

    def keep_apart(name: str, twin: str, problem: str) -> None:
        message = f"The labels {listing([twin, name])} {problem}. They are kept as separate classes."
        warnings.warn(message, stacklevel=2)

    doubted = {name for name in counts if spelling(name) not in naming.classes}
    groups = defaultdict(list)
    for name in sorted(counts, key=lambda name: -counts[name]):
        groups[_bare(name)].append(name)
    for twin, *others in groups.values():
        for name in (name for name in others if name in doubted and spelling(twin) not in naming.kept):
            problem = "differ only in " + (
                "case or spaces" if squashed(name) == squashed(twin) else "punctuation"
            )
            if typed & {name, twin} or (is_rare(name, twin) and len(twin) >= SHORTEST_WORD):
                yield name, twin, problem
            else:
                keep_apart(name, twin, problem)
    for name, twin in _misspellings(counts):
        if name in doubted and is_rare(name, twin):
            if _may_be_two_words(name, twin):
                keep_apart(name, twin, "differ by one letter")
            else:
                yield name, twin, "differ by one letter"
    for name in counts:
        if name in doubted and _joins_classes(name, counts):
            yield name, None, "names several classes, and a row takes one"


def refuse_slips(
    counts: Mapping[str, int], sources: Mapping[str, str], typed: set[str], naming: Naming
) -> None:
    """Refuse names that look like slips of the hand. The `typed` ones come from text files and sheets."""
    if not (slips := list(_slips(counts, typed, naming))):
        return
    problems = [
        f"{name!r} ({counts[name]:,} in {sources[name]}) "
        + (problem if twin is None else f"and {twin!r} ({counts[twin]:,}) {problem}")
        for name, twin, problem in slips[:SHOWN_SLIPS]
    ]
    more = [f"and {len(slips) - SHOWN_SLIPS:,} more"] * (len(slips) > SHOWN_SLIPS)
    name, twin, _ = slips[0]
    rename = f"{name}={twin or 'CLASS'}"
    advice = f"Correct each, or say --rename {rename!r} (rename= in open_data)."
    raise InputError(f"Some labels look like slips: {'; '.join(problems + more)}. {_choice(name, advice)}")


def _joins_classes(name: str, counts: Mapping[str, int]) -> bool:
    parts = (LOOSE_JOINERS if counts[name] <= RARE else JOINERS).split(name)
    return len(parts) > 1 and all(part.strip(" []'\"") in counts for part in parts)


#: Whole numbers are taken for measurements past this many distinct ones, or the fewer if they leave gaps
#: and have only a few labels each. Product numbers leave gaps too, but recur.
MOST_CLASSES, MOST_SCATTERED_CLASSES, FEW_REPEATS = 20_000, 1000, 3


def refuse_measurements(classes: Array, n_labels: int) -> None:
    """Refuse prices, counts and the like, given as the labels of a classifier."""
    if classes.dtype.kind not in "iuf" or (c := len(classes)) <= 100:
        return
    scattered = float(classes[-1]) - float(classes[0]) > 2 * c
    problem = (
        f"The {n_labels:,} labels hold {c:,} classes, from {classes[0]:.0f} to {classes[-1]:.0f}, so they "
        "look like measurements. To predict a number, use KLRegressor (--model klregressor)."
    )
    if c > MOST_CLASSES or (scattered and c > max(MOST_SCATTERED_CLASSES, n_labels / FEW_REPEATS)):
        raise InputError(f"{problem} If they are classes, give them as names, such as 'c17'.")
    if scattered and c > min(MOST_SCATTERED_CLASSES, n_labels / 2):
        warnings.warn(problem, stacklevel=2)
