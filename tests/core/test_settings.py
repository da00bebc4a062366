import pytest

from damenet import DamenetError
from damenet.core.settings import parse_json, parse_yaml
from damenet.core.sizes import parse_size_hw

ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12)
)
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ALIASES, "20000 values"),
        (MERGES, "20000 values"),
        (CHAIN, "32 levels"),
        ("a: &a [*a]", "32 levels"),
        ("a: " + "[" * 50_000, "32 levels"),
        ("a: !!int x", "number"),
    ],
    ids=["aliases", "merges", "chain", "loop", "depth", "number"],
)
def test_yaml_that_would_not_end_is_refused_in_one_line(text, cause):
    with pytest.raises(DamenetError, match=rf"^mine\.yaml.*{cause}.*$"):
        parse_yaml(text, "mine.yaml")


def test_ordinary_aliases_still_work():
    assert parse_yaml("a: &a {x: 1}\nb: {<<: *a, y: 2}", "")["b"] == {"x": 1, "y": 2}


def test_very_deep_json_is_refused_in_one_line():
    with pytest.raises(DamenetError, match=r"^mine\.json is nested too deeply$"):
        parse_json("[" * 200_000, "mine.json")


def test_a_size_is_width_by_height_or_a_name():
    assert {parse_size_hw(text) for text in ("720p", "1280x720", "1280X720")} == {(720, 1280)}


@pytest.mark.parametrize("text", ["", "1280", "0x720", "63x720", "1280x720x3", "9" * 5000 + "x9"])
def test_any_other_size_is_refused_with_the_limits(text):
    with pytest.raises(ValueError, match="from 64 to 4096"):
        parse_size_hw(text, range(64, 4097))
