"""A report as one HTML file with its pictures inside. All text is escaped, in plots too."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from .files import PathLike, atomic_write, check_output
from .images import ImageSource, open_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 64rem; margin: 2rem auto;
       padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { padding: .2rem .8rem; text-align: left; border-bottom: 1px solid #eee }
th { white-space: nowrap }
.number { text-align: right; font-variant-numeric: tabular-nums }
figure { margin: 1rem 0 } img { max-width: 100% }
figcaption { color: #555; font-size: 13px; white-space: pre-line; overflow-wrap: anywhere }
.gallery { display: flex; flex-wrap: wrap; gap: 0 1rem }
.gallery img { border: 1px solid #ddd }
"""
_SOFTWARE = "pcanet-torch"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def check_report_output(folder: PathLike) -> None:
    """Make `folder`, and raise now if a report could not be saved there or would replace another page."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    check_output(Path(folder, "index.html"), "a report of ours", b".{,300}" + re.escape(_POLICY).encode())


def check_plot_output(path: PathLike) -> None:
    """Raise now if `path` could not be written, or holds anything but a PNG that `plot` made."""
    check_output(path, "a plot of ours", b".PNG.{,100}Software\0" + _SOFTWARE.encode())


@contextmanager
def plot(target: io.BytesIO, size: tuple[float, float]) -> Iterator["Figure"]:
    """A figure of (width, height) inches that is written to `target` as a PNG when the block ends.

    Dollar signs in its text are not read as mathematics, and pyplot's state is left alone.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogFormatter

    settings = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
    with rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=size, dpi=100, layout="constrained")
        yield figure
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # whose usual labels are written as mathematics
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(LogFormatter())
        figure.savefig(target, format="png", metadata={"Software": _SOFTWARE})


class Report:
    """A page that grows from top to bottom."""

    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts: list[str] = []

    def heading(self, text: str) -> None:
        """Start a section."""
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def paragraph(self, text: str) -> None:
        """Add plain text."""
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Add a table. Floats get three decimals; None and NaN are shown as a dash."""
        rows = list(rows)
        numeric = [any(isinstance(row[n], int | float) for row in rows) for n in range(len(header))]

        def line(tag: str, cells: Sequence[object]) -> str:
            starts = (f'<{tag} class="number">' if number else f"<{tag}>" for number in numeric)
            texts = (f"{s}{_cell(cell)}</{tag}>" for s, cell in zip(starts, cells, strict=True))
            return f"<tr>{''.join(texts)}</tr>"

        self._parts += ["<table>", line("th", header), *(line("td", r) for r in rows), "</table>"]

    @contextmanager
    def figure(self, caption: str, size: tuple[float, float] = (8, 4)) -> Iterator["Figure"]:
        """Add a matplotlib figure of (width, height) inches, drawn inside the `with` block."""
        png = io.BytesIO()
        with plot(png, size) as figure:
            yield figure
        self._parts.append(_picture(png, "png", caption))

    def thumbnails(self, pictures: Iterable[tuple[ImageSource, str]], size: int = 160) -> None:
        """Add a row of (picture, caption). Only pixels are copied, never a photo's EXIF."""
        self._parts.append('<div class="gallery">')
        for source, caption in pictures:
            image, jpeg = open_image(source, size), io.BytesIO()
            image.thumbnail((size, size))
            image.save(jpeg, "JPEG", quality=85)
            self._parts.append(_picture(jpeg, "jpeg", caption, f' style="width: {size}px"'))
        self._parts.append("</div>")

    def save(self, folder: PathLike) -> Path:
        """Write `index.html` in the folder, which is made if need be, and return its path."""
        path = Path(folder) / "index.html"
        check_report_output(folder)
        lines = [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{self._title}</title>\n<style>{_STYLE}</style>\n<h1>{self._title}</h1>",
            *self._parts,
            "</html>\n",
        ]
        with atomic_write(path) as temporary:
            temporary.write_text("\n".join(lines), encoding="utf-8", errors="replace")
        return path


def _cell(value: object) -> str:
    if value is None or value != value:
        return "&ndash;"
    return f"{value:.3f}" if isinstance(value, float) else escape(str(value))


def _picture(data: io.BytesIO, kind: str, caption: str, style: str = "") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
    text = escape(caption)
    image = f'<img src="{source}" alt="{text}">'
    return f"<figure{style}>{image}<figcaption>{text}</figcaption></figure>"
