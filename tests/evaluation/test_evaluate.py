import weakref
from statistics import fmean

import numpy as np
import pytest

from damenet import Restorer
from damenet.core.photos import Photo, find_photos
from damenet.evaluation.quality.filters import TEMPORAL, TREATS, filter_photo
from damenet.evaluation.quality.methods import Methods
from damenet.evaluation.quality.photos.scoring import score_photos
from damenet.evaluation.quality.samples import Samples
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.metrics import psnr, ssim
from damenet.mdur.tasks import FACTORS, GROUPS, TASKS, parse_task, task_name
from tests.mdur.pictures import save, scene


def flat(level):
    return np.full((64, 64, 3), level, np.uint8)


def test_every_task_and_group_is_scored_and_printed(photos, evaluate, capsys):
    scores = evaluate(photos, "--filters=chain")
    assert scores["format_version"] == 1
    assert list(scores["tasks"]) == [task_name(task) for task in TASKS[1:]]
    assert list(scores["groups"]) == [*GROUPS, "seen", "unseen", "all"]
    assert [scores["groups"][name]["pictures"] for name in ("seen", "unseen")] == [42, 44]
    quads = [scores["tasks"][task_name(task)]["restored"] for task in GROUPS["unseen quad"]]
    mean_db = fmean(quality["psnr_db"] for quality in quads)
    assert scores["groups"]["unseen quad"]["restored"]["psnr_db"] == pytest.approx(mean_db)
    assert f"{mean_db:.2f}" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["low_light", "haze"], ids=["restored", "passed through"])
def test_the_scores_are_those_of_what_a_user_gets(photos, evaluate, backend, name):
    backend.residual = {"low_light": 4}
    row = evaluate(photos, "--tasks", name)["tasks"][name]
    with Restorer(backend=backend, tier="photo") as restorer:
        pairs = [
            (restorer.restore(benchmark_frame(p.read(), parse_task(name), p.name)).frame, p.read())
            for p in find_photos(photos)
        ]
    assert row["restored"]["psnr_db"] == pytest.approx(fmean(psnr(*pair) for pair in pairs))
    assert row["restored"]["ssim"] == pytest.approx(fmean(ssim(*pair) for pair in pairs))
    assert (row["restored"] == row["input"]) == (name == "haze")


def test_the_oracle_costs_a_run_only_where_the_masks_differ(photos, evaluate, backend):
    backend.residual = {"noise": 9}
    right = evaluate(photos, "--tasks", "low")["tasks"]["low_light"]
    assert (backend.calls["restorer"], right["oracle"]) == (2, right["restored"])
    wrong = evaluate(photos, "--tasks", "low+noise")["tasks"]["low_light+noise"]
    assert backend.calls["restorer"] == 2 + 4
    assert wrong["oracle"] != wrong["restored"]


def test_a_tier_is_scored_as_a_user_gets_it(photos, evaluate, backend):
    backend.residual = {"low_light": 9}
    tone, photo = (evaluate(photos, "--tasks=low", "--tier", tier) for tier in ("tone", "photo"))
    with Restorer(backend=backend, tier="tone") as restorer:
        scores_db = [
            psnr(
                restorer.restore(benchmark_frame(p.read(), ("low_light",), p.name)).frame, p.read()
            )
            for p in find_photos(photos)
        ]
    assert tone["model"]["tier"] == "tone" and tone["tasks"] != photo["tasks"]
    assert tone["tasks"]["low_light"]["restored"]["psnr_db"] == pytest.approx(fmean(scores_db))


def test_the_perceiver_is_scored_as_worked_out_by_hand(tmp_path, evaluate):
    levels = {"clear": (120,) * 4, "low": (30, 30, 30, 100), "haze": (30, 30), "low_haze": (30,)}
    for folder, values in levels.items():
        for index, level in enumerate(values):
            save(tmp_path / "set" / folder / f"{index}.png", flat(level))
    scores = evaluate(tmp_path / "set")
    found = scores["perceiver"]
    assert found["factors"]["low_light"] == {"precision": 4 / 6, "recall": 4 / 5, "f1": 8 / 11}
    assert found["factors"]["haze"] == {"precision": None, "recall": 0, "f1": 0}
    assert found["factors"]["rain"] == {"precision": None, "recall": None, "f1": None}
    assert (found["macro_f1"], found["exact_match"]) == pytest.approx((4 / 11, 3 / 7))
    # Tasks count equally in a group, whatever their number of pictures.
    assert scores["groups"]["seen single"]["exact_match"] == (3 / 4 + 0) / 2


def test_harm_tells_untouched_from_slightly_and_badly_changed(tmp_path, evaluate, backend):
    backend.gain = 1.05
    for name, level in {"day": 120, "noon": 200, "night": 20, "dusk": 60}.items():
        save(tmp_path / "photos" / f"{name}.png", flat(level))
    clean = evaluate(tmp_path / "photos", "--tasks", "clean")["clean"]
    assert (clean["pictures"], clean["untouched"], clean["harmless"]) == (4, 0.5, 0.75)
    three_levels_db = pytest.approx(20 * np.log10(255 / (3 * 219 / 255)))
    assert clean["worst"] == [
        {"name": "dusk.png", "psnr_db": three_levels_db, "active": ["low_light"]}
    ]


def test_pairs_without_factors_get_no_oracle_and_no_perceiver_score(tmp_path, evaluate):
    save(tmp_path / "set/input/a.png", flat(30))
    save(tmp_path / "set/target/a.png", flat(90))
    scores = evaluate(tmp_path / "set")
    row = scores["tasks"]["unlabelled"]
    assert (row["restored"]["psnr_db"], row["oracle"], scores["perceiver"]) == (100, None, None)
    assert list(scores["groups"]) == ["all"]


def test_options_limit_the_work(tmp_path, evaluate, backend):
    for index in range(6):
        save(tmp_path / "photos" / f"{index}.png", flat(30))
    options = ["--tasks", "clean,rain+snow", "--max-photos", "2", "--no-classical"]
    scores = evaluate(tmp_path / "photos", *options)
    assert backend.calls["perceiver"] == 4 + 2 + 2 * 3  # the oracle; targets, and by default
    assert [harm["name"] for harm in scores["clean"]["worst"]] == ["0.png", "3.png"]
    assert scores["groups"]["other"]["classical"] is None


def test_a_fault_is_counted_and_scored_as_the_raw_picture(photos, evaluate, backend, capsys):
    backend.fail_next("nan")
    scores = evaluate(photos / "a.jpg", "--tasks", "low")
    assert scores["faults"] == 1
    assert scores["groups"]["all"]["restored"] == scores["groups"]["all"]["input"]
    assert "Faults: 1" in capsys.readouterr().out


def test_a_photo_is_let_go_once_it_is_scored(tmp_path, backend, monkeypatch):
    for index in range(8):
        save(tmp_path / f"{index}.png")
    frames, held, read = [], [], Photo.read

    def watched(photo):
        held.append(sum(frame() is not None for frame in frames))
        frames.append(weakref.ref(frame := read(photo)))
        return frame

    monkeypatch.setattr(Photo, "read", watched)
    with Restorer(backend=backend) as restorer:
        score_photos(Methods(restorer), Samples(tmp_path, tasks=TASKS[:5]))
    assert (len(held), max(held)) == (8, 1)


def test_the_benchmark_is_scored_on_the_photo_tier_and_says_so(photos, tmp_path, evaluate, capsys):
    model = evaluate(photos, "--tasks=low")["model"]
    for text in ((tmp_path / "out/report.html").read_text("utf-8"), capsys.readouterr().out):
        assert "for --tier photo" in text and f"model {model['model_id']}" in text
    save(tmp_path / "set/input/a.png", flat(30))
    save(tmp_path / "set/target/a.png", flat(90))
    assert (model["tier"], evaluate(tmp_path / "set")["model"]["tier"]) == ("photo", "auto")


def test_each_task_has_its_best_filter_and_a_group_their_mean(photos, evaluate):
    scores = evaluate(
        photos, "--tasks=low,noise", "--filters=clahe,gamma,nlmeans", "--beside=photo"
    )
    low, noise = (scores["tasks"][name] for name in ("low_light", "noise"))
    assert (list(low["filters"]), list(noise["filters"])) == (["clahe", "gamma"], ["nlmeans"])
    best_db = [max(q["psnr_db"] for q in row["filters"].values()) for row in (low, noise)]
    assert low["filters"][low["best_filter"]]["psnr_db"] == low["textbook"]["psnr_db"] == best_db[0]
    assert scores["groups"]["all"]["textbook"]["psnr_db"] == pytest.approx(fmean(best_db))
    assert low["beside"] == low["restored"]


def test_small_targets_are_scored_in_single_photos(tmp_path, evaluate, backend, as_median):
    save(tmp_path / "photos/a.png", np.full((200, 260, 3), 90, np.uint8))
    backend.scores = {"snow": 1}
    as_median(5)
    targets = evaluate(tmp_path / "photos", "--tasks=snow,haze")["targets"]
    assert list(targets) == ["snow"]
    kept = targets["snow"]["bright wire"]["kept"]
    assert kept["restored"] < 0.25 and kept["input"] > 0.8
    auto = evaluate(tmp_path / "photos", "--tasks=snow", "--tier=auto")
    by_default = auto["targets"]["snow"]["bright wire"]["kept"]["restored"]
    assert by_default == kept["default"] == kept["input"]
    assert auto["perceiver"]["exact_match"] == 1  # what is left in was still named


HELPED = [("chain", factor) for factor in FACTORS]
HELPED += [
    ("clahe", "haze"),
    ("dark_channel", "haze"),
    ("gamma", "low_light"),
    ("nlmeans", "noise"),
]


@pytest.mark.parametrize(("name", "factor"), HELPED)
def test_a_filter_helps_with_its_factor(photo_folder, name, factor):
    gains_db = []
    for photo in find_photos(photo_folder):
        clean = photo.read()[::2, ::2].copy()
        degraded = benchmark_frame(clean, (factor,), photo.name)
        gains_db.append(psnr(filter_photo(name, degraded, [factor]), clean) - psnr(degraded, clean))
    assert fmean(gains_db) > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("name", [name for name in TREATS if name not in TEMPORAL])
def test_a_filter_keeps_a_flat_frame_flat(name, level):
    assert np.ptp(filter_photo(name, flat(level), FACTORS)) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tasks", "fog"], "'fog' is not a factor"),
        (["--seed", "-1"], "from 0 up"),
        (["--max-photos", "0"], "from 1 up"),
        (["--checkpoint", "run", "--model", "bundle"], "not allowed with"),
        (["--checkpoint", "run", "--backend", "tensorrt"], "runs in PyTorch"),
        (["--model", "nowhere"], "nowhere is not a bundle"),
    ],
)
def test_a_wrong_option_gets_one_line(photos, refusal, options, message):
    assert message in refusal("evaluate", "--input", photos, *options)


def test_bad_input_and_output_are_refused_before_any_work(photos, tmp_path, backend, refusal):
    assert "a.jpg" in refusal("evaluate", "--input", photos, "--output", photos / "a.jpg")
    for name in ("clear/a.png", "rain/a.png", "clear/b.png"):
        save(tmp_path / "set" / name)
    save(tmp_path / "set/rain/b.png", scene(0, (80, 80)))
    assert "b.png differ in size" in refusal("evaluate", "--input", tmp_path / "set")
    assert "no folder for haze" in refusal("evaluate", "--input", tmp_path / "set", "--tasks=haze")
    assert not backend.calls
