import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet.export.fft import BlockProduct, ConvolutionFilter, MatrixFilter
from damenet.train.models.edge.spectrum import SpectralProduct
from damenet.train.models.frequency import SpectralMasks


@pytest.mark.parametrize(
    ("rewrite", "cosine"), [("convolution", True), ("matrix", True), ("matrix", False)]
)
@settings(max_examples=40)
@given(st.integers(3, 70), st.integers(3, 70), st.integers(2, 4), st.booleans())
def test_a_rewrite_matches_torch_fft_on_odd_and_even_sizes(
    rewrite, cosine, height, width, terms, correct_dc
):
    torch.manual_seed(height * width)
    masks = SpectralMasks(5, terms, cosine).requires_grad_(False)
    masks.constant.normal_()
    lowered = (
        ConvolutionFilter(masks)
        if rewrite == "convolution"
        else MatrixFilter(masks, (height, width))
    )
    inputs = (
        torch.randn(2, 5, height, width) + 1,
        torch.randn(2, 2).softmax(1),
        torch.rand(2, 5) if correct_dc else None,
    )
    assert (lowered(*inputs) - masks(*inputs)).abs().max() < 1e-4


def test_the_matrix_rewrite_keeps_a_bright_1080p_map_far_from_fp16s_limit():
    lowered = MatrixFilter(SpectralMasks(1, 3, False), (1080, 1920))
    # The mean alone would put 100 x sqrt(1080 x 1920) = 144,000 in the DC bin.
    x, peaks = torch.full((1, 1, 1080, 1920), 100.0), []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            peaks.extend([result.abs().max()] if isinstance(result, torch.Tensor) else [])
            return result

    with Watch():
        lowered(x, torch.tensor([[0.5, 0.5]]), torch.ones(1, 1))
    assert max(peaks) < 101


@given(rows=st.integers(1, 5), columns=st.integers(1, 5))
def test_the_block_product_matches_torch_fft_for_any_taps(rows, columns):
    torch.manual_seed(0)
    padded, taps = torch.rand(1, 1, 8 * rows + 16, 8 * columns + 16), torch.randn(1, 1, 17, 17)
    expected = SpectralProduct()(padded, taps)
    torch.testing.assert_close(BlockProduct()(padded, taps), expected, atol=1e-4, rtol=0)
