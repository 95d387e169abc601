"""The error for a kernel that cannot be built or loaded."""


class BuildError(RuntimeError):
    """There is no usable compiler, it has refused a source, or its result cannot be loaded."""


class NoCompilerError(BuildError):
    """There is none at all, as on a machine that is meant to run a built package."""
