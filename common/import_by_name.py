"""Resolves users' functions and classes, which settings and checkpoints name as `MODULE:NAME`.

A callable that is passed as an object is registered under such a name. The registry can be sent
to actors, which could not import a callable that was defined in a script or a notebook.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pkgutil import resolve_name
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator

from warband.common.errors import ConfigError

T = TypeVar("T")
_registry: dict[str, Callable[..., Any]] = {}


def import_callable(name: str) -> Callable[..., Any]:
    """Return the callable that is registered as `name`, or else import it.

    Raises:
        ConfigError: With a message that the caller prefixes with the name or the setting.
    """
    try:
        function: Callable[..., Any] = _registry.get(name) or resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"cannot be imported as MODULE:FUNCTION ({error})") from error
    if not callable(function):
        raise ConfigError("is not a function")
    return function


def import_subclass(
    name: str,
    base: type[T],
    options: Mapping[str, Any],
    argument_names: Sequence[str] = ("spec",),
) -> Callable[..., T]:
    """Import the class `name`, which will be called with `argument_names` and then `options`.

    Raises:
        ConfigError: It cannot be imported, is not a subclass of `base`, or rejects `options`.
    """
    try:
        cls = import_callable(name)
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise ConfigError(f"is not a subclass of {base.__module__}.{base.__name__}")
        inspect.signature(cls).bind(*argument_names, **options)
    except ConfigError as error:
        raise ConfigError(f"{name} {error}.") from error
    except TypeError as error:
        call = f"{name}({', '.join(argument_names)})"
        raise ConfigError(f"cannot call {call} with its options: {error}.") from None
    return cls


def register_callable(function: Callable[..., Any]) -> str:
    """Register `function`, and return the unique name under which `import_callable` finds it."""
    named_object = function if hasattr(function, "__qualname__") else type(function)
    name = f"{named_object.__module__}:{named_object.__qualname__}"
    with suppress(ImportError, AttributeError, ValueError):
        if resolve_name(name) is function:  # it may have been redefined, as in a notebook
            _registry[name] = function
    # Lambdas and closures share their qualified names, so later ones get a numeric suffix.
    candidates = (name if number == 1 else f"{name}#{number}" for number in count(1))
    return next(key for key in candidates if _registry.setdefault(key, function) is function)


def register_callables(functions: Mapping[str, Callable[..., Any]]) -> None:
    """Register the result of another process's `find_registered_callables`."""
    _registry.update(functions)


def find_registered_callables(settings: Any) -> dict[str, Callable[..., Any]]:
    """Return the registered callables whose names occur in the JSON-like value `settings`."""
    if isinstance(settings, str) and settings in _registry:
        return {settings: _registry[settings]}
    functions: dict[str, Callable[..., Any]] = {}
    if isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            functions |= find_registered_callables(value)
    return functions


def _validate_callable_name(value: Any) -> Any:
    if isinstance(value, str):
        import_callable(value)
    return register_callable(value) if callable(value) else value


# A setting that accepts `MODULE:NAME` or the callable itself, and stores the name.
CallableName = Annotated[str, BeforeValidator(_validate_callable_name)]
