"""The paper's equations against values worked out without the code under test."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from damenet.mdur.tasks import FACTORS, GLOBAL_FACTORS, SPATIAL_FACTORS, task_label, task_mask
from damenet.train import losses
from damenet.train.models.attention import WindowAttention
from damenet.train.models.base import apply_tone
from damenet.train.models.frequency import FrequencyBranch, SpectralMasks
from damenet.train.models.moe import DecoupledMoE, Gate, renorm
from tests.train.tiny import condition, picture, restored, tiny_model


def labels(*tasks):
    return torch.from_numpy(np.array([task_label(task) for task in tasks]))


def test_label_similarity_is_the_cosine_of_shared_factors():
    similarity = losses.label_similarity(
        labels((), ("rain",), ("rain", "haze"), ("rain", "haze", "noise"))
    )
    half, third, two_thirds = math.sqrt(1 / 2), math.sqrt(1 / 3), math.sqrt(2 / 3)
    expected = [
        [1, 0, 0, 0],
        [0, 1, half, third],
        [0, half, 1, two_thirds],
        [0, third, two_thirds, 1],
    ]
    np.testing.assert_allclose(similarity, expected, atol=1e-6)


def test_alignment_loss_is_the_mean_kl_of_p_from_q_both_ways():
    angles, prompt_angles = (0.0, 0.5), (0.1, 0.3)
    affinity = [[math.cos(a - b) / 0.07 for b in prompt_angles] for a in angles]
    similarity = [[1, math.sqrt(0.5)], [math.sqrt(0.5), 1]]

    def kl(rows):
        total = 0
        for row, s in zip(rows, similarity, strict=True):
            p = [math.exp(v) / sum(map(math.exp, row)) for v in row]
            q = [math.exp(2 * v) / sum(math.exp(2 * u) for u in s) for v in s]
            total += sum(a * math.log(a / b) for a, b in zip(p, q, strict=True))
        return total / 2

    images = torch.tensor([[3 * math.cos(a), 3 * math.sin(a)] for a in angles])
    prompts = torch.tensor([[math.cos(a), math.sin(a)] for a in prompt_angles])
    loss = losses.alignment_loss(images, prompts, labels(("rain",), ("rain", "haze")))
    assert loss.item() == pytest.approx(
        (kl(affinity) + kl(zip(*affinity, strict=True))) / 2, rel=1e-4
    )


def test_renorm_of_an_empty_group_is_zero_with_finite_gradients():
    weights = torch.tensor([[0.1, 0.0, 0.3], [0.0, 0.0, 0.0]], requires_grad=True)
    result = renorm(weights)
    result.sum().backward()
    np.testing.assert_allclose(result.detach(), [[0.25, 0, 0.75], [0, 0, 0]], atol=1e-6)
    assert weights.grad.isfinite().all()


@given(st.sets(st.sampled_from(FACTORS)), st.floats(0, 1000))
def test_each_group_shares_one_unit_among_its_active_experts(present, scale):
    torch.manual_seed(0)
    gate = Gate(4, [GLOBAL_FACTORS, SPATIAL_FACTORS], masked=True)
    row = gate(scale * torch.randn(1, 4), torch.from_numpy(task_mask(present))[None])[0]
    weights = dict(zip(FACTORS, row.tolist(), strict=True))
    assert all(weights[factor] == 0 for factor in set(FACTORS) - present)
    for group in (GLOBAL_FACTORS, SPATIAL_FACTORS):
        assert sum(weights[f] for f in group) == pytest.approx(float(bool(present & set(group))))


@torch.no_grad()
def test_packed_experts_equal_the_sum_of_equation_14():
    torch.manual_seed(0)
    moe, x, g = DecoupledMoE(6, 2, 4, ()), picture(5, 7, 6), torch.randn(1, 4)
    mask = condition("rain", "noise", "haze").mask
    pi = moe.gate(torch.cat([x.mean((2, 3)), g], 1), mask)[0]
    hidden, maps = moe.expand(x).relu()[0], moe.router.maps(x).sigmoid()[0]

    def expert(start, stop):
        return torch.einsum(
            "oc,chw->ohw", moe.project.weight[:, start:stop, 0, 0], hidden[start:stop]
        )

    base = expert(16, 20) + moe.project.bias[:, None, None]
    expected = (
        base + expert(4, 6) + pi[0] * maps[0] * expert(0, 2) + pi[6] * maps[6] * expert(12, 14)
    )
    torch.testing.assert_close(moe(x, g, mask)[0], expected)


@pytest.mark.parametrize("index", range(8), ids=FACTORS)
@pytest.mark.parametrize("part", ["token", "expert"])
@torch.no_grad()
def test_a_factors_token_and_expert_act_only_when_it_is_present(index, part):
    model = tiny_model()
    absent, present = condition(*set(FACTORS) - {FACTORS[index]}), condition(FACTORS[index])
    before = restored(model, absent), restored(model, present)
    if part == "token":
        model.restorer.tokens.factor_tokens[index] += 5
    else:
        for moe in (m for m in model.modules() if isinstance(m, DecoupledMoE)):
            moe.expand.bias[index * moe.expert_width : (index + 1) * moe.expert_width] += 5
    assert torch.equal(restored(model, absent), before[0])
    assert not torch.allclose(restored(model, present), before[1])


@torch.no_grad()
def test_the_dc_entry_scales_the_mean_and_nothing_else():
    torch.manual_seed(0)
    branch, x = FrequencyBranch(SpectralMasks(3, 3, True), 4, True), picture(9, 12)
    branch.output = torch.nn.Identity()
    branch.dc.bias.fill_(0.25)
    branch.dc.mlp[2].weight.zero_()
    branch.dc.mlp[2].bias.fill_(math.atanh(0.5))
    g = torch.randn(1, 4)
    corrected = branch(x, g)
    torch.testing.assert_close(corrected.mean((2, 3)), (1 + 0.25 + 0.1 * 0.5) * x.mean((2, 3)))
    branch.dc = None
    assert (corrected - branch(x, g)).std((2, 3)).max() < 1e-6


def test_frequency_loss_ignores_the_centre_square():
    columns = torch.arange(40.0).expand(1, 3, 40, 40)
    flat = torch.zeros(1, 3, 40, 40)
    assert losses.frequency_loss(torch.cos(2 * math.pi * 3 * columns / 40), flat) < 1e-5
    # Two bins of height 40 / 2, among the 40 x 40 - 7 x 7 that count.
    outside = losses.frequency_loss(torch.cos(2 * math.pi * 4 * columns / 40), flat)
    assert outside.item() == pytest.approx(40 / (1600 - 49), rel=1e-3)


def test_guided_filter_keeps_an_edge_and_drops_faint_texture():
    step = (torch.arange(80) >= 40).float().expand(1, 3, 80, 80) * 0.8
    texture = 0.02 * (picture(80, 80) - 0.5)
    filtered = losses.guided_filter(step + texture)
    assert (filtered - step).abs().max() < 0.04
    assert filtered[..., :8].std() < 0.1 * texture.std()


@torch.no_grad()
def test_shifted_windows_cross_window_borders_but_not_the_frames_edge():
    torch.manual_seed(0)
    attention, x = WindowAttention(4, 4, 4, shifted=True), picture(8, 8, 4)

    def reach(row, column):
        changed = x.clone()
        changed[:, :, row, column] += 1
        return set(
            map(tuple, (attention(changed) - attention(x)).abs().sum(1)[0].nonzero().tolist())
        )

    assert reach(0, 0) == {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert reach(3, 3) == {(r, c) for r in range(2, 6) for c in range(2, 6)}


@torch.no_grad()
def test_the_tone_curve_is_the_identity_without_a_global_factor():
    base = tiny_model().restorer(picture(), condition("rain", "noise"), picture(seed=1)).base
    torch.testing.assert_close(base, picture())


@torch.no_grad()
def test_a_tile_gets_the_same_tone_as_its_part_of_the_whole_frame():
    frame = picture(128, 192)
    tone = tiny_model().restorer.tone(picture(), condition("haze"))
    tile = apply_tone(frame[:, :, 32:96, 96:], tone, torch.tensor([[0.25, 0.5, 0.75, 1.0]]))
    assert (tile - apply_tone(frame, tone)[:, :, 32:96, 96:]).abs().max() < 1 / 255
    assert (tile - frame[:, :, 32:96, 96:]).abs().mean() > 2 / 255


def test_mixed_precision_leaves_the_guided_filter_exact():
    with torch.autocast("cpu", torch.bfloat16):
        filtered = losses.guided_filter(picture())
    assert torch.equal(filtered, losses.guided_filter(picture()))
