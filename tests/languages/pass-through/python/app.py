import wit_world
from wit_world.imports.types import Message, Verdict, Verdict_Ack


class WitWorld(wit_world.WitWorld):
    def handle(self, message: Message) -> Verdict:
        return Verdict_Ack()
