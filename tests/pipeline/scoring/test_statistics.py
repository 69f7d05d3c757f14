import pytest

from pipeline.scoring.statistics import OverSeeds, over_seeds


def test_the_deviation_is_the_samples():
    assert over_seeds({1: 10, 2: 20, 3: 30}) == OverSeeds({1: 10, 2: 20, 3: 30}, 20, 10)


def test_parts_are_averaged_within_the_seeds_that_all_of_them_have():
    assert over_seeds({1: 10, 2: 30, 3: 90}, {1: 30, 2: 10}) == OverSeeds({1: 20, 2: 20}, 20, 0)


@pytest.mark.parametrize(("seeds", "mean"), [({}, None), ({1: 5}, 5), ({1: 5, 2: 7, 3: None}, None)])
def test_no_figure_is_made_up(seeds, mean):
    assert over_seeds(seeds) == OverSeeds(seeds, mean, None)
