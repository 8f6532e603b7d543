"""The user's code that a sweep's workers need."""

from dataclasses import replace

from sweeper.own_code.parcel import Parcel
from sweeper.record.snapshot import Snapshot
from sweeper.spec.sweep import Sweep
from sweeper.spec.user_code import references_in, user_modules


def code_for_workers(sweep: Sweep) -> Parcel:
    """Without the user's data sets, which the driver reads into images."""
    data_sets = references_in(sweep.data) - references_in(
        [{"set": s["set"]} for s in sweep.data["score"]]
    )
    parcel = Parcel.of(sweep.user_code - data_sets)
    folders = {str(module.parent) for module in user_modules(parcel.modules)}
    return replace(parcel, folders=sorted(folders))


def as_recorded(parcel: Parcel, stored: Snapshot) -> Parcel:
    """So that a worker which starts after an edit still trains the code that the sweep kept."""
    code = stored.header.code.get(stored.header.code_id)
    return replace(parcel, kept=stored.sources(code, code.imports)) if code else parcel


def with_sources(parcel: Parcel) -> Parcel:
    """For a connection to Ray that the caller made, through which no file can be uploaded."""
    sources = {
        file.relative_to(module.parent): file.read_bytes()
        for module in user_modules(parcel.modules)
        for file in (module.rglob("*.py") if module.is_dir() else [module])
    }
    return replace(parcel, sources=sources)
