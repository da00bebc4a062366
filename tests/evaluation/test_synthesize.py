from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from damenet.cli.main import main
from damenet.core.photos import Photo
from damenet.evaluation.quality.synthesis import _png_names
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.tasks import TASKS, task_name
from tests.mdur.pictures import save, scene


def synthesize(source, output, *options):
    assert main(["synthesize", "--input", str(source), "--output", str(output), *options]) == 0
    return {
        path.relative_to(output).as_posix(): path.read_bytes() for path in output.rglob("*.png")
    }


def test_each_task_gets_a_folder_of_the_benchmarks_pictures(photos, tmp_path):
    written = synthesize(photos, tmp_path / "set", "--seed", "5")
    names = {f"{task_name(task)}/{name}" for task in TASKS for name in ("a.png", "site/b.png")}
    assert set(written) == names
    expected = benchmark_frame(scene(1, (70, 65)), ("rain", "haze"), "site/b.png", 5)
    assert np.array_equal(cv2.imread(str(tmp_path / "set/rain+haze/site/b.png")), expected)
    assert synthesize(photos, tmp_path / "set", "--seed", "5") == written


def test_the_written_benchmark_scores_as_its_photos_do(photos, tmp_path, evaluate):
    save(photos / "a.png", scene(2, (64, 64)))
    assert len(synthesize(photos, tmp_path / "set", "--seed", "3")) == 3 * 44
    direct, paired = (
        evaluate(each, "--seed=3", "--filters=chain") for each in (photos, tmp_path / "set")
    )
    for key in ("photos", "tasks", "groups", "perceiver", "clean"):
        assert paired[key] == direct[key]


NAMES = ["a.jpg", "A.JPG", "a.png", "a.jpg.png", "a.jpg.jpg", "a.jpg_.png", "a.png.tif", "x/a.png"]


@given(st.lists(st.sampled_from(NAMES), unique=True))
def test_no_two_photos_share_an_output_name_even_where_case_is_ignored(names):
    written = _png_names([Photo(Path(name), name) for name in names])
    assert len({name.lower() for name in written}) == len(names)


@pytest.mark.parametrize("inside", [".", "set", "../link/set"])
def test_an_output_inside_the_input_is_refused(photos, refusal, inside):
    (photos.parent / "link").symlink_to(photos)
    before = sorted(photos.rglob("*"))
    assert "is inside" in refusal("synthesize", "--input", photos, "--output", photos / inside)
    assert sorted(photos.rglob("*")) == before


def test_other_files_and_other_benchmarks_are_never_written_over(photos, tmp_path, refusal):
    assert "empty --output" in refusal("synthesize", "--input", photos, "--output", tmp_path)
    written = synthesize(photos / "a.jpg", tmp_path / "set")
    again = ["synthesize", "--input", photos / "a.jpg", "--output", tmp_path / "set"]
    assert "another seed" in refusal(*again, "--seed", "1")
    assert (tmp_path / "set/rain/a.png").read_bytes() == written["rain/a.png"]


def test_a_corrupt_photo_is_named_before_anything_is_written(photos, tmp_path, refusal):
    (photos / "z.jpg").write_bytes(b"")
    assert "z.jpg" in refusal("synthesize", "--input", photos, "--output", tmp_path / "set")
    assert not (tmp_path / "set").exists()
