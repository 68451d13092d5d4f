import json
import shutil

import pytest
from annotator_cases import small

from hmlc.annotation import evaluate_photos
from hmlc.annotation.tagged import TaggedPhotos

pytestmark = pytest.mark.filterwarnings("ignore:nothing was learnt")


def test_the_report_on_training_photos_names_a_missing_tag(hierarchy, train, tmp_path):
    labels = train.Y.clone()
    labels[4] = hierarchy.encode([["green"]])[0]  # and not "plain"
    annotator, photos = small(hierarchy, ["rgb", "lbp"]), TaggedPhotos(train.paths, labels, hierarchy)
    evaluate_photos(annotator, photos, report=tmp_path, held_out=annotator.cross_fit(photos.paths, labels))
    lacking, examples = (tmp_path / "index.html").read_text().split("seem to lack")[1].split("<h2>")[:2]
    assert lacking.count("<tr>") == 2 and "/4.png</td><td>plain" in lacking
    assert '"4.png' not in examples.split("The worst third")[0]


def test_evaluation_and_report(fitted, held_out, tmp_path):
    path = shutil.copy(held_out.paths[0], tmp_path / "<b>&.png")
    photos = TaggedPhotos([path, *held_out.paths[1:]], held_out.Y, held_out.hierarchy)
    result = json.loads(json.dumps(evaluate_photos(fitted, photos, leaves=True, report=tmp_path)))
    assert result["mean_auc"] == result["ontology_score"] == 1 and len(result["concepts"]) == 5
    assert [row["descriptor"] for row in result["descriptors"]] == fitted.member_names
    page = (tmp_path / "index.html").read_text()
    assert "&lt;b&gt;&amp;.png" in page and "<b>" not in page and "Precision and recall of each tag" in page
