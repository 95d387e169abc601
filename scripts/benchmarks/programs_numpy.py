"""Whole programs, as a NumPy user would write them. They work in place, on float64."""

from typing import Any

import numpy as np


def diffusion_1d(u: Any, steps: int, alpha: float) -> Any:
    for _ in range(steps):
        u[1:-1] += alpha * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def diffusion_2d(u: Any, steps: int) -> Any:
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def diffusion_3d(u: Any, steps: int, alpha: float) -> Any:
    new = u.copy()
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        new[1:-1, 1:-1, 1:-1] = centre + alpha * (
            (u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2])
        )
        u, new = new, u
    return u


def wave(p: Any, vx: Any, vy: Any, source: Any, c: float) -> Any:
    """Sound on staggered grids, driven along one wall."""
    for t in range(len(source)):
        vx[1:-1, :] -= c * (p[1:, :] - p[:-1, :])
        vy[:, 1:-1] -= c * (p[:, 1:] - p[:, :-1])
        p -= c * (vx[1:, :] - vx[:-1, :] + vy[:, 1:] - vy[:, :-1])
        p[0, :] = source[t]
    return p


def _pressure(p: Any, rhs: Any, sweeps: int) -> None:
    for _ in range(sweeps):
        old = p.copy()
        p[1:-1, 1:-1] = 0.25 * (old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - rhs)
        p[:, -1] = p[:, -2]
        p[:, 0] = p[:, 1]
        p[0, :] = p[1, :]
        p[-1, :] = 0


def _moved(w: Any, u: Any, v: Any, dt: float, h: float, nu: float) -> Any:
    centre = w[1:-1, 1:-1]
    carried = u[1:-1, 1:-1] * (centre - w[1:-1, :-2]) + v[1:-1, 1:-1] * (centre - w[:-2, 1:-1])
    spread = w[1:-1, 2:] + w[1:-1, :-2] + w[2:, 1:-1] + w[:-2, 1:-1] - 4 * centre
    return centre - dt / h * carried + nu * dt / h**2 * spread


def cavity(u: Any, v: Any, p: Any, dt: float, h: float, nu: float, sweeps: int, tolerance: float) -> Any:
    """Flow under a moving lid, until it has settled."""
    change = np.inf
    while change > tolerance:
        un, vn = u.copy(), v.copy()
        rhs = h / (2 * dt) * (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1])
        _pressure(p, rhs, sweeps)
        u[1:-1, 1:-1] = _moved(un, un, vn, dt, h, nu) - dt / (2 * h) * (p[1:-1, 2:] - p[1:-1, :-2])
        v[1:-1, 1:-1] = _moved(vn, un, vn, dt, h, nu) - dt / (2 * h) * (p[2:, 1:-1] - p[:-2, 1:-1])
        u[-1, :] = 1
        change = np.sum(np.abs(u - un)) / np.sum(np.abs(u))
    return u


def limited_diffusion(field: Any, weight: Any, out: Any) -> Any:
    """A weather model's fourth-order horizontal diffusion, with its fluxes limited."""
    lap = 4 * field[1:-1, 1:-1] - (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2])
    fx = lap[1:, 1:-1] - lap[:-1, 1:-1]
    fx = np.where(fx * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, fx)
    fy = lap[1:-1, 1:] - lap[1:-1, :-1]
    fy = np.where(fy * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, fy)
    out[...] = field[2:-2, 2:-2] - weight * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])
    return out


def _flux(speed: Any, before: Any, left: Any, right: Any, after: Any, courant: float) -> Any:
    jump = right - left
    ratio = np.where(speed > 0, left - before, after - right) / np.where(np.abs(jump) < 1e-20, 1e-20, jump)
    limiter = np.maximum(0, np.maximum(np.minimum(1, 2 * ratio), np.minimum(2, ratio)))
    return 0.5 * (speed * (left + right) - np.abs(speed) * (1 - limiter * (1 - np.abs(speed) * courant)) * jump)


def ocean_step(tracer: Any, u: Any, v: Any, kappa: Any, dt: float) -> Any:
    """Advection with a limiter, and then implicit mixing down each column. The last axis has the time levels."""
    now = tracer[:, :, :, 0]
    east = _flux(u[1:-2, 2:-2, :, 0], now[:-3, 2:-2], now[1:-2, 2:-2], now[2:-1, 2:-2], now[3:, 2:-2], dt)
    north = _flux(v[2:-2, 1:-2, :, 0], now[2:-2, :-3], now[2:-2, 1:-2], now[2:-2, 2:-1], now[2:-2, 3:], dt)
    d = now[2:-2, 2:-2] - dt * (east[1:] - east[:-1] + north[:, 1:] - north[:, :-1])
    a, c = np.zeros_like(d), np.zeros_like(d)
    a[:, :, 1:] = -dt * kappa[2:-2, 2:-2, :-1]
    c[:, :, :-1] = -dt * kappa[2:-2, 2:-2, :-1]
    b = 1 - a - c
    levels = d.shape[2]
    for k in range(1, levels):
        w = a[:, :, k] / b[:, :, k - 1]
        b[:, :, k] -= w * c[:, :, k - 1]
        d[:, :, k] -= w * d[:, :, k - 1]
    d[:, :, -1] /= b[:, :, -1]
    for k in range(levels - 2, -1, -1):
        d[:, :, k] = (d[:, :, k] - c[:, :, k] * d[:, :, k + 1]) / b[:, :, k]
    tracer[2:-2, 2:-2, :, 1] = d
    return tracer


def shortest_paths(path: Any) -> Any:
    for k in range(len(path)):
        path[:] = np.minimum(path, np.add.outer(path[:, k], path[k, :]))
    return path


def normalise(x: Any, rounds: int) -> Any:
    for _ in range(rounds):
        x /= x.sum(axis=1, keepdims=True)
        x /= x.sum(axis=0, keepdims=True)
    return x


def life(board: Any, steps: int) -> Any:
    for _ in range(steps):
        near = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        board = np.where((near == 3) | ((board == 1) & (near == 2)), 1.0, 0.0)
    return board


def sobel(image: Any) -> Any:
    p = np.pad(image, 1, mode="edge")
    gx = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    return np.sqrt(gx**2 + gy**2)
