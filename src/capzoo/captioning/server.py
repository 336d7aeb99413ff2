"""A warm model behind HTTP. Requests that arrive together are captioned in one batch."""

import asyncio
import ipaddress
import logging
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import python_multipart  # noqa: F401  (FastAPI would miss it only at the first upload)
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

from capzoo.captioning.engine import BATCH_SIZE, Engine, Outcome
from capzoo.captioning.sources import Photo
from capzoo.errors import CapzooError, first_line

log = logging.getLogger(__name__)

MAX_UPLOAD, UPLOAD_SECONDS = 50 * 2**20, 60
QUEUED_BATCHES = 4  # requests past this many batches get a 503
GATHER_SECONDS = 0.01  # how long a batch that is not full waits for one more photo


def serve(engine: Engine, host: str, port: int, token: str | None) -> None:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not token and not ipaddress.ip_address(address[0]).is_loopback:
            raise CapzooError(f"Other machines can reach --host {host}, so it needs a token. Set CAPZOO_TOKEN.")
        listener = socket.create_server(address, family=family)
    except (OSError, OverflowError) as error:
        raise CapzooError(f"Cannot listen on {host}:{port} ({first_line(error)}). Change --host or --port.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body waits behind its header
        log.info(f"Serving {engine.label} at http://{host}:{listener.getsockname()[1]}/caption")
        uvicorn.Server(uvicorn.Config(create_app(engine, token), log_level="warning")).run([listener])


def create_app(engine: Engine, token: str | None = None) -> FastAPI:
    queue: asyncio.Queue[tuple[Photo, asyncio.Future[Outcome]]] = asyncio.Queue()
    size = engine.batch_size or BATCH_SIZE
    places = asyncio.Semaphore(QUEUED_BATCHES * max(BATCH_SIZE, size))

    async def work() -> None:
        while True:
            batch = [await queue.get()]
            with suppress(TimeoutError):
                while len(batch) < size:
                    batch.append(await asyncio.wait_for(queue.get(), GATHER_SECONDS))
            photos, answers = zip(*batch, strict=True)
            try:
                outcomes = await asyncio.to_thread(list, engine.outcomes(photos))
            except Exception as error:  # of the model's own, since a bad photo is an outcome
                log.error(f"Could not caption a batch: {error!r}")
                outcomes = [Outcome(Photo("", error="The model failed. The server's log has the cause."), {})] * size
            for answer, outcome in zip(answers, outcomes, strict=False):
                if not answer.cancelled():
                    answer.set_result(outcome)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(work())
        yield
        worker.cancel()

    app = FastAPI(lifespan=lifespan, openapi_url=None)

    @app.get("/health")
    async def health() -> dict:
        return {"status": "ok"}

    @app.post("/caption")
    async def caption(request: Request) -> dict:
        given = request.headers.get("authorization", "").encode("latin-1")
        if token and not secrets.compare_digest(given, f"Bearer {token}".encode()):
            await _body(request, 0)
            raise HTTPException(401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})
        if places.locked():
            await _body(request, 0)
            raise HTTPException(503, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        async with places:
            answer = asyncio.get_running_loop().create_future()
            queue.put_nowait((Photo("image", await _upload(request)), answer))
            outcome = await answer
        if outcome.photo.error:
            raise HTTPException(422 if outcome.photo.digest else 500, outcome.photo.error)
        return outcome.record

    return app


async def _body(request: Request, limit: int) -> bytes | None:
    """None if it is past the limit. It is still read to its end, since many clients listen only after that."""
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for piece in request.stream():
                body += piece if len(body) <= limit else b""
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The upload did not finish within {UPLOAD_SECONDS} seconds.") from None
    return bytes(body) if len(body) <= limit else None


async def _upload(request: Request) -> bytes:
    if (body := await _body(request, MAX_UPLOAD)) is None:
        raise HTTPException(413, f"The upload is larger than the limit of {MAX_UPLOAD // 2**20} MB. Scale it down.")

    async def replay() -> dict:
        return {"type": "http.request", "body": body}

    async with Request(request.scope, replay).form(max_files=1) as form:
        if not isinstance(image := form.get("image"), UploadFile):
            raise HTTPException(422, "Upload the photo as a file, in the multipart field `image`.")
        return await image.read()
