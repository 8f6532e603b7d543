"""The user's own code, named as `package.module:Name`: importing it, and calling it rightly."""

from sweeper.user_code.importing import import_reference, is_reference, is_well_formed
from sweeper.user_code.keywords import Keywords
from sweeper.user_code.tracebacks import describe_error

__all__ = ["Keywords", "describe_error", "import_reference", "is_reference", "is_well_formed"]
