"""The command that checks this machine."""

import json
from typing import Annotated

from typer import Exit, Option

from pipeline.errors import several
from pipeline.messages import say


def doctor(as_json: Annotated[bool, Option("--json", help="Print JSON, for a bug report.")] = False) -> None:
    """Check that this machine is fit to run a grid, and say how fast it is."""
    from pipeline.doctor.checks import Examination

    examination, checks = Examination(), []
    show = say if as_json else lambda line: print(line, flush=True)
    facts = examination.facts()
    for name, value in facts.items():
        words = ", ".join(map(" ".join, value.items())) if isinstance(value, dict) else value
        show(f"{name:<11}{'none' if words is None else words}")
    show("")
    for check in examination.checks():
        checks.append(check)
        show(f"{'ok' if check['ok'] else 'FAILED':<8}{check['name']:<19} {check['detail']}")
        for warning in check["warnings"]:
            show(f"{'':<8}Warning: {warning}")
    failed = [check["name"] for check in checks if not check["ok"]]
    show(f"\nFailed: {several(failed)}." if failed else "\nEvery check passed.")
    if as_json:
        print(json.dumps({**facts, "ok": not failed, "checks": checks}, indent=2))
    if failed:
        raise Exit(1)
