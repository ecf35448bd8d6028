import copy

import numpy as np
import pytest
import timm
import torch
from timm.layers import GELUTanh
from timm.models.convnext import ConvNeXtBlock
from timm.models.vision_transformer import Block

from retrieval.models.network import backbone
from retrieval.models.network.backbone import Backbone
from retrieval.models.network.int8 import blocks as int8
from retrieval.models.network.int8 import kernels as int8_kernels
from retrieval.models.network.int8.blocks import Int8ConvNeXtBlock, has_int8_form

pytestmark = pytest.mark.skipif(not backbone.has_fast_int8(torch.device("cpu")), reason="there is no AVX2")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_block(width, kind=ConvNeXtBlock, **options):
    block = kind(width, **options).requires_grad_(False).eval()
    for parameter in block.parameters():
        parameter.normal_(std=0.7 if parameter.ndim == 1 else parameter[0].numel() ** -0.5)
    return block


@pytest.mark.parametrize("options", [{}, {"conv_mlp": True}, {"ls_init_value": None}])
@pytest.mark.parametrize("width", [7, 48])
def test_a_block_matches_timms(width, options, monkeypatch):
    monkeypatch.setattr(int8, "TILE", 2000)
    block, maps = random_block(width, **options), 5 * torch.randn(2, width, 6, 9) + 3
    before = maps.clone()
    found, expected = Int8ConvNeXtBlock(block)(maps) - maps, block(maps) - maps
    assert (found - expected).norm() < 0.02 * expected.norm()
    assert torch.equal(maps, before)


@pytest.mark.parametrize("options", [{}, {"qkv_bias": True, "init_values": 1.0, "act_layer": GELUTanh}])
def test_a_transformer_block_matches_timms(options):
    block = random_block(48, Block, num_heads=4, **options)
    tokens = torch.randn(2, 30, 48) * torch.logspace(-2, 2, 30)[:, None]
    assert has_int8_form(block)
    found, expected = int8.int8_form(block)(tokens) - tokens, block(tokens) - tokens
    assert 0 < (found - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("inputs", [7, 64])
def test_the_largest_bytes_and_weights_do_not_overflow(inputs):
    weight = torch.cat([torch.ones(1, inputs), -torch.ones(1, inputs), torch.randn(30, inputs)])
    product = int8.Int8Product(weight)
    tokens = np.full((3, inputs), 255)
    np.testing.assert_array_equal(product(tokens.astype(np.uint8)), tokens @ product.whole.numpy().T)


def test_flat_maps_and_dead_channels_stay_finite():
    block = random_block(16)
    block.conv_dw.bias.zero_()
    block.norm.weight[3] = block.gamma[5] = block.mlp.fc1.weight[2] = 0
    maps = torch.zeros(1, 16, 4, 4)
    torch.testing.assert_close(Int8ConvNeXtBlock(block)(maps), block(maps), atol=0.02, rtol=0)


@pytest.mark.parametrize("shift", [-30, 0, 30])
def test_rounding_is_within_half_a_step_and_keeps_zero(shift):
    values = np.append(np.random.default_rng(0).normal(shift, 5, 99), 0).astype(np.float32)
    whole, grid = np.empty(100, np.uint8), np.empty(2, np.float32)
    int8_kernels._round(values, whole, grid)
    restored = whole * grid[0] + grid[1]
    assert abs(restored - values).max() <= 0.501 * np.ptp(values) / 254
    assert abs(restored[-1]) < 1e-5


@pytest.mark.parametrize(
    ("bump", "exact", "error"),
    [
        (int8_kernels.GELU, torch.nn.functional.gelu, 4e-4),
        (int8_kernels.QUICK_GELU, lambda x: x * torch.sigmoid(1.702 * x), 1.5e-3),
    ],
)
def test_the_polynomial_gives_gelu(bump, exact, error):
    values, (end, coefficients) = np.linspace(-12, 12, 999), bump
    found = values.clip(0) - np.polyval(coefficients, abs(values).clip(max=end))
    np.testing.assert_allclose(found, exact(torch.tensor(values)), atol=error)


@pytest.mark.parametrize(("name", "error"), [("test_convnext", 0.02), ("test_vit", 0.03)])
@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_only_a_frozen_backbone_on_a_fit_processor_uses_int8(name, error, has_bfloat16, monkeypatch):
    monkeypatch.setattr(backbone, "has_fast_bfloat16", lambda _: has_bfloat16)
    monkeypatch.setattr(backbone, "has_fast_int8", lambda _: True)
    automatic, exact = (Backbone(name, 64, False, p) for p in ("auto", "float32"))
    for key, parameter in (*automatic.named_parameters(), *exact.named_parameters()):
        if key.endswith("gamma"):  # Untrained blocks add almost nothing.
            parameter.fill_(1)
    pixels = torch.randint(256, (3, 3, 64, 64), dtype=torch.uint8)
    assert (automatic.number_format, exact.number_format) == ("int8", "float32")
    assert automatic.half_format == (torch.bfloat16 if has_bfloat16 and name == "test_vit" else None)
    assert exact.half_format is None
    for found, expected in zip(automatic(pixels), exact(pixels), strict=True):
        assert 0 < (found - expected).float().norm() < error * expected.float().norm()
    assert (automatic.digest, automatic.state_dict().keys()) == (exact.digest, exact.state_dict().keys())
    assert torch.equal(copy.deepcopy(automatic)(pixels)[2], automatic(pixels)[2])
    assert automatic.requires_grad_(True).number_format != "int8"
    monkeypatch.setattr(backbone, "has_fast_int8", lambda _: False)
    assert automatic.requires_grad_(False).number_format != "int8"


@pytest.mark.parametrize("name", ["test_resnet", "convnextv2_atto", "vit_base_patch32_clip_quickgelu_224"])
def test_other_blocks_have_no_int8_form(name):
    with torch.device("meta"):
        assert not has_int8_form(timm.create_model(name))


def test_no_image_affects_another():
    block, maps = Int8ConvNeXtBlock(random_block(32)), torch.randn(3, 32, 8, 8)
    maps[0] *= 1000
    assert torch.equal(block(maps)[2:], block(maps[2:]))
