# Keep every import up here: only modules that are loaded at build time go into the plugin.
import wit_world
from componentize_py_types import Err
from wit_world.imports import output
from wit_world.imports.types import (
    Message,
    Retry,
    Verdict,
    Verdict_Ack,
    Verdict_Nack,
    Verdict_Reject,
)


class WitWorld(wit_world.WitWorld):
    def handle(self, message: Message) -> Verdict:
        if not message.value.startswith(b"{"):
            print(f"rejecting offset {message.offset}")
            return Verdict_Reject("not a JSON object")
        if message.attempt == 1 and b'"flaky"' in message.value:
            return Verdict_Nack(Retry("not ready yet", after_ms=None))
        try:
            output.emit("processed", message.key, message.value, headers=[])
        except Err as error:
            return Verdict_Nack(Retry(error.value, after_ms=None))
        return Verdict_Ack()
