"""Reads spec files into the model, checking their structure. `programs` checks their meaning."""

import codecs
import dataclasses
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kgen.errors import SpecError, shorten, unknown
from kgen.spec import fields
from kgen.spec.model import FAMILIES, SOLE_FIELD, Computation, Fold, Spec

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20

_FOLD_KEYWORDS = {"axis", "keepdims", "dtype", "exclusive", "reverse"}
_FOLD_NAMES = {"a", "b", "index", "count"}
_TAKEN_OP_NAMES = {"elemwise", "reduce", "where", "dtype"}
_FIELDS = {cls: [x for x in dataclasses.fields(cls) if x.name in fields.CHECKS] for cls in FAMILIES.values()}
_KEYS = {cls: [x.name for x in own] for cls, own in _FIELDS.items()}


class SpecFile(NamedTuple):
    path: str
    text: str

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


def read(path: str | os.PathLike[str]) -> SpecFile:
    """A spec file's text, whichever way an editor has encoded it."""
    path = os.fspath(path)
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise SpecError(f"a spec file may have at most {MAX_FILE_BYTES} bytes", path)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(f"line {line} is not UTF-8; save the file as UTF-8", path) from None
    return SpecFile(path, text.replace("\r\n", "\n").replace("\r", "\n"))


def parse(file: SpecFile) -> list[Spec]:
    try:
        document = tomllib.loads(file.text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))  # quoted, it shows what an editor hides, such as \xa0
        line = ", in " + shorten(file.text.split("\n")[int(place[1]) - 1]) if place else ""
        raise SpecError(f"not valid TOML: {error}{line}", file.path) from None
    try:
        _check_version(document.pop("version", FORMAT_VERSION))
        return [spec for family in document for spec in _family(file, family, document[family])]
    except SpecError as error:
        raise error.at(file.path) from None


def _check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise SpecError(f"expected a whole number from 1, not {shorten(version)}", field="version")
    if version > FORMAT_VERSION:
        problem = f"this kgen reads spec format {FORMAT_VERSION}, not {version}; upgrade kgen"
        raise SpecError(problem, field="version")


def _family(file: SpecFile, family: str, tables: object) -> Iterator[Spec]:
    if family not in FAMILIES:
        raise SpecError(unknown("kind of op", family, FAMILIES))
    if not isinstance(tables, Mapping) or not all(isinstance(t, Mapping) for t in tables.values()):
        raise SpecError(f"each op needs a table with its name, as in [{family}.my_op]", op=family)
    for name, table in tables.items():
        place = {"file": file.path, "table": f"{family}.{name}"}
        try:
            for op_name, keys in _expand_modes(FAMILIES[family], name, table):
                yield _build(FAMILIES[family], op_name, keys, place)
        except SpecError as error:
            raise error.at(op=place["table"]) from None


def _expand_modes(cls: type[Spec], name: str, table: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and keys of each op in a table. In a mode, what isn't a key is a `let`."""
    shared = {key: value for key, value in table.items() if key != "modes"}
    if "modes" not in table:
        yield name, shared
        return
    try:
        modes = {mode: fields.table(entry) for mode, entry in fields.table(table["modes"]).items()}
        if not modes:
            raise SpecError("there are no modes; add one, or drop the key")
        for mode, entry in modes.items():
            own = {key: value for key, value in entry.items() if key in _KEYS[cls] and not _is_let(key, value)}
            let = {key: value for key, value in entry.items() if key not in own}
            if let and "let" not in _KEYS[cls]:
                raise SpecError(unknown("key", next(iter(let)), _KEYS[cls]))
            for source in (own, shared):
                let = {**fields.table(source.get("let", {})), **let}
            yield mode, shared | own | ({"let": let} if let else {})
    except SpecError as error:
        raise error.at(field="modes") from None


def _is_let(key: str, value: Any) -> bool:
    """A mode's `grad` is that key only as a table of arguments."""
    return key == "grad" and not (isinstance(value, Mapping) and not fields.is_by_dtype(value))


def _build(cls: type[Spec], name: str, keys: dict[str, Any], place: Mapping[str, Any]) -> Spec:
    if fields.name(name) in _TAKEN_OP_NAMES:
        raise SpecError(f"the name {name!r} has a meaning already; did you mean 'my_{name}'?")
    values: dict[str, Any] = {}
    for key, value in sorted(keys.items(), key=lambda item: item[0] != "dtypes"):
        if key not in _KEYS[cls]:
            raise SpecError(unknown("key", key, [*_KEYS[cls], "modes"]), field=key)
        try:
            check = fields.CHECKS[key]
            values[key] = fields.state(value, values.get("dtypes", ())) if check is fields.state else check(value)
        except SpecError as error:
            raise error.at(field=key) from None
    if issubclass(cls, Fold):
        _default_to_the_value(values)
    for field in _FIELDS[cls]:
        if field.default is field.default_factory is dataclasses.MISSING and field.name not in values:
            raise SpecError("this key is missing", field=field.name)
    spec = cls(name=name, **place, **values)
    if isinstance(spec, Computation):
        _check_names(spec)
    return spec


def _default_to_the_value(values: dict[str, Any]) -> None:
    """A state of one field reads the only argument and writes itself."""
    if len(values.get("init", ())) == 1:
        (field,) = values["init"]
        values.setdefault("write", (fields.expression(field),))
        if len(values.get("args", ())) == 1:
            values.setdefault("read", {field: fields.expression(values["args"][0])})
        for key in ("read", "apply"):
            if list(values.get(key, ())) == [SOLE_FIELD]:
                values[key] = {field: values[key][SOLE_FIELD]}


def _check_names(spec: Computation) -> None:
    taken = {"args": set[str](), "let": set(spec.args)}
    if isinstance(spec, Fold):
        taken = {"args": _FOLD_KEYWORDS | {"index", "count"}, "let": {*spec.args, *spec.init, *_FOLD_NAMES}}
        taken["init"] = {"index"}
        for key, given in (("read", spec.read), ("apply", spec.apply)):
            if given.keys() != spec.init.keys():
                problem = f"it has the fields {', '.join(given)}, but init has {', '.join(spec.init)}"
                raise SpecError(problem, field=key)
    for key, names in taken.items():
        for name in getattr(spec, key):
            if name in names:
                raise SpecError(f"the name {name!r} is taken; did you mean '{name}_'?", field=key)
    for key in ("ranges", "grad"):
        for name in (name for name in getattr(spec, key, ()) if name not in spec.args):
            raise SpecError(unknown("argument", name, spec.args), field=key)
    for dtypes, target in spec.promote.entries:
        if not spec.takes(target):
            raise SpecError(f"{dtypes[0]} goes to {target}, which is not in dtypes", field="promote")
