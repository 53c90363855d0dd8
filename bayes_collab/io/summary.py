"""What was read, in plain words. It names no user."""

from collections import Counter
from dataclasses import dataclass, field

from bayes_collab.errors import notify

ALREADY_COUNTED = "already counted"


@dataclass
class FileSummary:
    path: str
    form: str
    columns: dict[str, str]  # role to the file's name for it
    rows: int = 0
    counted: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)  # facts that need nobody to look

    def warn(self, sentence: str) -> None:
        notify(f"{self.path}: {sentence}")

    def __str__(self) -> str:
        used = ", ".join(
            f"{role.replace('_', ' ')} from {name!r}" for role, name in self.columns.items()
        )
        lines = [
            f"{self.path} ({self.form}): {_many(self.rows, 'row')}, {self.counted:,} counted.",
            f"Columns: {used}.",
            *(f"Left out {_many(count, 'row')}: {why}." for why, count in self.left_out.items()),
            *self.notes,
        ]
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Summary:
    """`str(summary)` is the text to show."""

    files: tuple[FileSummary, ...]
    users: int
    arms: int
    answered: int

    @property
    def counted(self) -> int:
        return sum(file.counted for file in self.files)

    @property
    def left_out(self) -> dict[str, int]:
        """The number of rows left out, by reason."""
        return dict(sum((file.left_out for file in self.files), Counter()))

    def __str__(self) -> str:
        total = "Read no new calls."
        if self.counted:
            total = (
                f"Read {_many(self.counted, 'call')} to {_many(self.users, 'user')} in "
                f"{_many(self.arms, 'arm')}; {self.answered / self.counted:.1%} were answered."
            )
        return "\n".join([total, *map(str, self.files)])


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
