"""Break each condition of each certificate in a copy of the package, and see a test fail.

python -m tests.certificates.mutations [WORD]
"""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = [
    "tests/certificates/test_conditions.py",
    "tests/models/test_own_parts.py",
    *(f"tests/certificates/test_{name}.py" for name in ("repairs", "invariance", "hard_cases")),
    *(f"tests/certificates/test_{name}.py" for name in ("written_units", "floors", "violations")),
    "tests/models/test_plain.py",
]
EDITS = [
    ("certificates/certificate.py", "if not value <= self.tol}", "if value > self.tol}"),
    ("certificates/composed.py", "scaling), distance]", "scaling)]"),
    ("certificates/composed.py", "each.violation(B, probe) for", "0.0 for"),
    ("certificates/composed.py", "    if written:", "    if False:"),
    ("certificates/composed.py", "if distance > 1e-12:", "if False:"),
    ("certificates/composed.py", "composite.finest_scale", "units.scale"),
    ("certificates/program.py", "charged(violation, size, scaling)", "0.0"),
    ("certificates/program.py", "charged(violation, size, scaling)", "violation"),
    ("certificates/program.py", "4 * relief_of(terms[k])", "0.0"),
    ("certificates/gap.py", "if not 1e-12 < violation < _SMALL_FAULT:", "if True:"),
    ("certificates/gap.py", "(np.abs(values) <= changes).all()", "True"),
    ("certificates/gap.py", "self.height - gap <= rounding and", "True and"),
    ("certificates/gap.py", "and self.height + bought >= -rounding", ""),
    ("certificates/certificate.py", " and not certificate.near_zero", ""),
    ("certificates/program.py", "for row in _rows_of(term)]", "for row in [term]]"),
    ("certificates/program.py", "whitened=False", "whitened=True"),
    ("certificates/program.py", "in structure_of(variable)]", "in ()]"),
    (
        "forms/expressions.py",
        "breach_of(constraint, args, units).max()",
        "(broken / sizes.max()).max()",
    ),
    ("forms/conic.py", "(after < before) &", "(after < 0) &"),
    ("solvers/bridge.py", "if tries.over or not tries.may_rescale:", "if True:"),
    ("solvers/bridge.py", "units = units.near(conic, outcome.x)", "pass"),
    ("certificates/prox.py", ", np.abs(A - S).max())", ")"),
    ("certificates/prox.py", "[0], overshoot)", "[0])"),
    ("forms/composite.py", "if self.audit is not None and not", "if False and not"),
    ("forms/composite.py", "if n_faint and given.defect < min(", "if n_faint and 0 < min("),
    ("forms/composite.py", "max(doubt_of(lagrangian.defect), dropped)", "dropped"),
    (
        "forms/composite.py",
        "max(doubt_of(lagrangian.defect), dropped)",
        "doubt_of(lagrangian.defect)",
    ),
    ("forms/duality.py", "= self._piece.admissible(multipliers)", "= multipliers"),
    ("forms/duality.py", "            self.mixed,\n", ""),
    ("forms/duality.py", "            self.corrected,\n", ""),
    ("forms/duality.py", "self.absorbed,", ""),
    ("forms/expressions.py", "max(loose, min(tight, extent))", "loose"),
    ("forms/expressions.py", "min(tight, extent)", "tight"),
    ("forms/duality.py", "partial(self.corrected, naturally=True),", ""),
    ("forms/composite.py", "yield from self._bounds(settled, A, weights)", "pass"),
    ("solvers/barrier/solver.py", "np.minimum(1, 3 * self.share / sizes)", "1.0"),
]


def zeroed_residuals():
    """Every entry of every dict named ``residuals``, set to zero in turn."""
    for path in sorted((ROOT / "metricopt/certificates").glob("*.py")):
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            is_dict = isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict)
            if is_dict and ast.unparse(node.targets[0]) == "residuals":
                values = node.value.values
                for k, key in enumerate(node.value.keys):
                    kept, values[k] = values[k], ast.Constant(0.0)
                    yield (
                        f"certificates/{path.name}",
                        f"{key.lineno} {key.value}",
                        ast.unparse(tree),
                    )
                    values[k] = kept


def edited():
    for name, old, new in EDITS:
        source = (ROOT / "metricopt" / name).read_text()
        assert source.count(old) == 1, f"{name} no longer has {old!r} once."
        yield name, f"{old.strip()} -> {new.strip()}", source.replace(old, new)


def is_caught(name, source):
    with tempfile.TemporaryDirectory() as folder:
        for part in ("metricopt", "tests", "problems"):
            shutil.copytree(ROOT / part, Path(folder, part))
        Path(folder, "metricopt", name).write_text(source)
        command = [sys.executable, "-m", "pytest", "-xq", *TESTS]
        environment = {**os.environ, "PYTHONPATH": folder}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    assert done.returncode in (0, 1), done.stdout.decode()
    return bool(done.returncode)


def main():
    unchanged = (ROOT / "metricopt/errors.py").read_text()
    assert not is_caught("errors.py", unchanged), "The tests fail with nothing broken."
    survivors = 0
    for name, label, source in [*zeroed_residuals(), *edited()]:
        if "".join(sys.argv[1:]) in f"{name} {label}":
            caught = is_caught(name, source)
            survivors += not caught
            print("caught  " if caught else "SURVIVED", name, label, flush=True)
    return survivors


if __name__ == "__main__":
    sys.exit(main())
