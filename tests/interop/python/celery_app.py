"""The Celery application, built alike by the tests and by the workers that they start."""

import os
import time
from pathlib import Path

from celery import Celery

from support import URL, eventually


def build(name, queue_type):
    app = Celery(name, broker=URL, backend="rpc://")
    # Names of its own, so that runs can share a broker.
    app.conf.update(task_default_queue=name, control_exchange=name)
    if queue_type == "quorum":
        app.conf.update(
            task_default_queue_type="quorum",
            task_default_exchange_type="topic",  # delayed delivery cannot use a direct exchange
            broker_transport_options={"confirm_publish": True},
        )

    @app.task(name="add", shared=False)
    def add(a, b):
        return a + b

    @app.task(name="clock", shared=False)
    def clock():
        return time.time()

    @app.task(name="flaky", shared=False, bind=True, max_retries=2)
    def flaky(self, failures):
        if self.request.retries < failures:
            raise self.retry(exc=ValueError("still failing"), countdown=1)
        return self.request.retries

    @app.task(name="hold", shared=False)
    def hold(until):
        return eventually(Path(until).exists, "the test to let go")

    @app.task(name="route", shared=False, bind=True)
    def route(self):
        return {"at": time.time(), "key": self.request.delivery_info["routing_key"]}

    return app


if "INTEROP_APP" in os.environ:
    app = build(*os.environ["INTEROP_APP"].split())
