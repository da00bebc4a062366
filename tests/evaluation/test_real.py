import numpy as np
import pytest

from damenet.evaluation.quality import real
from damenet.evaluation.quality.looks import HARMS, Look, find_harms, was_helped
from tests.core.fakes import scene
from tests.mdur.pictures import save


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
    assert find_harms(Look(street()), Look(SPOILT[harm])) == expected
    assert find_harms(Look(SPOILT[harm]), Look(SPOILT[harm])) == ()


@pytest.mark.parametrize(
    ("factor", "gain", "offset"),
    [("haze", 0.5, 110), ("low_light", 0.2, 0), ("over_exposure", 1, 40)],
)
def test_undoing_a_factor_helps_and_leaving_it_does_not(factor, gain, offset):
    clean, degraded = [Look(scene())], [Look((scene() * gain + offset).astype(np.uint8))]
    assert was_helped(factor, degraded, clean) is True
    assert was_helped(factor, degraded, degraded) is False
    assert was_helped("rain", degraded, clean) is None


def test_real_photos_are_judged_for_the_factor_of_their_folder(
    tmp_path, evaluate, monkeypatch, capsys
):
    monkeypatch.setattr(real, "MAX_SHOWN", 2)
    lamp = scene() // 4
    lamp[:30] = 120
    pictures = {"haze/site/a": scene(), "low_light/b": scene() // 4, "misc/c": lamp, "d": scene()}
    for name, picture in pictures.items():
        save(tmp_path / "real" / f"{name}.png", picture)
    scores = evaluate(tmp_path / "real", "--real")
    assert [(p["expected"], p["named"], p["outcome"]) for p in scores["pictures"]] == [
        (None, [], "untouched"),
        (["haze"], [], "not helped"),
        (["low_light"], ["low_light"], "helped"),
        (None, ["low_light"], "harmed"),
    ]
    printed = capsys.readouterr().out
    assert "1 of 4 harmed, 2 of 3 helped, 1 of 2 named" in printed
    assert "named for a factor, such as haze or low_light: 2." in printed
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert page.count("<img") == 4
    assert page.index('id="picture-3"') < page.index('id="picture-1"')
    assert evaluate(tmp_path / "real/haze", "--real")["pictures"][0]["expected"] == ["haze"]
