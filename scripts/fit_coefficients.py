"""Fit the polynomials of the vector math functions, and write coefficients.h.

Each fit minimises the greatest weighted error, by Remez's exchange on a grid in 50-digit
arithmetic. Coefficients are rounded to their C type one at a time from the lowest power up, and
the rest are fitted again to make up for it.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

HEADER = Path(__file__).resolve().parents[1] / "templates/c/include/kgen/math/coefficients.h"
GRID_POINTS = 400
mp.mp.dps = 50

Real = Any  # an mpmath number


class Precision(NamedTuple):
    tag: str
    ctype: str
    round: Callable[[Real], Any]

    def literal(self, value: Real) -> str:
        return str(self.round(value)) + ("f" if self.ctype == "float" else "")


F32, F64 = Precision("f32", "float", np.float32), Precision("f64", "double", np.float64)


class Fit(NamedTuple):
    name: str
    meaning: str
    degree: int
    interval: tuple[Real, Real]
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]  # turns an error of P into the error that matters


class Pieces(NamedTuple):
    """As many as fill two AVX-512 registers. The last is only the function's limit, which it has all but reached."""

    name: str
    precision: Precision
    function: Callable[[Real], Real]
    step: float
    degree: int


def solve(fit: Fit, precision: Precision) -> tuple[list[Real], Real]:
    """The rounded coefficients from the lowest power up, and their greatest weighted error."""
    low, high = map(mp.mpf, fit.interval)
    angles = (mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS))
    grid = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    weights = [fit.weight(x) for x in grid]
    left = [fit.target(x) for x in grid]
    coefficients: list[Real] = []
    fitted = [mp.mpf(0)] * (fit.degree + 1)
    for power in range(fit.degree + 1):
        # Past the first terms rounding costs little, and a gap in the powers needs a positive grid.
        if power == 0 or (power < 3 and low >= 0):
            fitted = remez(grid, left, weights, power, fitted)
        coefficients.append(mp.mpf(float(precision.round(fitted.pop(0)))))
        left = [y - coefficients[-1] * x**power for x, y in zip(grid, left, strict=True)]
    return coefficients, max(abs(y * w) for y, w in zip(left, weights, strict=True))


def remez(grid: list[Real], values: list[Real], weights: list[Real], first: int, guess: list[Real]) -> list[Real]:
    """Coefficients for the powers from `first` up that are no worse than `guess`."""

    def errors_of(coefficients: list[Real]) -> list[Real]:
        points = zip(grid, values, weights, strict=True)
        return [(y - mp.polyval(coefficients[::-1], x) * x**first) * w for x, y, w in points]

    best = max(map(abs, errors_of(guess))), guess
    powers, count = range(first, first + len(guess)), len(guess) + 1
    nodes = [round((len(grid) - 1) * (i + 0.5) / count) for i in range(count)]
    for _ in range(30):
        rows = [[*(grid[n] ** power for power in powers), (-1) ** i / weights[n]] for i, n in enumerate(nodes)]
        *coefficients, _level = mp.lu_solve(mp.matrix(rows), [values[n] for n in nodes])
        errors = errors_of(coefficients)
        sizes = list(map(abs, errors))
        best = min(best, (max(sizes), coefficients))
        runs = groupby(range(len(grid)), key=[error > 0 for error in errors].__getitem__)
        peaks = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(peaks) > count:
            peaks.pop(0 if sizes[peaks[0]] < sizes[peaks[-1]] else -1)
        if peaks == nodes or len(peaks) < count:
            break
        nodes = peaks
    return best[1]


def odd(name: str, function: Callable[[Real], Real], limit: Real, degree: int) -> Fit:
    return Fit(
        name,
        f"{name}(x) = x + x^3 P(x^2)",
        degree,
        (0, limit**2),
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


@cache
def erfinv_ratio(w: Real) -> Real:
    """erfinv(x) / x, where w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    log_complement = -w - mp.log1p(x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_complement, mp.sqrt(w) * 0.9) / x


def erfinv_piece(name: str, degree: int, middle: Real, least_w: Real, most_w: Real) -> Fit:
    return Fit(
        name,
        "erfinv(x) = x sqrt(w) P(w^(-1/4) - middle)",
        degree,
        (mp.root(most_w, -4) - middle, mp.root(least_w, -4) - middle),
        lambda d: erfinv_ratio((d + middle) ** -4) * (d + middle) ** 2,
        lambda _: 1,
    )


def normal_tail(x: Real) -> Real:
    return mp.erfc(x / mp.sqrt(2)) / 2


PIECEWISE = (
    Pieces("tanh", F32, mp.tanh, 19 / 64, 6),
    Pieces("normal_tail", F32, normal_tail, 13 / 64, 4),
    Pieces("erf", F64, mp.erf, 13 / 32, 13),
)


def leading_bits(value: Real, bits: int) -> Real:
    scale = mp.mpf(2) ** (bits - 1 - mp.floor(mp.log(value, 2)))
    return mp.floor(value * scale) / scale


def constants(precision: Precision) -> dict[str, Real]:
    single = precision is F32
    ln2_high = leading_bits(mp.ln2, 16 if single else 40)  # its product with an exponent is exact
    log10_2_high = leading_bits(mp.log10(2), 16 if single else 40)
    half_pi_high = mp.mpf(float(precision.round(mp.pi / 2)))
    shared = {
        "log2_e": 1 / mp.ln2,
        "ln2_high": ln2_high,
        "ln2_low": mp.ln2 - ln2_high,
        "log10_e": 1 / mp.ln10,
        "log10_2_high": log10_2_high,
        "log10_2_low": mp.log10(2) - log10_2_high,
        "half_pi_high": half_pi_high,
        "half_pi_low": mp.pi / 2 - half_pi_high,
        "sqrt_half": mp.sqrt(0.5),
        "smallest_normal": mp.mpf(2) ** (-126 if single else -1022),
        "exp_lowest": -112 if single else -760,
        "exp_highest": 89.625 if single else 710.625,  # where even exp(x) / 2 has overflowed
        "sinh_switch": 1,
        "erf_limit": 4 if single else 6,  # where erf has rounded to 1
        "erfinv_switch": 5,
        "erfinv_tail_middle": 0.53125,
        "erfinv_far_switch": 36,
        "erfinv_far_middle": 0.359375 if single else 0.296875,
    }
    double = {"inverse_pi": 1 / mp.pi, "erfc_limit": 27.5, "erfc_middle": 4}
    steps = {f"{each.name}_step": each.step for each in PIECEWISE if each.precision is precision}
    return shared | ({} if single else double) | steps


def fits(precision: Precision) -> Iterator[Fit]:
    c = {name: mp.mpf(value) for name, value in constants(precision).items()}

    def degree(single: int, double: int) -> int:
        return single if precision is F32 else double

    reach = mp.ln2 / 2 * 1.001
    yield Fit(
        "exp", "exp(r) = 1 + r + r^2 P(r)", degree(4, 9), (-reach, reach),
        lambda r: (mp.expm1(r) - r) / r**2, lambda r: (abs(r) + 0.02) ** 2 / mp.exp(r),
    )  # fmt: skip
    yield Fit(
        "log", "2 atanh(s) = 2s + s^3 P(s^2)", degree(2, 6), (0, (3 - mp.sqrt(8)) ** 2),
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, lambda z: z / 2,
    )  # fmt: skip
    yield odd("sinh", mp.sinh, c["sinh_switch"], degree(2, 6))
    yield odd("tanh", mp.tanh, reach / 2, degree(2, 6))
    yield odd("asin", mp.asin, mp.mpf(0.5), degree(4, 11))
    yield odd("atan", mp.atan, mp.mpf(1), degree(7, 19))
    yield Fit(
        "erf", "erf(x) = x + x P(x^2)", degree(6, 11), (0, 1),
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
    )  # fmt: skip
    yield Fit(
        "log_erfc", "log(erfc(x)) = P(x - 1)", degree(6, 16), (0, c["erf_limit"] - 1),
        lambda d: mp.log(mp.erfc(d + 1)), lambda d: mp.erfc(d + 1) + mp.erfc(c["erf_limit"]) * 50,
    )  # fmt: skip
    half, far = c["erfinv_switch"] / 2, c["erfinv_far_switch"]
    yield Fit(
        "erfinv", "erfinv(x) = x P(w - switch / 2), with w = -log(1 - x^2)", degree(9, 22), (-half, half),
        lambda d: erfinv_ratio(d + half), lambda d: 1 / erfinv_ratio(d + half),
    )  # fmt: skip
    # One polynomial for the whole tail would have terms that cancel.
    yield erfinv_piece("erfinv_tail", degree(11, 29), c["erfinv_tail_middle"], 2 * half, far)
    yield erfinv_piece("erfinv_far", degree(5, 15), c["erfinv_far_middle"], far, degree(104, 745))
    yield from single_fits() if precision is F32 else double_fits(c)


def single_fits() -> Iterator[Fit]:
    yield Fit(
        "log1p", "log(1 + f) = f + f^2 P(f)", 7, (-0.25, 0.5),
        lambda f: (mp.log1p(f) - f) / f**2, lambda f: (abs(f) + 0.02) * f / mp.log1p(f),
    )  # fmt: skip
    yield Fit("exp2", "2^f = P(f)", 5, (-0.5, 0.5), lambda f: 2**f, lambda f: 2**-f)
    yield Fit(
        "log2_normal_tail", "log2(normal_cdf(-x)) = P(x), which falls for ever", 8, (0, 8),
        lambda x: mp.log(normal_tail(x), 2), lambda x: normal_tail(x) * (0.5 + x) + 1e-7,
    )  # fmt: skip


def double_fits(c: dict[str, Real]) -> Iterator[Fit]:
    yield odd("sin", mp.sin, mp.pi / 4 * 1.001, 5)
    yield Fit(
        "cos", "cos(x) = 1 - x^2 / 2 + x^4 P(x^2)", 5, (0, (mp.pi / 4 * 1.001) ** 2),
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, lambda z: z**2,
    )  # fmt: skip
    yield Fit(
        "rough_sin", "sin(x) = x P(x^2), to float32's precision", 4, (0, (mp.pi / 2 * 1.001) ** 2),
        lambda z: mp.sinc(mp.sqrt(z)), lambda z: 1 / mp.sinc(mp.sqrt(z)),
    )  # fmt: skip
    reach = mp.ln2 / 2 * 1.001
    yield Fit(
        "fine_exp", "exp(r) = 1 + r + r^2 / 2 + r^3 / 2 P(r)", 9, (-reach, reach),
        lambda r: (mp.expm1(r) - r - r**2 / 2) / (r**3 / 2), lambda r: (abs(r) + 0.02) ** 3 / 2,
    )  # fmt: skip
    yield Fit(
        "fine_log", "2 atanh(s) = 2s + 2/3 s^3 + s^5 P(s^2)", 7, (0, (3 - mp.sqrt(8)) ** 2),
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2, lambda z: (z + 0.002) ** 2 / 2,
    )  # fmt: skip
    middle, limit = c["erfc_middle"], c["erfc_limit"]

    def scaled(q: Real) -> Real:
        x = middle * (1 + q) / (1 - q)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)

    meaning = "erfc(x) = exp(-x^2) P((x - middle) / (x + middle)) / (1 + 2x)"
    yield Fit("erfc", meaning, 21, (-1, (limit - middle) / (limit + middle)), scaled, lambda _: 1)


def table(name: str, values: list[Real], precision: Precision) -> str:
    literals = [precision.literal(value) for value in values]
    width = 5 if precision is F32 else 3
    rows = (", ".join(literals[i : i + width]) for i in range(0, len(literals), width))
    body = "".join(f"    {row},\n" for row in rows)
    return f"static const {precision.ctype} {name}[] = {{\n{body}}};\n"


def piece(pieces: Pieces, start: Real) -> tuple[list[Real], Real]:
    """The constant term is the value at the start, so the first piece is exact at 0.

    Errors are relative to the function's value or, if it falls, to that at 0.
    """
    f, first = pieces.function, mp.mpf(float(pieces.precision.round(pieces.function(start))))
    slope = Fit(
        "", "", pieces.degree - 1, (0, pieces.step),
        lambda d: (f(start + d) - f(start)) / d, lambda d: d / max(f(0), f(start + d)),
    )  # fmt: skip
    rest, error = solve(slope, pieces.precision)
    return [first, *rest], error + (abs(first - f(start)) / max(f(0), f(start)) if start else 0)


def pieces_table(pieces: Pieces) -> str:
    name, precision, function, step, degree = pieces
    count = 128 // precision.round(0).itemsize
    fitted, errors = zip(*(piece(pieces, mp.mpf(k * step)) for k in range(count - 1)), strict=True)
    rows = [*fitted, [function(mp.inf)] + [0] * degree]
    values = [row[power] for power in range(degree, -1, -1) for row in rows]
    meaning = f"{name}(k step + d) = P_k(d), with a power's {count} coefficients together"
    return f"// {meaning}; error {float(max(errors)):.1e}\n{table(f'{name}_pieces_{precision.tag}', values, precision)}"


def half_pi_parts() -> list[Real]:
    parts: list[Real] = []
    for bits in (33, 33, 33, 53):
        parts.append(leading_bits(mp.pi / 2 - sum(parts), bits))
    return parts


def header() -> str:
    blocks = [
        "// Written by scripts/fit_coefficients.py. Polynomials run from the highest power down, and\n"
        "// each states the error that it alone leaves in its function.\n#pragma once\n"
    ]
    for precision in (F32, F64):
        blocks.append(
            "".join(
                f"static const {precision.ctype} {name}_{precision.tag} = {precision.literal(value)};\n"
                for name, value in constants(precision).items()
            )
        )
        for fit in fits(precision):
            coefficients, error = solve(fit, precision)
            terms = table(f"{fit.name}_terms_{precision.tag}", coefficients[::-1], precision)
            blocks.append(f"// {fit.meaning}; error {float(error):.1e}\n{terms}")
    blocks += map(pieces_table, PIECEWISE)
    blocks.append("// pi / 2, 33 bits at a time\n" + table("half_pi_parts", half_pi_parts(), F64))
    return "\n".join(blocks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="exit 1 if the header would change")
    check = parser.parse_args().check
    text = header()
    if check:
        return int(HEADER.read_text() != text)
    HEADER.write_text(text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
