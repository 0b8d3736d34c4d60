"""Reads and writes the YAML that users edit.

The dialect is YAML 1.2, so `3e-4` is a number, with two changes: `yes`, `no`, `on` and `off` are
booleans, and a date is a string.
"""

import io
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml as pyyaml
from ruamel.yaml import YAML, YAMLError, nodes
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.representer import SafeRepresenter

from warband.common.errors import ConfigError

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 15_000  # with aliases expanded
CHARACTERS_PER_VALUE = 100  # a longer string counts as several values
BOOLEAN_WORDS = frozenset({"true", "false", "yes", "no", "on", "off"})
TAG_PREFIX = "tag:yaml.org,2002:"


class Dialect(NamedTuple):
    """How unquoted scalars are interpreted."""

    text_keys: Collection[str] = ()  # dotted keys whose values are always strings, such as `007`
    boolean_words: Collection[str] = BOOLEAN_WORDS


DEFAULT_DIALECT = Dialect()


def read_yaml_mapping(
    path: Path, example: str, dialect: Dialect = DEFAULT_DIALECT
) -> dict[str, Any]:
    """Parse the file at `path`, which must hold a mapping.

    Args:
        example: A valid line, for the error message about a file that is not a mapping.

    Raises:
        ConfigError: The file is unreadable, too large, invalid YAML, or not a mapping.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over {MAX_FILE_BYTES:,} bytes, so it is not a config.")
    data = parse_yaml(content, str(path), dialect)
    if not isinstance(data, dict):
        raise ConfigError(f"{path} must hold lines of `key: value`, such as `{example}`.")
    return data


def parse_yaml(
    content: str | bytes, origin: str, dialect: Dialect = DEFAULT_DIALECT, key: str = ""
) -> Any:
    """Parse one document. `origin` names it in errors, and `key` is its dotted key, if any."""
    try:
        try:  # libyaml detects an oversized document ten times faster
            _check_size(pyyaml.parse(content, pyyaml.CSafeLoader), origin)
        except (pyyaml.YAMLError, UnicodeError):  # it rejects some valid YAML 1.2
            _check_size(YAML(typ="safe", pure=True).parse(content), origin)
        yaml = YAML(typ="safe", pure=True)
        if (root := yaml.compose(content)) is None:
            return None
        _assign_tags(root, key, dialect)
        return yaml.constructor.construct_document(root)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", error)
        if isinstance(error, DuplicateKeyError):
            problem = str(problem).split(" with value")[0]
        line = f", line {mark.line + 1}" if mark and isinstance(content, bytes) else ""
        raise ConfigError(f"{origin}{line}: {problem}") from None


def dump_yaml(data: Any) -> str:
    """Return block-style YAML that `parse_yaml` reads back as `data`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    buffer = io.StringIO()
    yaml.dump(data, buffer)
    return buffer.getvalue()


class _Representer(SafeRepresenter):
    """Quotes the strings that `parse_yaml` would read as booleans."""

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        is_ambiguous = tag == f"{TAG_PREFIX}str" and value.lower() in BOOLEAN_WORDS
        return super().represent_scalar(tag, value, "'" if is_ambiguous else style, anchor)


def _check_size(stream: Iterable[Any], origin: str) -> None:
    """Raise ConfigError as soon as the document exceeds a limit, without building it."""
    value_count = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # each anchor, and the count before it
    for event in stream:
        event_type = type(event).__name__  # both parsers use these names
        if event_type == "AliasEvent":
            value_count += anchor_sizes.get(event.anchor, 0)
        elif event_type == "ScalarEvent":
            anchor_sizes[event.anchor] = 1 + len(event.value) // CHARACTERS_PER_VALUE
            value_count += anchor_sizes[event.anchor]
        elif event_type in ("SequenceStartEvent", "MappingStartEvent"):
            anchor_sizes[event.anchor] = MAX_VALUES  # an alias inside it would recurse infinitely
            open_collections.append((event.anchor, value_count))
            value_count += 1
        elif event_type in ("SequenceEndEvent", "MappingEndEvent"):
            anchor, count_before = open_collections.pop()
            anchor_sizes[anchor] = value_count - count_before
        if len(open_collections) > MAX_DEPTH:
            raise ConfigError(f"{origin} is nested too deeply; the maximum is {MAX_DEPTH} levels.")
        if value_count > MAX_VALUES:
            raise ConfigError(
                f"{origin} has too many values; the maximum is {MAX_VALUES:,},"
                " with aliases expanded."
            )


def _assign_tags(node: Any, key: str, dialect: Dialect) -> None:
    """Set the type of each unquoted scalar under `node`, whose dotted key is `key`."""
    if isinstance(node, nodes.SequenceNode):
        for item in node.value:
            _assign_tags(item, key, dialect)
    elif isinstance(node, nodes.MappingNode):
        for name, value in node.value:
            if name.tag == f"{TAG_PREFIX}timestamp":
                name.tag = f"{TAG_PREFIX}str"
            _assign_tags(value, f"{key}.{name.value}".removeprefix("."), dialect)
    elif not node.style and node.tag != f"{TAG_PREFIX}null":
        if key in dialect.text_keys or node.tag == f"{TAG_PREFIX}timestamp":
            node.tag = f"{TAG_PREFIX}str"
        elif node.value.lower() in dialect.boolean_words:
            node.tag = f"{TAG_PREFIX}bool"
