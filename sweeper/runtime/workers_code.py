"""The user's code that a sweep's workers need."""

from dataclasses import replace

from sweeper.record.snapshot import Snapshot
from sweeper.spec.sweep import Sweep
from sweeper.user_code.packaging import CodePackage
from sweeper.user_code.references import references_in, user_modules
from sweeper.user_code.scripts import is_script


def code_for_workers(sweep: Sweep) -> CodePackage:
    """Without the user's data sets, which the driver reads for them."""
    blocks = sweep.data_blocks
    shifts = [{"set": entry["set"]} for data in blocks for entry in data.get("score", [])]
    metrics = [{"metrics": data.get("metrics")} for data in blocks]
    data_sets = references_in(blocks) - references_in([*shifts, *metrics])
    package = CodePackage.of(sweep.user_code - data_sets)
    folders = {str(module.parent) for module in user_modules(package.modules)}
    return replace(package, folders=sorted(folders))


def as_recorded(package: CodePackage, stored: Snapshot) -> CodePackage:
    """So that a worker which starts after an edit still trains the code that the sweep kept."""
    code = stored.header.code.get(stored.header.code_id)
    if code is None:
        return package
    scripts = {name: stored.sources(code, [name]) for name in filter(is_script, code.imports)}
    return replace(
        package, kept=stored.sources(code, code.imports.keys() - scripts), scripts=scripts
    )


def with_sources(package: CodePackage) -> CodePackage:
    """For a connection to Ray that the caller made, through which no file can be uploaded."""
    sources = {
        file.relative_to(module.parent): file.read_bytes()
        for module in user_modules(package.modules)
        for file in (module.rglob("*.py") if module.is_dir() else [module])
    }
    return replace(package, sources=sources)
