"""Write fresh figures into the rows of docs/performance.md.

The page chooses which results it shows, and in what order: a row is named by its first cells.
"""

from collections.abc import Iterator
from pathlib import Path

from bench.measure import Figure, Grid, Result, Row, duration, ratio

Cells = list[str]


def _rows(result: Result) -> Iterator[tuple[Cells, Cells]]:
    """Yield the cells that name each row of a result, and the cells that were measured."""
    if isinstance(result, Row):
        leads = [ratio(result.peer_time / own) for own in (result.one_thread, result.all_threads)]
        yield [result.work, result.peer.rstrip(",")], [duration(result.peer_time), *leads]
    elif isinstance(result, Figure):
        yield [result.work], [result.measured]
    elif isinstance(result, Grid):
        yield from ((cells[:2], cells[2:]) for cells in result.body)


def publish(results: list[Result], folder: Path) -> None:
    page = folder / "performance.md"
    lines = page.read_text("utf-8").splitlines()
    for result in results:
        for name, measured in _rows(result):
            start = f"| {' | '.join(name)} |"
            row = f"{start} {' | '.join(measured)} |"
            lines = [row if line.startswith(start) else line for line in lines]
    page.write_text("\n".join(lines) + "\n", "utf-8")
