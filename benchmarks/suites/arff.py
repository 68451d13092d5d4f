"""Reading ARFF. No peer knows hierarchies, so NumPy completes their labels.

The CSV readers are told the types. SciPy's ARFF reader takes no strings, and scikit-learn's is liac-arff or
pandas.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from itertools import chain, count, repeat
from pathlib import Path
from typing import Any

import numpy as np

from hmlc import read_arff

from ..ceilings import Work
from ..harness import Bench

LEAVES = [f"{a}/{b}/{c}" for a in range(10) for b in range(7) for c in range(7)]
# Rows, features, and how the cells are written.
GENERATED = {
    "200 × 20": (200, 20, "plain"),
    "10,000 × 100": (10_000, 100, "plain"),
    "100,000 × 100": (100_000, 100, "plain"),
    "500 × 5,000": (500, 5000, "plain"),
    "nominal, 10,000 × 100": (10_000, 100, "nominal"),
    "every cell quoted, 10,000 × 100": (10_000, 100, "quoted"),
    "sparse, 4,500 × 32,000": (4500, 32_000, "sparse"),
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


def write_arff(path: Path, types: Iterable[str], leaves: list[str], rows: Iterable[str]) -> Path:
    header = ["@RELATION generated", *(f"@ATTRIBUTE x{n} {kind}" for n, kind in enumerate(types))]
    path.write_text(
        "\n".join([*header, f"@ATTRIBUTE class hierarchical {','.join(leaves)}", "@DATA", *rows, ""])
    )
    return path


def _generate(path: Path, rows: int, features: int, form: str) -> Path:
    random = np.random.default_rng(0)
    values = [f"{value:.5g}" for value in random.normal(size=10_000)]
    if form == "nominal":
        values = ["entire", "lobed", "serrate", "wavy", "spiny", "'finely toothed'", "'twice cut'"]
    written = np.array([f'"{value}"' for value in values] if form == "quoted" else values, dtype=object)

    def row(chosen: list[int]) -> str:
        labels = "@".join(LEAVES[leaf] for leaf in chosen)
        if form != "sparse":
            cells = written[random.integers(0, len(written), features)].tolist()
            return ",".join([*cells, f'"{labels}"' if form == "quoted" else labels])
        columns = np.unique(random.integers(0, features, features // 100)).tolist()
        entries = map("{} {}".format, columns, random.choice(written, len(columns)))
        return "{" + ",".join([*entries, f"{features} {labels}"]) + "}"

    kind = "{" + ",".join(values) + "}" if form == "nominal" else "numeric"
    return write_arff(
        path, [kind] * features, LEAVES, map(row, random.integers(0, len(LEAVES), (rows, 3)).tolist())
    )


def _compare(bench: Bench, case: str, path: Path, folder: Path) -> None:
    header, _, body = path.read_text().partition("@DATA\n")
    columns, _, declared = header.partition("hierarchical")
    skipped, quote, sparse = header.count("\n") + 1, "'" if "'" in body else '"', body.startswith("{")
    nominal = [
        [value.strip("' ") for value in listed.split(",")] if listed else None
        for listed in re.findall(r"@ATTRIBUTE\s+\S+\s+(?:numeric|\{(.*)\})", columns, re.IGNORECASE)
    ]

    def with_pandas() -> tuple[Any, Any]:
        import pandas

        types = {n: pandas.CategoricalDtype(values) for n, values in enumerate(nominal) if values} or None
        table = pandas.read_csv(
            path, skiprows=skipped, header=None, na_values="?", quotechar=quote, dtype=types
        )
        labels = table.pop(len(nominal)).tolist()
        for name in types or ():
            table[name] = table[name].cat.codes
        return table.to_numpy(np.float32), _indicators(declared, labels)

    def with_polars() -> tuple[Any, Any]:
        import polars

        types: Any = {f"x{n}": polars.Enum(v) if v else polars.Float32 for n, v in enumerate(nominal)}
        schema = types | {"class": polars.String}
        table = polars.read_csv(
            path, has_header=False, skip_lines=skipped, schema=schema, null_values="?", quote_char=quote
        )
        labels = table.drop_in_place("class").to_list()
        table = table.select(polars.all().to_physical().cast(polars.Float32)) if any(nominal) else table
        return table.to_numpy(), _indicators(declared, labels)

    def with_arrow() -> tuple[Any, Any]:
        import pyarrow
        from pyarrow import csv

        coded = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
        types = {f"f{n}": coded if values else pyarrow.float32() for n, values in enumerate(nominal)}
        *features, labels = csv.read_csv(
            path,
            csv.ReadOptions(skip_rows=skipped, autogenerate_column_names=True),
            csv.ParseOptions(quote_char=quote),
            csv.ConvertOptions(null_values=["?"], column_types=types),
        ).columns
        arrays = [c.combine_chunks().indices if v else c for c, v in zip(features, nominal, strict=True)]
        X = np.array([array.to_numpy(zero_copy_only=False) for array in arrays], np.float32).T
        return X, _indicators(declared, labels.to_pylist())

    def with_liac() -> tuple[Any, Any]:
        import arff

        form = arff.LOD if sparse else arff.DENSE
        rows = arff.loads(plain.read_text(), encode_nominal=True, return_type=form)["data"]
        labels = [row.popitem()[1] if sparse else row.pop() for row in rows]
        return rows if sparse else np.array(rows, np.float32), _indicators(declared, labels)

    def ours() -> tuple[Any, Any]:
        data = read_arff(path)
        return data.X, data.Y

    contenders: dict[str, Callable[[], Any]] = {"ours": ours}
    readers = {"pandas.read_csv": with_pandas, "polars.read_csv": with_polars, "pyarrow.csv": with_arrow}
    if not sparse:
        contenders |= {name: read for name, read in readers.items() if find_spec(name.partition(".")[0])}
    if find_spec("arff") and (sparse or len(body) < 5_000_000):
        (plain := folder / "plain.arff").write_text(f"{columns} string\n@DATA\n{body}")
        contenders["liac-arff"] = with_liac
    X, Y = ours()
    work = Work(bytes=path.stat().st_size + (12 * X.values().numel() if sparse else X.nbytes) + Y.nbytes)
    bench.compare(
        case,
        contenders,
        lambda result: {"labels_set": int(np.count_nonzero(result[1]))},
        repeats=3,
        work=work,
        megabytes=path.stat().st_size / 1e6,
    )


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

    for name in parents:
        implied(name)
    listed = list(map(implied, "@".join(rows).split("@")))
    owners = np.arange(len(rows)).repeat(np.fromiter(map(str.count, rows, repeat("@")), int) + 1)
    matrix = np.zeros((len(rows), len(columns)), np.bool_)
    matrix[
        owners.repeat(np.fromiter(map(len, listed), int)), np.fromiter(chain.from_iterable(listed), int)
    ] = True
    return matrix
