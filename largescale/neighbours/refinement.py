"""Candidates that a leaf search may have missed: the neighbours of a row's neighbours, in other leaves."""

import numpy as np

from largescale.blocks import Array
from largescale.linalg.jit import kernel


@kernel
def _both_ways(indices: Array, out: Array) -> None:
    n, k = indices.shape
    counts = np.full(n, k, np.int32)
    # Nearest first, so that a row which many others list keeps the closest of them.
    for slot in range(k):
        for row in range(n):
            other = indices[row, slot]
            out[row, slot] = other
            if other >= 0 and counts[other] < out.shape[1]:
                mutual = False
                for j in range(k):
                    mutual |= indices[other, j] == row
                if not mutual:
                    out[other, counts[other]] = row
                    counts[other] += 1


def links_of(indices: Array) -> Array:
    """For each row, the rows that it lists, then some that list it, then -1."""
    out = np.full((len(indices), indices.shape[1] * 3 // 2 + 1), -1, np.int32)
    _both_ways(indices, out)
    return out


@kernel
def _two_steps(links: Array, leaf_of: Array, own: Array, searched: Array, seen: Array, out: Array) -> None:
    for i in range(len(own)):
        row, count = own[i], 0
        seen[row] = i
        for near in links[row]:
            if near >= 0:
                seen[near] = i
        for near in links[row]:
            if near < 0 or count + links.shape[1] > out.shape[1]:
                break
            for link in links[near]:
                other = row if link < 0 else link
                out[i, count] = other
                count += (seen[other] != i) & ~searched[i, leaf_of[other]]
                seen[other] = i
        for j in range(count, out.shape[1]):
            out[i, j] = -1


def second_neighbours(links: Array, leaf_of: Array, own: Array, probes: Array) -> Array:
    """For each of the rows `own`, some rows two links away and outside the leaves that it probed, then -1."""
    out, searched = (
        np.empty((len(own), 6 * links.shape[1]), np.int32),
        np.zeros((len(own), leaf_of.max() + 1), bool),
    )
    np.put_along_axis(searched, probes, True, axis=1)
    _two_steps(links, leaf_of, own, searched, np.full(len(links), -1, np.int32), out)
    return out
