"""Ray's Jobs client, made to keep to its address, to give up in time, and to explain itself."""

import os
from pathlib import Path
from typing import Any

import ray
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from sweeper.cluster.request import ADDRESS_VARIABLES
from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import redact
from sweeper.runtime.ray.internals import JobsClientHooks, forget_token
from sweeper.tracking.environment import environment

_CONNECT_S, _ANSWER_S = 5, 120


class Connection(JobsClientHooks, JobSubmissionClient):
    """Every request that fails raises SweeperError."""

    def __init__(self, address: str | None) -> None:
        url = _dashboard_url(address)
        self.name = redact(url)
        token_file = os.environ.get("RAY_AUTH_TOKEN_PATH")
        if token_file and not os.environ.get("RAY_AUTH_TOKEN") and not _has_content(token_file):
            # Ray would abort the whole process.
            raise InputError(f"RAY_AUTH_TOKEN_PATH: {token_file} is unreadable or empty.")
        if not ray.is_initialized():
            # Or a notebook could never correct a wrong token.
            forget_token()
        try:
            # Ray lets this variable win over the address that it is given.
            with environment({ADDRESS_VARIABLES[0]: url}):
                super().__init__(url)
        except AuthenticationError:
            raise self._token_error("needs a token, and none is set here") from None
        except SweeperError:
            raise
        except (KeyError, RuntimeError, TypeError, ValueError, requests.HTTPError):
            raise SweeperError(
                f"{self.name} answers, but not as a Ray dashboard does. Its usual port is 8265."
            ) from None

    def send(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        try:
            return super().send(method, endpoint, timeout=(_CONNECT_S, _ANSWER_S), **options)
        except AuthenticationError:
            raise self._token_error("refused this machine's token") from None
        except requests.RequestException as error:
            raise SweeperError(
                f"No Ray dashboard answers at {self.name} ({type(error).__name__}). Check the "
                "address, and any tunnel to it. A job that has started goes on regardless."
            ) from None

    def refuse(self, response: requests.Response) -> None:
        last_line = response.text.strip().rpartition("\n")[2]
        answer = f"{response.status_code}: {redact(last_line):.300}"
        raise SweeperError(f"Ray at {self.name} answered {answer}")

    def _token_error(self, problem: str) -> InputError:
        return InputError(
            f"The cluster at {self.name} {problem}. Set RAY_AUTH_TOKEN to what `ray "
            "get-auth-token` prints on its head node or, for a cluster without authentication, "
            "set RAY_AUTH_MODE=disabled."
        )


def _dashboard_url(address: str | None) -> str:
    url = next(filter(None, [address, *map(os.environ.get, ADDRESS_VARIABLES)]), "")
    if not url.startswith(("http://", "https://")):
        raise InputError(
            "Give the URL of the cluster's dashboard, as in --address http://127.0.0.1:8265, or "
            f"set RAY_API_SERVER_ADDRESS{f'; got {redact(url)!r}' if url else ''}."
        )
    return url


def _has_content(path: str) -> bool:
    try:
        return bool(Path(path).read_bytes().strip())
    except OSError:
        return False
