import numpy as np
from PIL import Image

from retrieval.feedback.descriptor import describe


def stripes(period):
    grey = (128 + 100 * np.sin(np.arange(128) * 2 * np.pi / period)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(grey[None, :, None], (128, 128, 3)))


def strengths(pixels):
    """(scale, orientation): the mean level of response."""
    return describe([pixels])[0, 64:].reshape(2, 8, 8) @ np.arange(8) * 8


def test_a_flat_colour_has_one_bin_and_no_texture(tmp_path):
    red, blue = (np.full((30, 50, 3), colour, np.uint8) for colour in ([255, 0, 0], [0, 0, 255]))
    Image.fromarray(red).save(tmp_path / "red.png")
    found = describe([red, blue, tmp_path / "red.png"]).reshape(3, 3, 8, 8)
    np.testing.assert_allclose(found.sum((2, 3)), 1)
    assert found[0, 0, 7, 7] == found[1, 0, 7, 0] == 1  # a*, b*: red is (80, 67) and blue (79, -108)
    assert (found[0] == found[2]).all()
    assert not strengths(red).any()
    assert describe([]).shape == (0, 192)


def test_stripes_answer_at_their_scale_and_orientation():
    fine, coarse, turned = strengths(stripes(4)), strengths(stripes(16)), strengths(stripes(4).swapaxes(0, 1))
    assert fine[0, 0] > max(fine[1, 0], fine[0, 4], coarse[0, 0]) + 2
    assert coarse[1, 0] > max(coarse[0, 0], coarse[1, 4]) + 2
    np.testing.assert_allclose(turned[0, 4], fine[0, 0], atol=0.01)
