/** @import { Message, Verdict } from "verdict:plugin/types@0.1.0" */
import { emit } from "verdict:plugin/output@0.1.0";

const decoder = new TextDecoder();

/** @type {(message: Message) => Verdict} */
export function handle(message) {
  const text = decoder.decode(message.value);
  if (!text.startsWith("{")) {
    console.log(`rejecting offset ${message.offset}`);
    return { tag: "reject", val: "not a JSON object" };
  }
  if (message.attempt === 1 && text.includes('"flaky"')) {
    return { tag: "nack", val: { reason: "not ready yet" } };
  }
  try {
    emit("processed", message.key, message.value, []);
  } catch (error) {
    return { tag: "nack", val: { reason: /** @type {Error} */ (error).message } };
  }
  return { tag: "ack" };
}
