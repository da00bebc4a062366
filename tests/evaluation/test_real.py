import numpy as np
import pytest

from damenet.evaluation.quality.real import scoring
from damenet.evaluation.quality.real.checks import HARMS, Measures, find_harms, was_helped
from tests.mdur.pictures import save
from tests.runtime.fakes import FakeBackend, scene


def street():
    """Grey ground under a white sky."""
    picture = scene(0, (128, 128), 90, 190)[..., :1].repeat(3, axis=2)
    picture[:64] = 235
    return picture


def changed(where, value):
    picture = street()
    picture[where] = value
    return picture


SPOILT = {
    "blown highlights": changed(np.s_[110:], 255),
    "crushed shadows": changed(np.s_[110:], 0),
    "grey whites": changed(np.s_[:64], 180),
    "blotches": changed(np.s_[10:24, 40:54], 170),
    "colour cast": changed(np.s_[110:, :, 0], 220),
    "gloom": street() // 2,
}


@pytest.mark.parametrize("harm", HARMS)
def test_each_harm_is_found_and_only_where_it_is(harm):
    expected = ("grey whites", "gloom") if harm == "gloom" else (harm,)
    assert find_harms(Measures(street()), Measures(SPOILT[harm])) == expected
    assert find_harms(Measures(SPOILT[harm]), Measures(SPOILT[harm])) == ()


@pytest.mark.parametrize(
    ("factor", "gain", "offset"),
    [("haze", 0.5, 110), ("low_light", 0.2, 0), ("over_exposure", 1, 40)],
)
def test_undoing_a_factor_helps_and_leaving_it_does_not(factor, gain, offset):
    clean, degraded = [Measures(scene())], [Measures((scene() * gain + offset).astype(np.uint8))]
    assert was_helped(factor, degraded, clean) is True
    assert was_helped(factor, degraded, degraded) is False
    assert was_helped("rain", degraded, clean) is None


def test_real_photos_are_judged_for_the_factor_of_their_folder(
    tmp_path, evaluate, monkeypatch, capsys
):
    monkeypatch.setattr(scoring, "MAX_SHOWN", 2)
    lamp = scene() // 4
    lamp[:30] = 120
    pictures = {"haze/site/a": scene(), "low_light/b": scene() // 4, "misc/c": lamp, "d": scene()}
    for name, picture in pictures.items():
        save(tmp_path / "real" / f"{name}.png", picture)
    scores = evaluate(tmp_path / "real", "--real")
    assert [(p["expected"], p["named"], p["outcome"]) for p in scores["pictures"]] == [
        (None, [], "untouched"),
        (["haze"], [], "missed"),
        (["low_light"], ["low_light"], "helped"),
        (None, ["low_light"], "harmed"),
    ]
    printed = capsys.readouterr().out
    for finding in ("harmed: 1 of 4", "measured: 2 of 3", "folder is: 1 of 2", "missed: 1 of 2"):
        assert finding in printed
    assert "named for a factor, such as haze or low_light: 2." in printed
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert page.count("<img") == 2 * 3
    assert page.index('id="picture-3"') < page.index('id="picture-1"')
    assert evaluate(tmp_path / "real/haze", "--real")["pictures"][0]["expected"] == ["haze"]


def test_a_miss_ranks_as_a_miss_and_two_models_are_compared(tmp_path, evaluate, monkeypatch):
    for name, picture in {"low_light/a": scene() // 4, "b": scene(), "noise/c": scene()}.items():
        save(tmp_path / "real" / f"{name}.png", picture)
    other = FakeBackend({"noise": 1})
    monkeypatch.setattr("damenet.runtime.restorer.open_backend", lambda *_: other)
    scores = evaluate(tmp_path / "real", "--real", "--beside=other")
    outcomes = {p["name"]: (p["outcome"], p["others"]["beside"]) for p in scores["pictures"]}
    assert outcomes["low_light/a.png"] == ("helped", "missed")
    assert outcomes["noise/c.png"] == ("missed", "changed")
    dark = scores["pictures"][1]
    assert dark["others"][dark["best_filter"]] == "helped"
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert (
        page.index('id="picture-2"') < page.index('id="picture-0"') < page.index('id="picture-1"')
    )
