import doctest
import importlib
import inspect
import pkgutil

import pytest
from matplotlib import pyplot

import metricopt as mo

DOCTESTS = [
    test
    for module in pkgutil.walk_packages(mo.__path__, "metricopt.")
    for test in doctest.DocTestFinder().find(importlib.import_module(module.name))
    if test.examples
]


@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_an_example_prints_what_it_shows(test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A reader has the name being documented, and none of its module's imports.
    name = test.name.rpartition(".")[2]
    test.globs = {key: test.globs[key] for key in (name, "__name__") if key in test.globs}
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    failed, _ = runner.run(test, out=report.append)
    pyplot.close("all")
    assert not failed, "".join(report)


@pytest.mark.parametrize("module", [mo, mo.recipes, mo.plot, mo.testing], ids=lambda m: m.__name__)
def test_every_public_name_has_an_example(module):
    run = {test.name for test in DOCTESTS if "Examples\n" in test.docstring}
    public = [getattr(module, name) for name in module.__all__]
    assert [
        each.__name__
        for each in public
        if not inspect.ismodule(each)
        and not (inspect.isclass(each) and issubclass(each, Exception))
        and f"{each.__module__}.{each.__name__}" not in run
    ] == []
