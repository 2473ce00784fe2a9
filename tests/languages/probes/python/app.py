"""Uses state, the environment and HTTP, or raises."""

import os

import wit_world
from wit_world.imports import state
from wit_world.imports.types import Message, Retry, Verdict, Verdict_Ack, Verdict_Nack

from wasi_http import request


class WitWorld(wit_world.WitWorld):
    def handle(self, message: Message) -> Verdict:
        if message.value == b"crash":
            raise ValueError("on purpose")
        tally = (state.get(b"tally") or b"") + b"|"
        state.set(b"tally", tally)
        url = os.environ["URL"]
        print(url, len(tally))

        try:
            response = request("POST", url, body=message.value)
        except ConnectionError as error:
            return Verdict_Nack(Retry(f"no answer: {error}", after_ms=None))
        print("answer", response.status, len(response.body))
        return Verdict_Ack()
