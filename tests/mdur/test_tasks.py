import pytest
from hypothesis import given
from hypothesis import strategies as st

from damenet.errors import DamenetError
from damenet.mdur import tasks
from damenet.mdur.tasks import FACTORS, parse_task, task_label, task_name, task_prompt


def test_the_groups_have_the_papers_sizes_and_share_no_task():
    assert [len(group) for group in tasks.GROUPS.values()] == [8, 9, 4, 9, 4, 9]
    assert (len(tasks.SEEN), len(tasks.UNSEEN), len(set(tasks.TASKS))) == (21, 22, 44)


def test_a_groups_name_gives_its_number_of_factors():
    for name, group in tasks.GROUPS.items():
        count = ["single", "double", "triple", "quad"].index(name.split()[1]) + 1
        assert {len(task) for task in group} == {count}


def test_the_mixes_hold_every_task_and_no_contradiction():
    assert set(tasks.TASKS) <= set(tasks.MIXES)
    # Coefficients of (1 + 2x)^2 (1 + x)^4 up to x^4: two exclusive pairs and four free factors.
    assert len(tasks.MIXES) == 1 + 8 + 26 + 44 + 41


@given(st.lists(st.sampled_from(FACTORS), min_size=1, unique=True), st.sampled_from("+_"))
def test_a_name_is_read_in_any_order_and_case(factors, joint):
    task = parse_task(joint.join(factors).upper())
    assert task == tuple(factor for factor in FACTORS if factor in factors)
    assert parse_task(task_name(task)) == task


def test_short_names_are_read():
    assert parse_task("low_haze_rain") == ("rain", "haze", "low_light")
    assert parse_task("over+blur") == ("over_exposure", "blur")
    assert parse_task("clean") == ()


@pytest.mark.parametrize("name", ["fog", "rain+", "", "clean+rain"])
def test_an_unknown_factor_is_refused_with_the_known_ones(name):
    with pytest.raises(DamenetError, match="not a factor: use rain, snow"):
        parse_task(name)


def test_only_the_clean_label_has_the_clean_bit():
    assert task_label(()).tolist() == [0, 0, 0, 0, 0, 0, 0, 0, 1]
    assert task_label(("rain", "noise")).tolist() == [1, 0, 0, 0, 0, 0, 1, 0, 0]


def test_a_prompt_lists_the_factors_in_words():
    assert task_prompt(("haze",)) == "This image contains haze."
    assert task_prompt(parse_task("low_haze_rain")) == (
        "This image contains rain, haze and low light."
    )
