"""Finds the loops in a list of steps, so that each is planned once and then runs from C."""

from collections.abc import Sequence
from typing import NamedTuple

from kgen import tuning
from kgen.frontend.tracing.plans import Allocate, Drop, Kernels, Loop, Step, used_by

_MOST_TRIES = 8  # of a step's next places, as the end of a turn that starts with it


def rolled(steps: Sequence[Step]) -> Sequence[Step]:
    while len(steps) >= tuning.LEAST_LOOP_STEPS and len(shorter := _rolled_once(steps)) < len(steps):
        steps = shorter
    return steps


def _rolled_once(steps: Sequence[Step]) -> list[Step]:
    following, places = [0] * len(steps), dict[Step, int]()
    for k in reversed(range(len(steps))):
        following[k], places[steps[k]] = places.get(steps[k], 0), k
    found, start = list[Step](), 0
    while start < len(steps):
        length, turns = (1, 1) if type(steps[start]) is Drop else _loop_at(steps, start, following)
        found.append(Loop(tuple(rolled(steps[start : start + length])), turns) if turns > 1 else steps[start])
        start += length * turns
    return found


def _loop_at(steps: Sequence[Step], start: int, following: Sequence[int]) -> tuple[int, int]:
    """The length of a turn, and how many there are."""
    end = start
    for _ in range(_MOST_TRIES):
        end = following[end]
        if not end or 2 * end - start > len(steps):
            break
        length, place = end - start, end
        while place < len(steps) and steps[place] == steps[place - length]:
            place += 1
        if (turns := (place - start) // length) > 1 and turns * length >= tuning.LEAST_LOOP_STEPS:
            return length, turns
    return 1, 1


class Flow(NamedTuple):
    """The variables of some steps."""

    taken: set[int]  # from earlier steps
    left: set[int]  # for later ones
    changed: set[int]  # that they make or drop


def flow_of(steps: Sequence[Step]) -> Flow:
    flow = Flow(set(), set(), set())
    for step in steps:
        if type(step) is Loop:
            own = flow_of(step.steps)
        elif type(step) is Drop:
            own = Flow({step.variable}, set(), {step.variable})
        else:
            made: set[int] = (
                {*step.results} if type(step) is Kernels else {step.result} if type(step) is Allocate else set()
            )
            own = Flow({*used_by(step)}, {*used_by(step), *made}, made)
        flow.taken.update(own.taken - flow.changed)
        flow.left.difference_update(own.changed)
        flow.left.update(own.left)
        flow.changed.update(own.changed)
    return flow
