"""What makes a folder one of our stores: the attributes of its root group, which name the current result."""

import json
import re
from typing import Any

from largescale.errors import DamagedStoreError, InputError
from largescale.io.leftovers import OWNER
from largescale.store import claims, zarr_layout
from largescale.store.files import Files

#: What is written. Every earlier format is read, through the upgrades in `kinds`.
FORMAT = 2
ROOT = "zarr.json"
#: Finished stages; unfinished work; and the unfinished work and pins of jobs that only borrow the store.
STAGES, SCRATCH, BORROWED = "stages", "scratch", "borrowed"
WORK_FOLDER = "work folder"
#: Format 1 kept a lock here.
OLD_LOCK = ".lock"
OWN_NAME = re.compile(rf"[a-z-]+-([0-9a-f]{{16,32}}|{OWNER.pattern})(\.lock|\.pin)?")


def content(**attributes: Any) -> bytes:
    return zarr_layout.group_metadata({"largescale": {"store_format": FORMAT, **attributes}})


def read(files: Files) -> dict[str, Any] | None:
    """Our attributes. Empty if they are missing or damaged, and None if the group is someone else's."""
    try:
        marker = json.loads(files.read(ROOT))["attributes"]["largescale"]
        version = marker["store_format"]
    except (DamagedStoreError, ValueError):
        return {}
    except (KeyError, TypeError):
        return None
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{files.name} was written by a newer release: it has format {version}, and this "
            f"one reads up to format {FORMAT}. Upgrade largescale."
        )
    return marker


def contents(files: Files) -> set[str]:
    """What a folder holds, apart from the claims on it."""
    return {name for name in files.names() - {OLD_LOCK} if not name.startswith(claims.PREFIX)}


def holds_only_stages(files: Files) -> bool:
    """Whether a folder without its marker is plainly a store of ours all the same."""
    folders = contents(files) - {ROOT}
    if not folders <= {STAGES, SCRATCH, BORROWED} or any(files.kind(name) == "file" for name in folders):
        return False
    names = {name for folder in folders for name in files.names(folder)} - {ROOT}
    return bool(names) and all(map(OWN_NAME.fullmatch, names))
