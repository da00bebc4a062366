import pytest

from damenet.errors import DamenetError
from damenet.mdur.pairs import find_pairs, is_paired
from tests.mdur.pictures import save, scene


def folder_of(root, *names):
    for name in names:
        save(root / name)
    return root


def test_input_and_target_are_matched_by_name_whatever_the_suffix(tmp_path):
    folder_of(tmp_path, "Input/x/a.jpg", "Input/y/a.jpg", "Target/x/a.png", "Target/y/a.png")
    found = [(pair.degraded.name, pair.clean.name, pair.task) for pair in find_pairs(tmp_path)]
    assert found == [("x/a.jpg", "x/a.png", None), ("y/a.jpg", "y/a.png", None)]


def test_cdd11_folders_name_their_tasks(tmp_path):
    folder_of(tmp_path, "clear/1.png", "low/1.png", "low_haze_rain/1.png")
    tasks = [pair.task for pair in find_pairs(tmp_path)]
    assert tasks == [("low_light",), ("rain", "haze", "low_light")]


def test_folders_without_pictures_are_passed_over(tmp_path):
    folder_of(tmp_path, "clear/1.png", "rain/1.png", "__MACOSX/rain/1.png")
    (tmp_path / "report").mkdir()
    (tmp_path / "report" / "scores.json").write_text("{}")
    assert len(find_pairs(tmp_path)) == 1


@pytest.mark.parametrize("names", [["a.png"], ["clean/a.png", "site/a.png"], ["rain/a.png"]])
def test_ordinary_folders_are_not_taken_for_pairs(tmp_path, names):
    assert not is_paired(folder_of(tmp_path, *names))
    with pytest.raises(DamenetError, match="holds no pairs"):
        find_pairs(tmp_path)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("input/b.png", r"input.b\.png has no twin"),
        ("target/b.png", r"target.b\.png has no degraded twin"),
        ("input/a.jpg", r"a\.jpg and .*a\.png have the same name"),
        ("fog/a.png", "fog is not named for a task"),
    ],
)
def test_a_file_that_does_not_pair_up_is_named(tmp_path, extra, message):
    with pytest.raises(DamenetError, match=message):
        find_pairs(folder_of(tmp_path, "input/a.png", "target/a.png", extra))


def test_twins_of_different_sizes_are_named(tmp_path):
    save(tmp_path / "input/a.png", scene(0, (64, 80)))
    (pair,) = find_pairs(folder_of(tmp_path, "target/a.png"))
    for use in (pair.check_size, pair.read):
        with pytest.raises(DamenetError, match=r"a\.png differ in size"):
            use()
