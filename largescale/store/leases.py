"""Letting one job at a time change a part of a store. A killed job's lease lapses by itself."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from largescale.errors import DamagedStoreError
from largescale.store.files import Files

#: In an object store the holder rewrites its lease this often, in seconds; ten missed beats end it.
BEAT = 2.0


def lease(files: Files, path: str, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
    return (_file_lock if files.local else _heartbeat)(files, path, on_wait)


@contextmanager
def _file_lock(files: Files, path: str, on_wait: Callable[[], None]) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(f"{files.root}/{path}")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _heartbeat(files: Files, path: str, on_wait: Callable[[], None]) -> Iterator[None]:
    full, seen, missed = f"{files.root}/{path}", None, 0
    while True:
        with suppress(FileExistsError):
            files.fs.pipe_file(full, uuid.uuid4().bytes, mode="create")
            break
        if seen is None:
            on_wait()
        time.sleep(BEAT)
        with suppress(DamagedStoreError, FileNotFoundError):
            before, seen = seen, files.read(path)
            missed = missed + 1 if seen == before else 0
            if missed >= 10:
                files.fs.rm_file(full)
    released = threading.Event()

    def beat() -> None:
        while not released.wait(BEAT):
            with suppress(OSError):
                files.write(path, [uuid.uuid4().bytes])

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        with suppress(FileNotFoundError):
            files.fs.rm_file(full)
