"""Measuring a program from outside: its time, its peak memory with its children, and its use of the disk."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

LARGESCALE = [sys.executable, "-m", "largescale"]


@dataclass
class Measured:
    seconds: float
    peak_memory: int
    peak_disk: int
    #: Through read and write calls, whether or not they reached the device.
    read: int
    written: int
    output: str

    @property
    def facts(self):
        return json.loads(self.output)


def folder_bytes(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total


def measure(command, watch=None, kill_after=None, **options):
    """Run a command to its end, or kill it after some seconds. `watch` is a folder whose peak size is wanted."""
    with tempfile.TemporaryFile("w+") as output:
        started = looked = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=output, **options)
        family, memory, disk, moved = [process], 0, 0, {}
        while True:
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                code = process.wait(0.05)
                break
            with suppress(psutil.Error):
                memory = max(memory, sum(member.memory_info().rss for member in family), high_water(process))
                moved |= {member.pid: member.io_counters() for member in family}
            if (now := time.perf_counter()) - looked > 1:
                looked, disk = now, max(disk, folder_bytes(watch) if watch else 0)
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
            if kill_after and now - started > kill_after:
                process.kill()
        seconds = time.perf_counter() - started
        if code and not kill_after:
            raise RuntimeError(f"{command} exited with {code}")
        output.seek(0)
        read, written = (
            sum(getattr(io, name) for io in moved.values()) for name in ("read_chars", "write_chars")
        )
        return Measured(seconds, memory, disk, read, written, output.read())


def high_water(process):
    """The kernel's own record of the peak, which no short spike escapes."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0


def best_times(*functions, repeats=3):
    """The best time of each function, run in turn, and their last results."""
    times, results = [[] for _ in functions], [None] * len(functions)
    for _ in range(repeats):
        for number, function in enumerate(functions):
            started = time.perf_counter()
            results[number] = function()
            times[number].append(time.perf_counter() - started)
    return [min(own) for own in times], results
