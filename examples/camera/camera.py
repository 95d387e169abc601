"""What comes before and after an int8 image classifier, for a device with no Python.

$ kgen generate examples/camera/camera.py --target c -o camera --prefix camera \\
      --add 'prepare(uint8[480, 640, 3])' --add 'pick(int8[3])'
"""

from typing import Any

import numpy as np

import kgen
from kgen import ops

SIDE = 224
MEAN = np.array([123.675, 116.28, 103.53], np.float32)
DEVIATION = np.array([58.395, 57.12, 57.375], np.float32)
ACTIVATIONS = kgen.Quantized("int8", scale=0.0187, zero_point=-14)
LOGITS = kgen.Quantized("int8", scale=0.03, zero_point=3)


def normalised_centre(frame: Any) -> Any:
    """From (height, width, 3) to (3, SIDE, SIDE)."""
    top, left = (frame.shape[0] - SIDE) // 2, (frame.shape[1] - SIDE) // 2
    centre = frame[top : top + SIDE, left : left + SIDE]
    return ((centre - MEAN) / DEVIATION).transpose(2, 0, 1)


def best_class(logits: Any) -> tuple[Any, Any]:
    """The class, and its probability."""
    return ops.argmax(logits), 1 / np.exp(logits - logits.max()).sum()


prepare = kgen.quantized(normalised_centre, [None], ACTIVATIONS)
pick = kgen.quantized(best_class, [LOGITS], [None, None])
