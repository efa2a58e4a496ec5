"""--config: a TOML file that holds the same options as the command line."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from neurodr.methods.registry import METHODS, NORMATIVE
from neurodr_cli.options import FILE


def _read_config(
    ignored: Collection[str], context: click.Context, option: click.Parameter, path: Path | None
) -> None:
    """Make the file's values the defaults, so that the command line overrides them."""
    if path is None:
        return
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise click.BadParameter(f"{path} is not TOML in UTF-8: {error}") from error
    sections = {
        name: values.pop(name)
        for name in (*METHODS, NORMATIVE)
        if isinstance(values.get(name), dict)
    }
    values |= sections.get(context.command.name or "", {})
    values = {key: value for key, value in values.items() if key.replace("_", "-") not in ignored}
    parameters = {
        max(parameter.opts, key=len).removeprefix("--"): parameter
        for parameter in context.command.params
        if parameter is not option
    }
    context.default_map = dict(
        _convert_config_value(*item, parameters, path) for item in values.items()
    )


def _convert_config_value(
    key: str, value: Any, parameters: Mapping[str, click.Parameter], path: Path
) -> tuple[str, Any]:
    """Return the (parameter name, default value) for one `key` of the config file."""
    parameter = parameters.get(key.replace("_", "-"))
    if parameter is None:
        suggestion = "".join(
            f" Did you mean {name!r}?" for name in difflib.get_close_matches(key, parameters, 1)
        )
        raise click.BadParameter(f"{path}: this command has no option {key!r}.{suggestion}")
    if isinstance(parameter, click.Option) and parameter.is_flag:
        if not isinstance(value, bool):
            raise click.BadParameter(f"{path}: {key} is true or false, without quotes.")
        return str(parameter.name), value == parameter.flag_value
    is_repeatable = parameter.multiple or parameter.nargs == -1
    values = value if is_repeatable and isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in values):
        raise click.BadParameter(f"{path}: {key} takes plain values, as on the command line.")
    # As text, so that each is checked exactly as if it had been typed.
    texts = [str(item) for item in values]
    if isinstance(parameter.type, click.Path):
        texts = [str(path.parent / Path(text).expanduser()) for text in texts]
    return str(parameter.name), texts if is_repeatable else texts[0]


def make_config_option(ignored: Collection[str] = ()) -> Any:
    """Create the `--config` option. `ignored` lists keys that belong to another command."""
    return click.option(
        "--config",
        type=FILE,
        callback=partial(_read_config, ignored),
        is_eager=True,
        expose_value=False,
        help="TOML file of options. The command line overrides it.",
    )
