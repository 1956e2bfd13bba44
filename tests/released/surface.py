"""Descriptions of public names and of commands, and what a later description no longer allows."""

import inspect
import pkgutil

import click

from gapdecomp import retrieval
from gapdecomp.cli import program
from gapdecomp.results.base import Result

PROTOCOLS = ["__call__", "__contains__", "__getitem__", "__iter__", "__len__", "_repr_html_"]
POSITIONAL = ["POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"]
VARIADIC = ["VAR_POSITIONAL", "VAR_KEYWORD"]
SAMPLES = ["3", "-1", "0.5", "word"]


def resolve(path):
    """The object at a dotted path. A module is imported; anything else is looked up in one."""
    return pkgutil.resolve_name(path)


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, retrieval.Query):
        return [value.concept, value.synonym, value.opposite, value.act, value.innocent]
    if value is None or isinstance(value, str | int | float):
        return value
    return repr(value)


def parameters(function):
    described = {}
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(own):
        about = {"kind": parameter.kind.name}
        if parameter.kind.name in POSITIONAL:
            about["position"] = position
        if parameter.default is not parameter.empty:
            about["default"] = plain(parameter.default)
        described[parameter.name] = about
    return described


def member_names(cls):
    """With the fields that only instances have, and without what built-in bases provide."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("gapdecomp"):
            names.update(vars(base), inspect.get_annotations(base))
    return sorted(name for name in names if name in PROTOCOLS or not name.startswith("_"))


def describe_member(cls, name):
    member = inspect.getattr_static(cls, name, None)
    if isinstance(member, classmethod | staticmethod):
        return {"kind": "class method", "parameters": parameters(getattr(cls, name))}
    if inspect.isfunction(member):
        return {"kind": "method", "parameters": parameters(member)}
    return {"kind": "attribute"}


def describe(thing):
    if inspect.ismodule(thing):
        return {"kind": "module"}
    if inspect.isclass(thing):
        about = {"kind": "class"}
        if not issubclass(thing, Result | BaseException):
            about["parameters"] = parameters(thing)
        about["members"] = {name: describe_member(thing, name) for name in member_names(thing)}
        return about
    if callable(thing):
        return {"kind": "function", "parameters": parameters(thing)}
    if isinstance(thing, dict):
        return {"kind": "mapping", "keys": list(thing)}
    return {"kind": "constant", "value": plain(thing)}


def broken_parameters(released, now):
    for name, old in released.items():
        new = now.get(name)
        if new is None:
            yield f"{name} is gone"
            continue
        if new["kind"] not in (old["kind"], "POSITIONAL_OR_KEYWORD"):
            yield f"{name} was {old['kind']} and is {new['kind']}"
        if "position" in old and new.get("position") != old["position"]:
            yield f"{name} is no longer at position {old['position']}"
        if "default" in old and new.get("default", "(required)") != old["default"]:
            yield f"{name} no longer defaults to {old['default']!r}"
    for name, new in now.items():
        if name not in released and "default" not in new and new["kind"] not in VARIADIC:
            yield f"{name} is new and required"


def broken(released, now):
    """Each way in which a released use of a name no longer works."""
    if now["kind"] != released["kind"]:
        yield f"was a {released['kind']} and is a {now['kind']}"
        return
    if now.get("value") != released.get("value"):
        yield f"is no longer {released['value']!r}"
    for key in released.get("keys", []):
        if key not in now["keys"]:
            yield f"{key} is gone"
    if "parameters" in released:
        yield from broken_parameters(released["parameters"], now["parameters"])
    for name, member in released.get("members", {}).items():
        if name in now["members"]:
            yield from (f"{name}: {why}" for why in broken(member, now["members"][name]))
        else:
            yield f"{name} is gone"


def commands():
    context = click.Context(program)
    named = {name: program.get_command(context, name) for name in program.list_commands(context)}
    return {"gapdecomp": program} | named


def inputs(command):
    """A command's arguments by position, and its flags by each spelling."""
    context = click.Context(command, **program.context_settings)
    own = command.get_params(context)
    arguments = [parameter for parameter in own if isinstance(parameter, click.Argument)]
    found = {f"argument {n}": argument for n, argument in enumerate(arguments, start=1)}
    for parameter in own:
        if isinstance(parameter, click.Option):
            found |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], parameter)
    return found


def accepts(parameter, text):
    try:
        parameter.type.convert(text, parameter, None)
    except click.BadParameter:
        return False
    return True


def describe_input(spelling, parameter):
    info = parameter.to_info_dict()
    default = plain(info["default"])
    if default is None:
        default = []
    if not isinstance(default, list):
        default = [default]
    about = {
        "default": default,  # a list, so that it stays the same when a flag becomes repeatable
        "required": parameter.required,
        "repeatable": parameter.multiple or parameter.nargs == -1,
        "values": abs(parameter.nargs),
        "turns_off": spelling in parameter.secondary_opts,
    }
    if info.get("is_flag"):
        return about | {"values": 0, "accepts": []}
    candidates = getattr(parameter.type, "choices", SAMPLES)
    return about | {"accepts": [text for text in candidates if accepts(parameter, text)]}


def describe_command(command):
    return {name: describe_input(name, parameter) for name, parameter in inputs(command).items()}


def broken_command(released, command):
    """Each way in which a released command line no longer works."""
    found = inputs(command)
    now = describe_command(command)
    for name, old in released.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        for key in ("default", "values", "turns_off"):
            if now[name][key] != old[key]:
                yield f"{name}: {key} was {old[key]!r} and is {now[name][key]!r}"
        if old["repeatable"] and not now[name]["repeatable"]:
            yield f"{name} can no longer be repeated"
        for text in old["accepts"]:
            if not accepts(found[name], text):
                yield f"{name} no longer accepts {text!r}"
    required = {found[name] for name in found if released.get(name, {}).get("required")}
    for name, parameter in found.items():
        if parameter.required and parameter not in required:
            yield f"{name} is now required"
