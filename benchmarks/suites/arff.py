"""Reading ARFF. No peer knows hierarchies, so their labels are split and completed in plain Python."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from hmlc import read_arff

from ..harness import Bench

# Rows, features, and the share of them written in sparse rows.
GENERATED = {
    "200 × 20": (200, 20, None),
    "10,000 × 100": (10_000, 100, None),
    "100,000 × 100": (100_000, 100, None),
    "sparse, 4,500 × 32,000": (4500, 32_000, 0.01),
}
REAL = ("ImCLEF07A", "seq_FUN", "cellcycle_GO")


def run(bench: Bench) -> None:
    if bench.device.type != "cpu":
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in GENERATED.items():
            if bench.wants(case := f"read, {name}"):
                _compare(bench, case, _generate(Path(folder, "generated.arff"), *shape), Path(folder))
        for name in REAL:
            if bench.data and bench.wants(case := f"read, {name}"):
                _compare(bench, case, bench.data / "hmc" / f"{name}.train.arff", Path(folder))


def _generate(path: Path, rows: int, features: int, density: float | None) -> Path:
    random = np.random.default_rng(0)
    leaves = [f"{a}/{b}/{c}" for a in range(10) for b in range(7) for c in range(7)]
    lines = ["@RELATION generated", *(f"@ATTRIBUTE x{n} numeric" for n in range(features))]
    lines += [f"@ATTRIBUTE class hierarchical {','.join(leaves)}", "@DATA"]
    numbers = np.array([f"{value:.5g}" for value in random.normal(size=10_000)], dtype=object)
    for chosen in random.integers(0, len(leaves), (rows, 3)).tolist():
        labels = "@".join(leaves[leaf] for leaf in chosen)
        if density is None:
            lines.append(",".join([*random.choice(numbers, features), labels]))
        else:
            columns = np.flatnonzero(random.random(features) < density).tolist()
            cells = map("{} {}".format, columns, random.choice(numbers, len(columns)))
            lines.append("{" + ",".join([*cells, f"{features} {labels}"]) + "}")
    path.write_text("\n".join(lines) + "\n")
    return path


def _compare(bench: Bench, case: str, path: Path, folder: Path) -> None:
    header, _, body = path.read_text().partition("@DATA\n")
    columns, _, declared = header.partition("hierarchical")
    plain = folder / "plain.arff"
    plain.write_text(f"{columns} string\n@DATA\n{body}")
    sparse = body.startswith("{")

    def with_pandas() -> tuple[Any, Any]:
        import pandas

        table = pandas.read_csv(path, skiprows=header.count("\n") + 1, header=None, na_values="?")
        labels = table.pop(table.columns[-1]).tolist()
        for name in table.select_dtypes(exclude="number"):
            table[name] = pandas.factorize(table[name])[0]
        return table.to_numpy(np.float32), _indicators(declared, labels)

    def with_liac() -> tuple[Any, Any]:
        import arff

        form = arff.LOD if sparse else arff.DENSE
        rows = arff.loads(plain.read_text(), encode_nominal=True, return_type=form)["data"]
        labels = [row.popitem()[1] if sparse else row.pop() for row in rows]
        return rows if sparse else np.array(rows, np.float32), _indicators(declared, labels)

    contenders: dict[str, Callable[[], Any]] = {"ours": lambda: read_arff(path)}
    if find_spec("pandas") and not sparse:
        contenders["pandas.read_csv"] = with_pandas
    if find_spec("arff") and len(body) < 30_000_000:
        contenders["liac-arff"] = with_liac
    bench.compare(case, contenders, repeats=5, megabytes=path.stat().st_size / 1e6)


def _indicators(declared: str, rows: list[str]) -> Any:
    """The label matrix with ancestors set, as a careful user would build it."""
    parents, columns = defaultdict(list), defaultdict(count().__next__)  # type: ignore[var-annotated]
    graph = declared.strip().startswith("root/")
    for entry in declared.strip().split(","):
        parent, _, child = entry.rpartition("/")
        parents[child if graph else entry].append(parent)

    @cache
    def implied(name: str) -> set[int]:
        above = parents.get(name) or [name.rpartition("/")[0]]
        return {columns[name]}.union(*(implied(parent) for parent in above if parent not in ("", "root")))

    @cache
    def row_columns(cell: str) -> list[int]:
        return list(set().union(*map(implied, cell.split("@"))))

    for name in parents:
        implied(name)
    listed = list(map(row_columns, rows))
    matrix = np.zeros((len(rows), len(columns)), np.bool_)
    matrix[np.repeat(np.arange(len(rows)), list(map(len, listed))), list(chain.from_iterable(listed))] = True
    return matrix
