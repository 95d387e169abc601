"""Blurs an image with a box of any size, in a time that doesn't depend on that size."""

from typing import Any

import numpy as np

import kgen


@kgen.fuse
def integral_image(image: Any) -> Any:
    """The sum of all that is above and to the left of each pixel. Sums may wrap: their differences are still right."""
    return image.astype(np.uint32).cumsum(0, dtype=np.uint32).cumsum(1, dtype=np.uint32)


@kgen.fuse
def box_mean(top_left: Any, top_right: Any, bottom_left: Any, bottom_right: Any, area: int) -> Any:
    total = bottom_right - bottom_left - top_right + top_left
    return np.round(total / area).astype(np.uint8)


def box_filter(image: Any, radius: int) -> Any:
    """`image` is uint8, with or without an axis of channels. Its edges are repeated."""
    side = 2 * radius + 1
    margins = [(radius + 1, radius)] * 2 + [(0, 0)] * (image.ndim - 2)
    sums = integral_image(np.pad(image, margins, mode="edge"))
    return box_mean(sums[:-side, :-side], sums[:-side, side:], sums[side:, :-side], sums[side:, side:], side * side)


if __name__ == "__main__":
    noise = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    print(f"The deviation of noise falls from {noise.std():.1f} to {box_filter(noise, 5).std():.1f}.")
