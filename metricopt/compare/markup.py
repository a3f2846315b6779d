"""A table in Markdown and in LaTeX. Whatever is in a cell stays text."""

import re
from collections.abc import Sequence
from html import escape

from metricopt._support.tables import Table

_LATEX = str.maketrans(
    {
        **{each: "\\" + each for each in "&%$#_{}"},
        **{each: f"{{{each}}}" for each in "[*"},  # They would be arguments of the last row's \\.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def markdown(table: Table, numeric: Sequence[bool]) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", escape(each, quote=False)) for each in cells)
        return f"| {' | '.join(texts)} |"

    rule = ["---:" if number else "---" for number in numeric]
    return "\n".join(map(line, [table.header, rule, *table.rows]))


def latex(table: Table, numeric: Sequence[bool]) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (
            re.sub("^-", "$-$", each) if number else each.translate(_LATEX)
            for each, number in zip(cells, numeric, strict=True)
        )
        return " & ".join(texts) + r" \\"

    columns = "".join("r" if number else "l" for number in numeric)
    head = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(table.header), r"\midrule"]
    return "\n".join([*head, *map(line, table.rows), r"\bottomrule", r"\end{tabular}"])
