import av
import cv2
import numpy as np
import pytest

from damenet import Restorer
from damenet.evaluation.quality.clips.scoring import score_clips
from damenet.evaluation.quality.filters import TEMPORAL, filter_clip
from damenet.evaluation.quality.methods import Methods
from damenet.evaluation.quality.targets.drawing import FIRST_COUNTED, KINDS, clip_with_targets
from tests.mdur.pictures import save
from tests.runtime.fakes import FakeBackend, VideoBackend, scene

PAN_PX = 2


def flight(count=7, size_hw=(400, 480)):
    ground = scene(0, (size_hw[0], size_hw[1] + PAN_PX * count), 70, 130)
    texture = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 60, ground.shape[:2]), (0, 0), 2)
    ground = (ground + texture[..., None]).astype(np.uint8)
    return [ground[:, PAN_PX * index :][:, : size_hw[1]].copy() for index in range(count)]


def save_clip(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("ffv1", 30, width=frames[0].shape[1], height=len(frames[0]))
        stream.pix_fmt = "bgr0"
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        file.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def marked():
    frames = flight()
    return frames, list(clip_with_targets(frames, np.random.default_rng(0)))


def kept(marked, method):
    frames, drawn = marked
    frame, sightings = drawn[-1]
    return {each.kind: each.kept(method(frame), method(frames[-1])) for each in sightings}


def test_every_kind_of_target_counts_from_its_fifth_frame(marked):
    counts = [len(sightings) for _, sightings in marked[1]]
    assert not any(counts[: FIRST_COUNTED - 1]) and all(counts[FIRST_COUNTED - 1 :])
    assert {each.kind for each in marked[1][-1][1]} == {kind.name for kind in KINDS}


def test_still_targets_stay_on_the_ground_and_drivers_and_overlays_cross_it(marked):
    def places(index):
        found = {}
        for each in marked[1][index][1]:
            weights = np.abs(each.signal).sum(axis=2)
            centre = [np.average(axis, weights=weights) for axis in np.mgrid[each.box]]
            found.setdefault(each.kind, np.array(centre) + np.array([0, PAN_PX * index]))
        return found

    before, after = places(4), places(6)
    paces = {"still": 0, "walking": 0.7, "driving": 3, "overlay": PAN_PX}
    paces |= {f"at {pace} px a frame": pace for pace in (6, 8, 10)}
    for gait, pace in paces.items():
        steps = [np.linalg.norm(after[k] - before[k]) / 2 for k in after if k.endswith(gait)]
        assert np.median(steps) == pytest.approx(pace, abs=0.2)


def test_contrast_kept_is_what_a_known_change_leaves(marked):
    assert list(kept(marked, lambda frame: frame).values()) == pytest.approx([1] * len(KINDS))
    halved = kept(marked, lambda frame: frame // 2 + 60)
    assert list(halved.values()) == pytest.approx([0.5] * len(KINDS), abs=0.02)
    median = kept(marked, lambda frame: cv2.medianBlur(frame, 5))
    assert max(median["bright wire"], median["dark wire"], median["torch still"]) < 0.25


@pytest.mark.parametrize("name", TEMPORAL)
def test_ffmpegs_filters_stay_in_step_and_keep_colours(name):
    frames = [np.full((64, 64, 3), (20 * index, 9, 200), np.uint8) for index in range(12)]
    outputs = list(filter_clip(name, frames, ()))
    assert len(outputs) == len(frames) - 2
    assert np.abs(np.array(outputs[3:-3]).astype(int) - frames[4:-4]).max() <= 1


@pytest.mark.parametrize("name", TEMPORAL)
def test_every_frame_that_is_scored_has_been_filtered(name):
    frames = list(np.random.default_rng(0).normal(100, 10, (6, 64, 64, 3)).astype(np.uint8))
    assert max(output.std() for output in filter_clip(name, frames, ())) < 7


def test_a_short_clip_does_not_lower_the_medians_gain(tmp_path, evaluate):
    clip = save_clip(tmp_path / "a.mkv", flight(1, (64, 64)) * 24)
    options = ["--clips", "--tasks=noise", "--filters=tmedian"]
    short, long = (evaluate(clip, *options, f"--frames={n}")["gains_db"]["noise"] for n in (6, 24))
    assert short["tmedian"] == pytest.approx(long["tmedian"], abs=0.1)


def test_a_harmed_clean_clip_comes_first_from_python_too(tmp_path):
    clip = save_clip(tmp_path / "a.mkv", flight(6, (64, 64)))
    with Restorer(backend=FakeBackend()) as tuned, Restorer(backend=FakeBackend({})) as shipped:
        methods = Methods(tuned, shipped, "the shipped model", filters=())
        report = score_clips(methods, clip, [("noise",), ()])
    assert [row.harmed for row in report.scores.clean + report.scores.clean_beside] == [6, 0]
    assert "clean clips harmed: 1 of 1" in report.text()
    report.save(tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert page.partition("<dt>")[2].startswith("clean clips harmed")
    assert page.partition("<h2 ")[2].startswith('id="harmed"')


def test_photos_or_a_clip_that_is_too_short_are_refused(tmp_path, backend, refusal):
    save(tmp_path / "a.png")
    assert "needs video clips, not photos" in refusal("evaluate", "--clips", "--input", tmp_path)
    save_clip(tmp_path / "a.mkv", flight(5, (64, 64)))
    assert "a.mkv: a clip needs 6 frames" in refusal("evaluate", "--clips", "--input", tmp_path)
    assert not backend.calls


def test_clips_are_scored_beside_another_bundle_and_the_filters(
    tmp_path, evaluate, backend, monkeypatch, capsys
):
    save_clip(tmp_path / "clips/<b>.mkv", flight(9, (120, 160)))
    backend.scores = {}
    dimmer = FakeBackend({"over_exposure": 1}, gain=0.5)
    monkeypatch.setattr("damenet.runtime.restorer.open_backend", lambda *_: dimmer)
    options = ["--tasks=clean,noise,haze", "--frames=6", "--crop=132x96", "--beside=other"]
    scores = evaluate(tmp_path / "clips", "--clips", *options)
    gains = scores["gains_db"]["noise"]
    assert gains["restored"] == 0 and gains["beside"] < -1 < 1 < gains["tmedian"]
    assert list(scores["targets"]) == ["noise"]
    for task, gains in scores["gains_db"].items():
        filters = {name: db for name, db in gains.items() if name not in ("restored", "beside")}
        assert scores["best_filters"][task] == max(filters, key=filters.get)
    assert list(filters) == ["clahe", "dark_channel", "chain"]
    for row in scores["targets"]["noise"].values():
        assert row["kept"]["restored"] == row["kept"]["input"] > 0.85
        assert row["kept"]["beside"] == pytest.approx(row["kept"]["input"] / 2, abs=0.03)
    assert scores["clean"] == [
        {"clip": "<b>.mkv", "frames": 6, "untouched": 6, "harmed": 0, "named": []}
    ]
    assert "made worse: 0 of 2" in capsys.readouterr().out
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "&lt;b&gt;.mkv" in page and "Contrast kept in noise" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--clips", "--frames=4"], "--frames: a clip needs 6 frames"),
        (["--clips", "--frames=99999999"], "lower --frames"),
        (["--clips", "--beside=nowhere"], "nowhere is not a bundle"),
        (["--clips", "--real"], "not allowed with"),
        (["--real", "--tasks=rain"], "takes no --tasks"),
        (["--filters=tmedian"], "'tmedian' is not one of clahe"),
        (["--classes=car"], "need --labelled"),
        (["--frames=9"], "need --clips or --real"),
    ],
)
def test_a_wrong_option_gets_one_line(tmp_path, backend, refusal, options, message):
    clip = save_clip(tmp_path / "a.mkv", flight(6, (64, 64)))
    assert message in refusal("evaluate", "--input", clip, *options)
    assert not backend.calls


def test_a_real_clip_is_judged_by_its_last_frames(tmp_path, evaluate, backend, as_median):
    frames = flight(6, (96, 128))
    for index, frame in enumerate(frames):
        frame[10 + 13 * index :: 90, 20::15] = 255
    save_clip(tmp_path / "real/snow/a.mkv", frames)
    backend.scores = {"snow": 1}
    (left,) = evaluate(tmp_path / "real", "--real", "--frames=5")["pictures"]
    assert left["others"]["tmedian"] == "helped"
    as_median(3)
    (removed,) = evaluate(tmp_path / "real", "--real", "--frames=5")["pictures"]
    assert (left["frames"], left["outcome"], removed["outcome"]) == (5, "not helped", "helped")


def test_the_video_tier_is_scored_beside_the_photo_tier(tmp_path, evaluate, monkeypatch):
    backend = VideoBackend({"noise": 1})
    monkeypatch.setattr("damenet.cli.evaluate.open_backend", lambda *_: backend)
    clip = save_clip(tmp_path / "a.mkv", flight(6, (64, 96)))
    scores = evaluate(clip, "--clips", "--tasks=noise", "--beside=photo", "--no-classical")
    assert list(scores["gains_db"]["noise"]) == ["restored", "beside"]
    assert backend.calls["video"] == backend.calls["restorer"] == 2 * 5
