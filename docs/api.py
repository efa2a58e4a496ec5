"""Print docs/api.md from the public docstrings."""

import inspect
import re

from numpydoc.docscrape import NumpyDocString

import neurodr

INTRODUCTION = """# API reference

`make docs` writes this page from the docstrings. [Python](python.md) shows the parts at work.
Each estimator's `...Regressor` and `...Classifier` take the same parameters as it does.
"""


def join_lines(lines: list[str]) -> str:
    text = " ".join(line.strip() for line in lines)
    return re.sub(r" ?\[\d+\]_", "", text).replace("``", "`").replace("|", r"\|")


def render_entry(name: str) -> str:
    doc = NumpyDocString(inspect.getdoc(getattr(neurodr, name)))
    parts = [f"## `{name}`", join_lines(doc["Summary"] + doc["Extended Summary"])]
    for section in "Parameters", "Attributes", "Returns":
        rows = [
            f"| {parameter.name and f'`{parameter.name}`'} | {join_lines([parameter.type])} "
            f"| {join_lines(parameter.desc)} |"
            for parameter in doc[section]
        ]
        if rows:
            parts.append("\n".join([f"| {section} | Type | Meaning |", "|---|---|---|", *rows]))
    parts += filter(
        None, map(str.strip, re.split(r"\.\. \[\d+\]", " ".join(map(str.strip, doc["References"]))))
    )
    return "\n\n".join([*parts, "\n".join(["```pycon", *doc["Examples"], "```\n"])])


if __name__ == "__main__":
    names = [name for name in neurodr.__all__ if not name.endswith(("Regressor", "Classifier"))]
    print("\n".join([INTRODUCTION, *map(render_entry, names)]), end="")
