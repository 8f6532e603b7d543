"""Running a sweep again by its name, with the spec that its workspace holds."""

from collections.abc import Iterable
from pathlib import Path

from sweeper.spec.document import Source, Written, read_written, shipped_specs
from sweeper.user_code.references import check_trusted, references_in


def read_given_or_stored(
    source: Source, overrides: Iterable[str], home: Path, trust_code: bool
) -> Written:
    """A file comes first. So does a shipped spec, unless the stored sweep's code is asked for."""
    names = [path.parent.name for path in home.glob("sweeps/*/journal")]
    is_stored = isinstance(source, str) and source in names and not Path(source).is_file()
    if not is_stored or (source in shipped_specs() and not trust_code):
        return read_written(source, overrides)

    from sweeper.record.workspace import read_stored

    if (stored := read_stored(home, str(source))) is None:
        return read_written(source, overrides)
    spec = stored.header.written or stored.sweep.as_spec()
    check_trusted(references_in(spec), trust_code)
    return read_written(spec, overrides)
