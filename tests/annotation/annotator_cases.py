from hmlc import ImageAnnotator
from hmlc.descriptors import BagOfWords


def small(hierarchy, descriptors=None, **settings):
    descriptors = descriptors or ["rgb", "lbp", BagOfWords(n_words=8), "exif"]
    return ImageAnnotator(hierarchy, descriptors, **{"n_estimators": 10} | settings)
