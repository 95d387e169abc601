"""The programs as loops, ported by hand for Numba. Each is tried serial and with its outer loops in parallel."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import prange

_inlined: Callable[[Any], Any] = numba.njit(inline="always", error_model="numpy")


@_inlined
def _laplacian(f: Any, i: int, j: int, k: int) -> Any:
    return 4 * f[i, j, k] - (f[i + 1, j, k] + f[i - 1, j, k] + f[i, j + 1, k] + f[i, j - 1, k])


@_inlined
def _limited(flux: float, slope: float) -> float:
    return 0.0 if flux * slope > 0 else flux


@_inlined
def _flux(speed: float, before: float, left: float, right: float, after: float, courant: float) -> float:
    jump = right - left
    ratio = (left - before if speed > 0 else after - right) / (1e-20 if abs(jump) < 1e-20 else jump)
    limiter = max(0.0, min(1.0, 2 * ratio), min(2.0, ratio))
    return 0.5 * (speed * (left + right) - abs(speed) * (1 - limiter * (1 - abs(speed) * courant)) * jump)


@_inlined
def _moved(w: Any, u: Any, v: Any, i: int, j: int, dt: float, h: float, nu: float) -> Any:
    carried = u[i, j] * (w[i, j] - w[i, j - 1]) + v[i, j] * (w[i, j] - w[i - 1, j])
    spread = w[i, j + 1] + w[i, j - 1] + w[i + 1, j] + w[i - 1, j] - 4 * w[i, j]
    return w[i, j] - dt / h * carried + nu * dt / h**2 * spread


def diffusion_1d(u: Any, steps: int, alpha: float) -> Any:
    new = u.copy()
    for _ in range(steps):
        for i in prange(len(u) - 2):
            new[i + 1] = u[i + 1] + alpha * (u[i + 2] - 2 * u[i + 1] + u[i])
        u, new = new, u
    return u


def diffusion_2d(u: Any, steps: int) -> Any:
    new = u.copy()
    for _ in range(steps):
        for i in prange(u.shape[0] - 2):
            for j in range(u.shape[1] - 2):
                new[i + 1, j + 1] = 0.25 * (u[i + 2, j + 1] + u[i, j + 1] + u[i + 1, j + 2] + u[i + 1, j])
        u, new = new, u
    return u


def diffusion_3d(u: Any, steps: int, alpha: float) -> Any:
    new = u.copy()
    for _ in range(steps):
        for i in prange(u.shape[0] - 2):
            for j in range(u.shape[1] - 2):
                for k in range(u.shape[2] - 2):
                    centre = u[i + 1, j + 1, k + 1]
                    new[i + 1, j + 1, k + 1] = centre + alpha * (
                        (u[i + 2, j + 1, k + 1] - 2 * centre + u[i, j + 1, k + 1])
                        + (u[i + 1, j + 2, k + 1] - 2 * centre + u[i + 1, j, k + 1])
                        + (u[i + 1, j + 1, k + 2] - 2 * centre + u[i + 1, j + 1, k])
                    )
        u, new = new, u
    return u


def wave(p: Any, vx: Any, vy: Any, source: Any, c: float) -> Any:
    n, m = p.shape
    for t in range(len(source)):
        for i in prange(n - 1):
            for j in range(m):
                vx[i + 1, j] -= c * (p[i + 1, j] - p[i, j])
        for i in prange(n):
            for j in range(m - 1):
                vy[i, j + 1] -= c * (p[i, j + 1] - p[i, j])
        for i in prange(n):
            for j in range(m):
                p[i, j] -= c * (vx[i + 1, j] - vx[i, j] + vy[i, j + 1] - vy[i, j])
        for j in range(m):
            p[0, j] = source[t]
    return p


def cavity(u: Any, v: Any, p: Any, dt: float, h: float, nu: float, sweeps: int, tolerance: float) -> Any:
    (n, m), change = u.shape, np.inf
    while change > tolerance:
        un, vn = u.copy(), v.copy()
        rhs = h / (2 * dt) * (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1])
        for _ in range(sweeps):
            old = p.copy()
            for i in prange(n - 2):
                for j in range(m - 2):
                    near = old[i + 1, j + 2] + old[i + 1, j] + old[i + 2, j + 1] + old[i, j + 1]
                    p[i + 1, j + 1] = 0.25 * (near - rhs[i, j])
            for k in range(n):
                p[k, -1], p[k, 0] = p[k, -2], p[k, 1]
            for k in range(m):
                p[0, k], p[-1, k] = p[1, k], 0
        for i in prange(n - 2):
            for j in range(m - 2):
                a, b = np.int64(i) + 1, j + 1
                u[a, b] = _moved(un, un, vn, a, b, dt, h, nu) - dt / (2 * h) * (p[a, b + 1] - p[a, b - 1])
                v[a, b] = _moved(vn, un, vn, a, b, dt, h, nu) - dt / (2 * h) * (p[a + 1, b] - p[a - 1, b])
        u[-1, :] = 1
        change = np.sum(np.abs(u - un)) / np.sum(np.abs(u))
    return u


def limited_diffusion(f: Any, weight: Any, out: Any) -> Any:
    for row in prange(out.shape[0]):
        i = np.int64(row) + 2
        for j in range(2, out.shape[1] + 2):
            for k in range(out.shape[2]):
                lap = _laplacian(f, i, j, k)
                east = _limited(_laplacian(f, i + 1, j, k) - lap, f[i + 1, j, k] - f[i, j, k])
                west = _limited(lap - _laplacian(f, i - 1, j, k), f[i, j, k] - f[i - 1, j, k])
                north = _limited(_laplacian(f, i, j + 1, k) - lap, f[i, j + 1, k] - f[i, j, k])
                south = _limited(lap - _laplacian(f, i, j - 1, k), f[i, j, k] - f[i, j - 1, k])
                out[i - 2, j - 2, k] = f[i, j, k] - weight[i - 2, j - 2, k] * (east - west + north - south)
    return out


def ocean_step(tracer: Any, u: Any, v: Any, kappa: Any, dt: float) -> Any:
    t, levels = tracer, tracer.shape[2]
    for row in prange(t.shape[0] - 4):
        i, b, d = np.int64(row) + 2, np.empty(levels), np.empty(levels)
        for j in range(2, t.shape[1] - 2):
            for k in range(levels):
                here = t[i, j, k, 0]
                east = _flux(u[i, j, k, 0], t[i - 1, j, k, 0], here, t[i + 1, j, k, 0], t[i + 2, j, k, 0], dt)
                west = _flux(u[i - 1, j, k, 0], t[i - 2, j, k, 0], t[i - 1, j, k, 0], here, t[i + 1, j, k, 0], dt)
                north = _flux(v[i, j, k, 0], t[i, j - 1, k, 0], here, t[i, j + 1, k, 0], t[i, j + 2, k, 0], dt)
                south = _flux(v[i, j - 1, k, 0], t[i, j - 2, k, 0], t[i, j - 1, k, 0], here, t[i, j + 1, k, 0], dt)
                d[k] = here - dt * (east - west + north - south)
                b[k] = 1 + (dt * kappa[i, j, k - 1] if k else 0) + (dt * kappa[i, j, k] if k < levels - 1 else 0)
            for k in range(1, levels):
                off = -dt * kappa[i, j, k - 1]
                w = off / b[k - 1]
                b[k] -= w * off
                d[k] -= w * d[k - 1]
            t[i, j, -1, 1] = d[-1] / b[-1]
            for k in range(levels - 2, -1, -1):
                t[i, j, k, 1] = (d[k] + dt * kappa[i, j, k] * t[i, j, k + 1, 1]) / b[k]
    return tracer


def shortest_paths(path: Any) -> Any:
    n = len(path)
    for k in range(n):
        through = path[k].copy()
        for i in prange(n):
            first = path[i, k]
            for j in range(n):
                path[i, j] = min(path[i, j], first + through[j])
    return path


def normalise(x: Any, rounds: int) -> Any:
    n, m = x.shape
    for _ in range(rounds):
        for i in prange(n):
            total = 0.0
            for j in range(m):
                total += x[i, j]
            for j in range(m):
                x[i, j] /= total
        totals = np.zeros(m)
        for k in range(n):
            for j in range(m):
                totals[j] += x[k, j]
        for i in prange(n):
            for j in range(m):
                x[i, j] /= totals[j]
    return x


def life(board: Any, steps: int) -> Any:
    n, m = board.shape
    for _ in range(steps):
        new = np.empty_like(board)
        for row in prange(n):
            i = np.int64(row)
            up, here, down = board[i - 1], board[i], board[(i + 1) % n]
            for j in range(m - 2):
                near = up[j] + up[j + 1] + up[j + 2] + here[j] + here[j + 2] + down[j] + down[j + 1] + down[j + 2]
                new[i, j + 1] = (near == 3) | ((here[j + 1] == 1) & (near == 2))
            for j in (0, m - 1):
                a, b = j - 1, (j + 1) % m
                near = up[a] + up[j] + up[b] + here[a] + here[b] + down[a] + down[j] + down[b]
                new[i, j] = (near == 3) | ((here[j] == 1) & (near == 2))
        board = new
    return board


def sobel(image: Any) -> Any:
    (n, m), out = image.shape, np.empty_like(image)
    for row in prange(n):
        i = np.int64(row)
        up, here, down = image[max(i - 1, 0)], image[i], image[min(i + 1, n - 1)]
        for j in range(m - 2):
            gx = up[j + 2] + 2 * here[j + 2] + down[j + 2] - up[j] - 2 * here[j] - down[j]
            gy = down[j] + 2 * down[j + 1] + down[j + 2] - up[j] - 2 * up[j + 1] - up[j + 2]
            out[i, j + 1] = np.sqrt(gx**2 + gy**2)
        for j in (0, m - 1):
            a, b = max(j - 1, 0), min(j + 1, m - 1)
            gx = up[b] + 2 * here[b] + down[b] - up[a] - 2 * here[a] - down[a]
            gy = down[a] + 2 * down[j] + down[b] - up[a] - 2 * up[j] - up[b]
            out[i, j] = np.sqrt(gx**2 + gy**2)
    return out
