"""What a job needs, worked out from sizes alone, and what it tells the user of that."""

from dataclasses import dataclass

from largescale.engine.memory import size_text


@dataclass(frozen=True)
class Needs:
    """Bytes that a job needs, worked out from sizes alone."""

    #: The peak of its largest task.
    task: float = 0
    #: What the calling process holds while tasks run.
    driver: float = 0
    #: Results and scratch, at their largest.
    stored: float = 0

    def __add__(self, other: "Needs") -> "Needs":
        """The needs of one step followed by another."""
        return Needs(max(self.task, other.task), max(self.driver, other.driver), self.stored + other.stored)


@dataclass(frozen=True)
class Plan:
    """The least memory that a job can run in, its limit, and the disk that it will use, in bytes."""

    memory: int
    limit: int
    disk: int
    #: Whether the memory figures are those of each worker process.
    per_worker: bool = False

    def __str__(self) -> str:
        disk = f"about {size_text(self.disk)}" if self.disk else "none"
        memory = f"needs {size_text(self.memory)}, limit {size_text(self.limit)}"
        return f"Memory{' of each worker' * self.per_worker}: {memory}. Disk: {disk}."
