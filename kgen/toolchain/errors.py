"""The error for a kernel that cannot be built or loaded."""


class BuildError(RuntimeError):
    """There is no usable compiler, it has refused a source, or its result cannot be loaded."""
