"""Regrouping rows by key: the one way in which data moves between blocks and patches.

Each sender writes one piece, sorted by key, and each receiver reads its part of every piece. With many
keys the rows travel in two hops, so that parts stay large and the number of reads stays low.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import isqrt

import numpy as np

from largescale.blocks import Array, Block, stack
from largescale.engine.stage import Stage

#: With more keys and senders than this, rows travel in two hops.
DIRECT_KEYS = 256
#: The second hop goes in this many waves. Each deletes what it has passed on, so little is stored twice.
WAVES = 8


class Regroup:
    def __init__(self, stage: Stage, n_senders: int, n_keys: int) -> None:
        self.store, self.path = stage.scratch, stage.next_path()
        self.n_senders, self.n_keys = n_senders, n_keys
        #: How many neighbouring keys travel together on the first hop.
        self.bundle = isqrt(n_keys) if min(n_senders, n_keys) > DIRECT_KEYS else 1
        self.n_bundles = -(-n_keys // self.bundle)
        self.n_relays = -(-n_senders // self.n_bundles)

    def send(self, sender: int, keys: Array, *columns: Block, rows: Array | None = None) -> None:
        """Send row i of each column to `keys[i]`. With `rows`, it is row `rows[i]`."""
        extra = [keys % self.bundle] if self.bundle > 1 else []
        self._write(self._sent(sender), keys // self.bundle, self.n_bundles, columns, rows, extra)

    def _write(
        self, name: str, keys: Array, n: int, columns: Sequence[Block], rows: Array | None, extra: list[Array]
    ) -> None:
        if n == 1 and rows is None:
            self.store.put(f"{self.path}/{name}", [[*columns, *extra]])
            return
        order = np.argsort(keys.astype(np.min_scalar_type(n)), kind="stable")
        chosen = order if rows is None else rows[order]
        parts = [
            [*(column[chosen[a:b]] for column in columns), *(column[order[a:b]] for column in extra)]
            for a, b in pairwise(np.r_[0, np.cumsum(np.bincount(keys, minlength=n))])
        ]
        self.store.put(f"{self.path}/{name}", parts)

    def _read(self, names: list[str], position: int) -> list[Block]:
        parts = self.store.pick([f"{self.path}/{name}" for name in names], position)
        return [stack(column) for column in zip(*parts, strict=True)]

    def deliver(self, stage: Stage) -> None:
        """Call once every sender is done, before any key is received."""
        for wave in range(min(WAVES, self.n_relays) if self.bundle > 1 else 0):
            relays = range(wave, self.n_relays, WAVES)
            stage.map(
                "Passing rows between tasks", self._relay, self.n_bundles * len(relays), relays, memory=200e6
            )
            self.store.remove(f"{self.path}/sent/{wave}")

    def _sent(self, sender: int) -> str:
        return f"sent/{sender}" if self.bundle == 1 else f"sent/{sender // self.n_bundles % WAVES}/{sender}"

    def _relay(self, number: int, relays: range) -> None:
        bundle, relay = number // len(relays), relays[number % len(relays)]
        senders = range(self.n_senders)[relay * self.n_bundles : (relay + 1) * self.n_bundles]
        *columns, keys = self._read([self._sent(sender) for sender in senders], bundle)
        self._write(f"relayed/{bundle * self.n_relays + relay}", keys, self.bundle, columns, None, [])

    def receive(self, key: int) -> list[Block]:
        """The columns sent to a key, in order of sender and then as they were sent."""
        if self.bundle == 1:
            return self._read([self._sent(sender) for sender in range(self.n_senders)], key)
        bundle, position = divmod(key, self.bundle)
        return self._read([f"relayed/{bundle * self.n_relays + i}" for i in range(self.n_relays)], position)

    def discard(self) -> None:
        self.store.remove(self.path)
