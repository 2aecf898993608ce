"""Write a suite's tables into docs/performance.md, between that suite's two markers."""

import re
from pathlib import Path

from bench.measure import Result, table


def publish(suite: str, results: list[Result], folder: Path) -> None:
    page = folder / "performance.md"
    markers = rf"(?s)(<!-- bench {suite} -->\n).*?(<!-- end -->)"
    tables = table(results, with_targets=False)
    text, count = re.subn(markers, lambda m: f"{m[1]}{tables}\n\n{m[2]}", page.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{page} must have one place for the suite {suite!r}, and has {count}")
    page.write_text(text, "utf-8")
