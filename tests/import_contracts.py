"""A contract for import-linter, whose own kinds would need an entry for every folder."""

from importlinter import Contract, ContractCheck, fields, output


class ThroughExports(Contract):
    """A module is imported only from inside its own folder, unless it is among the `exported`."""

    exported = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose):
        strays = [
            f"{importer} -> {module}"
            for module in sorted(graph.modules - self.exported)
            if (folder := module.rpartition(".")[0])
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if not f"{importer}.".startswith(f"{folder}.")
        ]
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check):
        for stray in check.metadata["strays"]:
            output.print_error(stray)
