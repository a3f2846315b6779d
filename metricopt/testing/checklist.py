"""Named checks, all of which run before any failure is reported."""

from collections.abc import Callable, Mapping

Check = Callable[[], str | None]  # What is wrong, if anything.


def run_checks(subject: str, checks: Mapping[str, Check]) -> list[str]:
    __tracebackhide__ = True
    failed = []
    for name, check in checks.items():
        try:
            fault = check()
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
        if fault:
            failed.append(f"  {name}: {fault}")
    if failed:
        heading = f"{subject} failed {len(failed)} of {len(checks)} checks:"
        raise AssertionError("\n".join([heading, *failed]))
    return list(checks)
