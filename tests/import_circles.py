"""A contract for import-linter. Its own `acyclic_siblings` misses a circle through a package's `__init__.py`."""

import graphlib

from importlinter import Contract, ContractCheck, output


class NoCircle(Contract):
    def check(self, graph, verbose):
        importers = {module: graph.find_modules_that_directly_import(module) for module in graph.modules}
        try:
            graphlib.TopologicalSorter(importers).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["circle"]))
