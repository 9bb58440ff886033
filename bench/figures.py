"""A benchmark's figures, each beside its target."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

HEADER = f"| {'figure':66} | {'measured':17} | {'target':22} |\n|{'-' * 68}|{'-' * 18}:|{'-' * 24}|"


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    least: float | None = None
    most: float | None = None
    is_check: bool = False  # of the results, without which the times don't count

    @property
    def is_judged(self) -> bool:
        return self.least is not None or self.most is not None

    @property
    def is_met(self) -> bool:
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)

    def __str__(self) -> str:
        value = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        bound = f"at least {self.least:g}" if self.most is None and self.is_judged else f"at most {self.most or 0:g}"
        verdict = f"{bound}: {'met' if self.is_met else 'MISSED'}" if self.is_judged else ""
        return f"| {self.name:66} | {value:>8} {self.unit:8} | {verdict:22} |"


Figures = Iterator[Figure]


def print_table(title: str, figures: Iterable[Figure]) -> None:
    """Ends the program with an error if a result was wrong."""
    print(f"{title}\n\n{HEADER}", flush=True)
    wrong = []
    for figure in figures:
        print(figure, flush=True)
        if figure.is_check and not figure.is_met:
            wrong.append(figure.name.strip())
    if wrong:
        sys.exit(f"The times don't count, since these checks failed: {'; '.join(wrong)}.")
