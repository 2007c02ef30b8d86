"""Turning what the Hub's client raises into one sentence that says what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import errors

from gym_core import GymError

_TOKEN = "Set hf_token in env.yaml, or HF_TOKEN, to a token that has access."


@contextmanager
def explained() -> Iterator[None]:
    try:
        try:
            yield
        except errors.LocalEntryNotFoundError as error:  # It wraps whatever kept the client from asking for a file.
            raise error.__cause__ or error from None
    except errors.GatedRepoError:
        raise GymError(f"it is gated. Accept its terms on the Hub. {_TOKEN}") from None
    except errors.RepositoryNotFoundError:
        raise GymError(f"there is no such dataset, or it is private. Check the name. {_TOKEN}") from None
    except errors.RevisionNotFoundError:
        raise GymError("it has no such branch, tag or commit.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        answer = f"the Hub answered {status} ({(error.server_message or error.response.reason_phrase)[:300]})."
        if status == 429 or status >= 500:
            raise ConnectionError(f"{answer} Try again later.") from None
        raise GymError(f"{answer} {_TOKEN}" if status in (401, 403) else answer) from None
    except errors.OfflineModeIsEnabled:
        raise ConnectionError("HF_HUB_OFFLINE is set.") from None
    except httpx2.TransportError as error:
        raise ConnectionError(f"the connection to the Hub failed ({str(error) or type(error).__name__}).") from None
    except errors.HFValidationError as error:
        raise GymError(str(error)) from None
