"""Each ablation changes what it names: a property holds with it, and fails without it."""

from typing import get_args

import pytest
import torch

from damenet.configs.training import Ablation
from damenet.core.photos import find_photos
from damenet.train.data.material import Material
from damenet.train.models.backbone import CDCB
from damenet.train.models.frequency import FrequencyBranch
from damenet.train.models.moe import DecoupledMoE
from damenet.train.models.tokens import GlobalToken, SemanticToken
from damenet.train.stages.restorer import RestorerBatches, RestorerObjective
from tests.train.tiny import condition, picture, restored, tiny_model

G = torch.linspace(-1, 1, 16)[None]


def first(model, kind):
    return next((module for module in model.modules() if isinstance(module, kind)), None)


def routing(model, *factors):
    return first(model, DecoupledMoE).gate(torch.ones(1, 24), condition(*factors).mask)[0]


def absent_token_matters(model):
    before = restored(model, condition("rain"))
    model.restorer.tokens.factor_tokens[2] += 5
    return not torch.equal(before, restored(model, condition("rain")))


def scores_matter(model):
    told = condition("rain")
    return not torch.equal(
        restored(model, told), restored(model, told._replace(scores=told.scores / 2))
    )


def stages_share_a_vector(model):
    return model.restorer.tokens(condition("rain")).std(1).max() < 1e-6


def stays_within_a_window(model):
    block, x = first(model, CDCB), picture(8, 8, 8)
    changed = x.clone()
    changed[:, :, 0, 0] += 1
    return torch.equal(block(x, G)[:, :, 4:], block(changed, G)[:, :, 4:])


def branches_are_averaged(model):
    block, x = first(model, CDCB), picture(8, 8, 8)
    block.modulation.weight.zero_()
    block.modulation.bias.zero_()
    return torch.allclose(block(x, G), (block.spatial(x) + block.frequency(x, G)) / 2, atol=1e-6)


def spatial_experts_act_like_global_ones(model):
    moe, x = first(model, DecoupledMoE), picture(4, 4, 8)
    width = moe.expert_width
    for tensor in (moe.expand.weight, moe.expand.bias, moe.project.weight.transpose(0, 1)):
        tensor[:width] = tensor[2 * width : 3 * width]  # rain's expert becomes a copy of haze's
    moe.expand.bias += 1
    return torch.allclose(
        moe(x, G, condition("rain").mask), moe(x, G, condition("haze").mask), atol=1e-6
    )


def dc_follows_the_masks(model):
    branch = first(model, FrequencyBranch)
    branch.output = torch.nn.Identity()
    branch.filter.vertical.zero_()
    branch.filter.constant.fill_(3)
    return torch.allclose(branch(torch.ones(1, 8, 4, 4), G), torch.tensor(3.0))


def input_is_the_base(model):
    model.restorer.backbone.output.weight.zero_()
    model.restorer.backbone.output.bias.zero_()
    return torch.allclose(restored(model, condition("haze")), picture(64, 64), atol=1e-4)


NETWORK = {
    "no_semantic_embedding": lambda m: torch.equal(
        restored(m, condition("haze")), restored(m, condition("haze", seed=1))
    ),
    "no_global_token": lambda m: not first(m, GlobalToken) and bool(first(m, SemanticToken)),
    "no_semantic_token": lambda m: not first(m, SemanticToken) and bool(first(m, GlobalToken)),
    "no_strict_masking": absent_token_matters,
    "soft_mask": scores_matter,
    "no_stagewise_embedding": stages_share_a_vector,
    "no_frequency_branch": stays_within_a_window,
    "no_gate": branches_are_averaged,
    "shared_moe": lambda m: (routing(m, "rain") > 0).all(),
    "no_decouple_gate": lambda m: routing(m, "rain", "haze").sum().item() == pytest.approx(1),
    "no_spatial_router": spatial_experts_act_like_global_ones,
    "no_dc_correction": dc_follows_the_masks,
    "no_dual_branch": input_is_the_base,
}
LOSSES = {"no_frequency_loss": "frequency", "no_guided_filter_loss": "base"}


def test_every_ablation_has_a_check():
    assert {*NETWORK, *LOSSES, "no_mask_overload"} == set(get_args(Ablation))


@pytest.mark.parametrize("name", NETWORK)
@torch.no_grad()
def test_a_network_ablation_changes_what_it_names(name):
    assert NETWORK[name](tiny_model(f"ablations=[{name}]"))
    assert not NETWORK[name](tiny_model())


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_ablation_drops_exactly_its_term(name, photo_folder):
    full = tiny_model()
    batch = RestorerBatches(full.config, Material(find_photos(photo_folder)), 2, 0)[0]
    whole = RestorerObjective(full)(batch)
    ablated = RestorerObjective(tiny_model(f"ablations=[{name}]"))(batch)
    assert (whole.loss - ablated.loss).item() == pytest.approx(
        0.1 * whole.figures[LOSSES[name]].item(), rel=1e-3
    )


def test_mask_overload_adds_one_global_bit_to_rain_or_snow_alone(photo_folder):
    def batch(*overrides):
        config = tiny_model("stage2.mask_overload=1", *overrides).config
        return RestorerBatches(config, Material(find_photos(photo_folder)), 64, 0)[0]

    drawn = batch()
    alone = (drawn["mask"].sum(1) == 1) & (drawn["mask"][:, :2].sum(1) == 1)
    assert alone.any()
    assert torch.equal(drawn["overload"].sum(1), alone.float())
    assert torch.equal(drawn["overload"][:, 2:5].sum(1), alone.float())
    assert not batch("ablations=[no_mask_overload]")["overload"].any()
