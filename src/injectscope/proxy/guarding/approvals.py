"""Putting an ask to the service that the user named."""

from __future__ import annotations

import math
from typing import Protocol

import anyio
import httpx
from anyio import to_thread

from injectscope.core.errors import InputError
from injectscope.core.limits import MIB
from injectscope.endpoints.targets import Address
from injectscope.enforcement.questions import question_json
from injectscope.enforcement.verdicts import Verdict
from injectscope.protocols.replies import json_bytes, json_object
from injectscope.proxy.upstreams import new_client


class NoApprovalError(Exception):
    """The approver said neither yes nor no. Its text is a whole sentence, for the log."""


class Approver(Protocol):
    async def approves(self, verdict: Verdict) -> bool:
        """May raise `NoApprovalError`, which is a refusal."""


def _unanswered(how: str) -> NoApprovalError:
    return NoApprovalError(f"The approval URL {how}.")


def checked_seconds(seconds: float) -> float:
    if not (math.isfinite(seconds) and seconds > 0):
        raise InputError("--approval-timeout must be a number of seconds above 0.")
    return seconds


class ApprovalService:
    def __init__(self, url: str, seconds: float) -> None:
        self._address, self._seconds = Address.parse(url), checked_seconds(seconds)
        self._url = url.strip() if "://" in url else f"{self._address.scheme}://{url.strip()}"

    async def approves(self, verdict: Verdict) -> bool:
        shown = await to_thread.run_sync(lambda: question_json(verdict.explanation))
        question = verdict.facts | verdict.content | shown | {"tool": verdict.call.tool}
        try:
            with anyio.fail_after(self._seconds):
                answer = json_object(await self._post(json_bytes(question))).get("approved")
        except TimeoutError:
            raise _unanswered(f"gave no answer in {self._seconds:g} seconds") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _unanswered(f"gave no answer ({type(error).__name__})") from None
        except InputError:
            answer = None
        if not isinstance(answer, bool):
            raise _unanswered('must answer {"approved": true} or {"approved": false}')
        return answer

    async def _post(self, question: bytes) -> str:
        body = bytearray()
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        async with (
            new_client(self._address) as client,
            client.stream("POST", self._url, content=question, headers=headers) as response,
        ):
            if not response.is_success:
                raise _unanswered(f"answered with HTTP {response.status_code}")
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MIB:
                    raise _unanswered("sent more than 1 MiB")
        return body.decode(errors="replace")
