import numpy as np

from pcanet_torch._io.report import Report

HOSTILE = '<script>"$\\frac{$"</script>'


def test_names_stay_text_everywhere(tmp_path):
    report = Report(HOSTILE)
    report.heading(HOSTILE)
    report.paragraph(HOSTILE)
    report.table([HOSTILE, "score"], [[HOSTILE, 0.12345], ["b", float("nan")]])
    report.thumbnails([(np.zeros((300, 200), np.uint8), HOSTILE)])
    with report.figure(HOSTILE, (3, 2)) as figure:
        figure.subplots().barh([HOSTILE], [1])
    page = report.save(tmp_path / "new").read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;&quot;") == 10
    assert page.count('<img src="data:image/') == 2
    assert ">0.123<" in page and ">nan<" not in page
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["index.html"]
