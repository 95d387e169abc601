"""Turns a queue of flushes into steps, once it is known what becomes of their results.

A flush asks for all that Python can still get at. Much of that is dropped before anything reads it, such as a named
temporary or a copy that only keeps old values for the statement after it. That is never stored.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from kgen.frontend.tracing.plans import Build, Call, Drop, Ref, Step
from kgen.frontend.tracing.report import Event
from kgen.frontend.tracing.stages import Staged, Stager, Target
from kgen.frontend.tracing.unrolling import Unrolling


@dataclass(eq=False, repr=False)
class Flush:
    """New arrays, and writes that come after them."""

    results: Sequence[Target]
    targets: Sequence[Target]
    stager: Callable[[], Stager]
    elements: int  # roughly, that its kernels go through
    staged: dict[tuple[int, ...], Staged] = field(default_factory=dict)  # for each set of results that are needed


Entry = Flush | Call | Drop | Event
Observer = Callable[[Staged | Event], None]


def lowered(queue: Sequence[Entry], observe: Observer, *, observes_all: bool) -> list[Step]:
    """`observe` sees what is staged for the first time, or with `observes_all` each flush and event, in order."""
    steps: list[Step | None] = []  # backwards
    seen: list[Staged | Event] = []
    dead: dict[int, int] = {}  # the variables that are next to be dropped, each with the place of that step
    for entry in reversed(queue):
        if type(entry) is Drop:
            dead[entry.variable] = len(steps)
            steps.append(entry)
        elif type(entry) is Flush:
            for target in entry.targets:
                dead.pop(target.variable, None)
            needed = tuple([k for k, x in enumerate(entry.results) if x.variable not in dead])
            if is_new := needed not in entry.staged:
                entry.staged[needed] = staged(entry.stager(), [entry.results[k] for k in needed], entry.targets)
            for result in entry.results:
                if result.variable in dead:
                    steps[dead.pop(result.variable)] = None
            for variable in entry.staged[needed].reads:
                dead.pop(variable, None)
            steps += reversed(entry.staged[needed].steps)
            seen += [entry.staged[needed]] * (is_new or observes_all)
        elif type(entry) is Call:
            for variable in (entry.result, *_variables_in(entry.call)):
                dead.pop(variable, None)
            steps.append(entry)
        elif type(entry) is Event:
            seen.append(entry)
    for each in reversed(seen):
        observe(each)
    return [step for step in reversed(steps) if step is not None]


def staged(stager: Stager, results: Sequence[Target], targets: Sequence[Target]) -> Staged:
    if stager.options.specialises:
        unrolled = Unrolling([x.tensor for x in (*results, *targets)])
        results, targets = ([x._replace(tensor=unrolled.new[x.tensor]) for x in each] for each in (results, targets))
        results += [Target(stager.temporary(), None, x) for x in unrolled.planes.values()]
    is_plain = all(x.tensor.is_plain and not x.part for x in (*results, *targets))
    if is_plain and {x.variable for x in results}.isdisjoint(x.variable for x in targets):
        stager.launch(results, targets)
    else:
        from kgen.frontend.tracing.regions import Stages

        stager.options = stager.options._replace(stencils=True)
        Stages(stager).run(results, targets)
    return stager.staged()


def _variables_in(template: Any) -> Iterator[int]:
    if type(template) is Ref:
        yield template
    for part in template.parts if type(template) is Build else ():
        yield from _variables_in(part)
