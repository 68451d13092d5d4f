from itertools import combinations

import pytest

from pcanet_torch._io.tags import flag, split_tags

TAGS = [["oak", "bark"], ["oak"], ["elm", "bark"], []]


@pytest.mark.parametrize(
    "write",
    [
        "@".join,
        "; ".join,
        ", ".join,
        repr,
        lambda tags: repr(tags).replace(",", ""),
        lambda tags: repr({"choices": tags}).replace("'", '"'),
    ],
)
def test_each_way_of_joining_tags(write):
    assert split_tags([write(tags) for tags in TAGS]) == TAGS


@pytest.mark.parametrize(
    ("cells", "mark"),
    [
        ([" ".join(tags) for tags in TAGS], " "),
        (["oak bark", "oak leaf", "elm bark", "elm leaf"], " "),
        (["Oil, gas", "Coal"], ","),
        (["Food, drink > Tea", "Food, drink > Jam"], ","),
    ],
)
def test_cells_that_may_be_one_label_or_several_need_a_separator(cells, mark):
    with pytest.raises(ValueError, match=f"t.csv: .*--separator '[{mark}]'"):
        split_tags(cells, source="t.csv")
    assert len(split_tags(cells, mark)[0]) == 2
    assert split_tags(cells, "@")[0] == split_tags(cells, known=cells)[0] == cells[:1]


@pytest.mark.parametrize(
    "cells",
    [
        ["Quercus robur", "Quercus rubra", "Acer rubrum", "Acer"],
        ["bear", "polar bear", "brown bear"],
        ["Plants|Oak", "Plants|Other", "Birds|Other", "Plants"],
        ["[misc]", "?"],
    ],
)
def test_names_and_paths_stay_whole(cells):
    assert split_tags(cells) == [[cell] for cell in cells]


def test_many_combinations_of_few_words_are_split():
    rows = [list(words) for size in (1, 2, 3) for words in combinations(["a", "b", "c", "d", "e"], size)]
    assert split_tags([" ".join(words) for words in rows]) == rows


def test_flags():
    assert list(map(flag, ["1.0", "TRUE", "0,0", "", "10", "oak"])) == [True, True, False, False, None, None]
