"""Serves a fine-tuned model over HTTP, and predicts for concurrent requests in one batch.

    pip install fastapi uvicorn
    MODEL=served uvicorn --app-dir=examples server:app --host=127.0.0.1

POST /predict takes a record such as {"text": "Ada lived in London."}, and returns its row.
"""

import asyncio
import contextlib
import os
from typing import Any

import fastapi

import spanbert_jax

MAX_BATCH_SIZE = 64
MAX_WAITING_REQUESTS = 1024
MAX_CHARACTERS = 100_000


async def predict_in_batches(model, queue):
    """Run the model, each time on all the requests that arrived while it was last busy."""
    while True:
        batch = [await queue.get()]
        while len(batch) < MAX_BATCH_SIZE and not queue.empty():
            batch.append(queue.get_nowait())
        records, replies = zip(*batch, strict=True)
        try:
            # The model runs in a thread, so the server goes on accepting requests.
            rows = await asyncio.to_thread(model.predict_records, records)
        except Exception as error:
            rows = [error] * len(batch)
        for reply, row in zip(replies, rows, strict=True):
            if not reply.cancelled():
                (reply.set_exception if isinstance(row, Exception) else reply.set_result)(row)


@contextlib.asynccontextmanager
async def lifespan(app):
    """Load the model before the first request, and keep the batching loop running."""
    model = spanbert_jax.load(os.environ["MODEL"])
    model.warm_up()
    app.state.queue = asyncio.Queue(MAX_WAITING_REQUESTS)
    app.state.loop = asyncio.create_task(predict_in_batches(model, app.state.queue))
    yield
    app.state.loop.cancel()


app = fastapi.FastAPI(lifespan=lifespan)


@app.post("/predict")
async def predict(record: dict[str, Any]):
    if len(str(record)) > MAX_CHARACTERS:
        raise fastapi.HTTPException(413, f"A record may have {MAX_CHARACTERS:,} characters.")
    if app.state.queue.full():
        raise fastapi.HTTPException(503, "Too many requests are waiting. Try again later.")
    reply = asyncio.get_running_loop().create_future()
    app.state.queue.put_nowait(({"id": None} | record, reply))
    row = await reply
    if "error" in row:
        raise fastapi.HTTPException(422, row["error"])
    return row


@app.get("/health")
async def health():
    if app.state.loop.done():
        raise fastapi.HTTPException(503, "The model has stopped.")
    return {"status": "ok", "waiting": app.state.queue.qsize()}
