"""Where in the user's own code an error arose."""

import functools
import site
import sysconfig
import traceback
from pathlib import Path


def describe_error(error: BaseException) -> str:
    """One line with the error, and the last line of the user's own code that led to it."""
    frames = users_frames(error)
    text = ": ".join(filter(None, [type(error).__name__, f"{error!s:.600}"]))
    return f"{text} ({show_frame(frames[-1])})" if frames else text


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if is_users_file(frame.filename)]


def show_frame(frame: traceback.FrameSummary) -> str:
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    return f"{place}: {frame.line:.120}" if frame.line else place


@functools.cache
def is_users_file(filename: str) -> bool:
    """Whether it is neither Python's, nor an installed package's, nor Sweeper's."""
    if filename.startswith(("<frozen", "<string>")) or filename.endswith((".pyx", ".pxi")):
        return False
    libraries = [*site.getsitepackages(), site.getusersitepackages(), Path(__file__).parents[1]]
    libraries += [sysconfig.get_path("stdlib"), sysconfig.get_path("scripts")]
    path = Path(filename).resolve()
    return not any(path.is_relative_to(Path(str(folder)).resolve()) for folder in libraries)
