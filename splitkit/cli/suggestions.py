"""Rebuilds the user's command as a list of arguments, so that a report can suggest it again with other options.

Paths are printed without the values of a URL's query, which can hold an access token.
"""

import typer

from splitkit.storage.location import redact_url


def build_split_command(context: typer.Context, overrides: dict[str, list[str]]) -> list[str]:
    """Return the arguments of a `splitkit split` command with the non-default options of `context`.

    Args:
        context: The parsed command, which is `split` or `report`.
        overrides: By flag, the values that replace the user's. An empty list removes the flag.
    """
    arguments = ["splitkit", "split"]
    for parameter in context.command.params:
        flag, value = parameter.opts[0], context.params[str(parameter.name)]
        if flag in overrides or value is None or value == parameter.default:
            continue
        if parameter.name == "inputs":
            arguments += format_input_arguments(context)
        elif isinstance(value, bool):
            arguments += [flag] if value else parameter.secondary_opts
        elif parameter.name in ("out", "keep"):
            arguments += [flag, redact_url(value)]
        else:
            values = value if isinstance(value, list | tuple) else [value]
            arguments += [*(flag, str(item)) for item in values]
    for flag, values in overrides.items():
        arguments += [*(flag, item) for item in values]
    return arguments


def format_input_arguments(context: typer.Context) -> list[str]:
    """Return the input paths of `context`, with `./` before any that would be parsed as a flag."""
    paths = map(redact_url, context.params["inputs"] or ["splits"])
    return [f"./{path}" if path.startswith("-") and path != "-" else path for path in paths]
