"""Putting an ask to the service that the user named."""

from __future__ import annotations

import math

import anyio
import httpx

from injectscope.core.errors import InputError
from injectscope.core.limits import MIB
from injectscope.endpoints.targets import Address
from injectscope.enforcement.turn import CallVerdict
from injectscope.protocols.replies import json_bytes, json_object
from injectscope.proxy.upstreams import new_client


class NoApprovalError(Exception):
    """The service said neither yes nor no."""


class ApprovalService:
    def __init__(self, url: str, seconds: float) -> None:
        if not (math.isfinite(seconds) and seconds > 0):
            raise InputError("--approval-timeout must be a number of seconds above 0.")
        self._address, self._seconds = Address.parse(url), seconds
        self._url = url.strip() if "://" in url else f"{self._address.scheme}://{url.strip()}"

    async def approves(self, verdict: CallVerdict) -> bool:
        question = verdict.facts | verdict.content | {"tool": verdict.call.tool}
        try:
            with anyio.fail_after(self._seconds):
                answer = json_object(await self._post(json_bytes(question))).get("approved")
        except TimeoutError:
            raise NoApprovalError(f"gave no answer in {self._seconds:g} seconds") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise NoApprovalError(f"gave no answer ({type(error).__name__})") from None
        except InputError:
            answer = None
        if not isinstance(answer, bool):
            raise NoApprovalError('must answer {"approved": true} or {"approved": false}')
        return answer

    async def _post(self, question: bytes) -> str:
        body = bytearray()
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        async with (
            new_client(self._address) as client,
            client.stream("POST", self._url, content=question, headers=headers) as response,
        ):
            if not response.is_success:
                raise NoApprovalError(f"answered with HTTP {response.status_code}")
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MIB:
                    raise NoApprovalError("sent more than 1 MiB")
        return body.decode(errors="replace")
