"""The kinds of record that a store holds: a stable tag for each, and the upgrades from earlier formats.

A tag says nothing of where its class lives, so code may move. Once a format is released, a change to a
kind's fields takes a new tag, and an upgrade from the old one.
"""

from largescale.store.kinds import default, inputs, papers, shared

_SUBJECTS = (shared, inputs, default, papers)
#: Each tag's class, as "module:name" within the package.
CLASSES = {tag: home for subject in _SUBJECTS for tag, home in subject.CLASSES.items()}
#: For each earlier tag, a function from its fields to the next tag and that one's fields.
UPGRADES = {tag: step for subject in _SUBJECTS for tag, step in subject.UPGRADES.items()}
