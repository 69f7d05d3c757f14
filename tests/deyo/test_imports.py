import graphlib

import grimp


def test_no_modules_of_the_library_import_each_other_and_none_imports_transformers():
    graph = grimp.build_graph("deyo", include_external_packages=True, cache_dir=None)
    # The methods import the package, as a plug-in does, and it lists them.
    imports = {name: graph.find_modules_directly_imported_by(name) - {"deyo"} for name in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("deyo.network") < order.index("deyo.method") and "transformers" not in order
