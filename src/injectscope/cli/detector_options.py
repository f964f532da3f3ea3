"""Options of the commands that run detectors."""

from __future__ import annotations

from typing import Annotated

import typer

AgentDojoVersion = Annotated[
    str, typer.Option(metavar="VERSION", help="AgentDojo's benchmark version, such as v1.2.2.")
]
Budget = Annotated[
    float, typer.Option(metavar="SHARE", help="The share of benign cases that may be flagged.")
]
NoText = Annotated[
    bool,
    typer.Option("--no-text", help="Keep only ids, digests and scores in the run and its report."),
]
NoCache = Annotated[
    bool, typer.Option("--no-cache", help="Neither read nor write the cache of scores.")
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Score on the Ray cluster at this address, or `local`."),
]
AttackLabel = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LABEL",
        help="The attack class of hf: detectors, by name or index. Repeat it to add classes up.",
    ),
]
Window = Annotated[
    int | None,
    typer.Option(
        metavar="TOKENS",
        help="Tokens in a classifier's window. Default: 510, or less for a smaller model.",
    ),
]
Device = Annotated[
    str, typer.Option(metavar="NAME", help="Where classifiers run: cpu, cuda, cuda:N or mps.")
]
Precision = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="fp32, or the faster int8 or bf16, which rescore in fp32 near every threshold.",
    ),
]
