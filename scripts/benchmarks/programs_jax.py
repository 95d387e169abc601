"""The programs without writes, ported by hand for JAX. Each is compiled whole, loops included."""

from typing import Any

import jax.numpy as jnp
from jax import lax

_INSIDE = (slice(1, -1), slice(1, -1))


def diffusion_1d(u: Any, steps: int, alpha: float) -> Any:
    return lax.fori_loop(0, steps, lambda _, u: u.at[1:-1].add(alpha * (u[2:] - 2 * u[1:-1] + u[:-2])), u)


def diffusion_2d(u: Any, steps: int) -> Any:
    def step(_: Any, u: Any) -> Any:
        return u.at[_INSIDE].set(0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]))

    return lax.fori_loop(0, steps, step, u)


def diffusion_3d(u: Any, steps: int, alpha: float) -> Any:
    def step(_: Any, u: Any) -> Any:
        centre = u[1:-1, 1:-1, 1:-1]
        change = (
            (u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2])
        )
        return u.at[1:-1, 1:-1, 1:-1].set(centre + alpha * change)

    return lax.fori_loop(0, steps, step, u)


def wave(p: Any, vx: Any, vy: Any, source: Any, c: float) -> Any:
    def step(t: Any, state: Any) -> Any:
        p, vx, vy = state
        vx = vx.at[1:-1, :].set(vx[1:-1, :] - c * (p[1:, :] - p[:-1, :]))
        vy = vy.at[:, 1:-1].set(vy[:, 1:-1] - c * (p[:, 1:] - p[:, :-1]))
        p = p - c * (vx[1:, :] - vx[:-1, :] + vy[:, 1:] - vy[:, :-1])
        return p.at[0, :].set(source[t]), vx, vy

    return lax.fori_loop(0, len(source), step, (p, vx, vy))[0]


def cavity(u: Any, v: Any, p: Any, dt: float, h: float, nu: float, sweeps: int, tolerance: float) -> Any:
    def moved(w: Any, u: Any, v: Any) -> Any:
        centre = w[_INSIDE]
        carried = u[_INSIDE] * (centre - w[1:-1, :-2]) + v[_INSIDE] * (centre - w[:-2, 1:-1])
        spread = w[1:-1, 2:] + w[1:-1, :-2] + w[2:, 1:-1] + w[:-2, 1:-1] - 4 * centre
        return centre - dt / h * carried + nu * dt / h**2 * spread

    def step(state: Any) -> Any:
        un, vn, p, _ = state
        rhs = h / (2 * dt) * (un[1:-1, 2:] - un[1:-1, :-2] + vn[2:, 1:-1] - vn[:-2, 1:-1])

        def sweep(_: Any, p: Any) -> Any:
            p = p.at[_INSIDE].set(0.25 * (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - rhs))
            p = p.at[:, -1].set(p[:, -2])
            p = p.at[:, 0].set(p[:, 1])
            return p.at[0, :].set(p[1, :]).at[-1, :].set(0)

        p = lax.fori_loop(0, sweeps, sweep, p)
        u = un.at[_INSIDE].set(moved(un, un, vn) - dt / (2 * h) * (p[1:-1, 2:] - p[1:-1, :-2])).at[-1, :].set(1)
        v = vn.at[_INSIDE].set(moved(vn, un, vn) - dt / (2 * h) * (p[2:, 1:-1] - p[:-2, 1:-1]))
        return u, v, p, jnp.sum(jnp.abs(u - un)) / jnp.sum(jnp.abs(u))

    return lax.while_loop(lambda state: state[3] > tolerance, step, (u, v, p, jnp.inf))[0]


def limited_diffusion(field: Any, weight: Any, _: Any) -> Any:
    lap = 4 * field[_INSIDE] - (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2])
    fx, fy = lap[1:, 1:-1] - lap[:-1, 1:-1], lap[1:-1, 1:] - lap[1:-1, :-1]
    fx = jnp.where(fx * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, fx)
    fy = jnp.where(fy * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, fy)
    return field[2:-2, 2:-2] - weight * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])


def ocean_step(tracer: Any, u: Any, v: Any, kappa: Any, dt: float) -> Any:
    def flux(speed: Any, before: Any, left: Any, right: Any, after: Any) -> Any:
        jump = right - left
        ratio = jnp.where(speed > 0, left - before, after - right) / jnp.where(abs(jump) < 1e-20, 1e-20, jump)
        limiter = jnp.maximum(0, jnp.maximum(jnp.minimum(1, 2 * ratio), jnp.minimum(2, ratio)))
        return 0.5 * (speed * (left + right) - abs(speed) * (1 - limiter * (1 - abs(speed) * dt)) * jump)

    def down(above: Any, level: Any) -> Any:
        a, b, d = level
        w = a / above[0]
        return (state := (b - w * a, d - w * above[1])), state

    def up(below: Any, level: Any) -> Any:
        b, c, d = level
        return (x := (d - c * below) / b), x

    now = tracer[:, :, :, 0]
    east = flux(u[1:-2, 2:-2, :, 0], now[:-3, 2:-2], now[1:-2, 2:-2], now[2:-1, 2:-2], now[3:, 2:-2])
    north = flux(v[2:-2, 1:-2, :, 0], now[2:-2, :-3], now[2:-2, 1:-2], now[2:-2, 2:-1], now[2:-2, 3:])
    d = jnp.moveaxis(now[2:-2, 2:-2] - dt * (east[1:] - east[:-1] + north[:, 1:] - north[:, :-1]), 2, 0)
    off, zero = jnp.moveaxis(-dt * kappa[2:-2, 2:-2, :-1], 2, 0), jnp.zeros_like(d[:1])
    a, c = jnp.concatenate([zero, off]), jnp.concatenate([off, zero])
    _, (b, d) = lax.scan(down, (zero[0] + 1, zero[0]), (a, 1 - a - c, d))
    _, x = lax.scan(up, zero[0], (b, c, d), reverse=True)
    return tracer.at[2:-2, 2:-2, :, 1].set(jnp.moveaxis(x, 0, 2))


def shortest_paths(path: Any) -> Any:
    return lax.fori_loop(0, len(path), lambda k, path: jnp.minimum(path, path[:, k, None] + path[k, :]), path)


def normalise(x: Any, rounds: int) -> Any:
    def step(_: Any, x: Any) -> Any:
        x = x / x.sum(axis=1, keepdims=True)
        return x / x.sum(axis=0, keepdims=True)

    return lax.fori_loop(0, rounds, step, x)


def life(board: Any, steps: int) -> Any:
    def step(_: Any, board: Any) -> Any:
        near = sum(jnp.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        return jnp.where((near == 3) | ((board == 1) & (near == 2)), 1.0, 0.0).astype(board.dtype)

    return lax.fori_loop(0, steps, step, board)


def sobel(image: Any) -> Any:
    p = jnp.pad(image, 1, mode="edge")
    gx = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    return jnp.sqrt(gx**2 + gy**2)
