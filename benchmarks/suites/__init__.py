"""One module a suite, each with `run(bench)`. The first line of its docstring heads its table."""
