"""Waves through two slits, as plain NumPy code in one fused function. It draws where they end up."""

from typing import Any

import numpy as np

import kgen

SHADES = np.array(list(" .:-=+*#%@"))


@kgen.fuse(strict=True)
def simulate(water: Any, source: Any, damping: Any) -> Any:
    """The mean square height. `water` is 0 in the walls, and `source` has the left edge's height at each step."""
    height, before, energy = np.zeros_like(water), np.zeros_like(water), np.zeros_like(water)
    inside = np.s_[1:-1, 1:-1]
    for level in source:
        near = height[2:, 1:-1] + height[:-2, 1:-1] + height[1:-1, 2:] + height[1:-1, :-2]
        speed = damping[inside] * (height[inside] - before[inside])
        before[inside] = water[inside] * (height[inside] + speed + 0.25 * (near - 4 * height[inside]))
        height, before = before, height
        height[:, 0] = level
        energy += height**2
    return energy / len(source)


def tank(rows: int, columns: int) -> tuple[Any, Any]:
    """Water with a wall across it, and a damping that swallows the waves at three of its edges."""
    y, x = np.ogrid[:rows, :columns]
    is_wall = (x == columns // 8) & (abs(abs(y - rows / 2) - rows / 10) > 3)
    shore = np.minimum(np.minimum(y, rows - y), columns - x)
    return 1.0 - is_wall, 1 - 0.1 * np.clip(1 - shore / 25, 0, 1) ** 2


def picture(energy: Any) -> str:
    cells = np.sqrt(energy.reshape(-1, 10, energy.shape[1] // 4, 4).mean((1, 3)))
    levels = np.minimum(cells / np.quantile(cells[:, cells.shape[1] // 4 :], 0.99), 1) * (len(SHADES) - 1)
    return "\n".join(map("".join, SHADES[levels.round().astype(int)]))


if __name__ == "__main__":
    water, damping = tank(240, 320)
    print(picture(simulate(water, np.sin(0.2 * np.arange(1200)), damping)))
