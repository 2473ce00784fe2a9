// Uses state, the environment and HTTP, or throws.
/** @import { Message, Verdict } from "verdict:plugin/types@0.1.0" */
import * as state from "verdict:plugin/state@0.1.0";
import { getEnvironment } from "wasi:cli/environment@0.2.12";

const TALLY = new TextEncoder().encode("tally");

/** @type {(message: Message) => Promise<Verdict>} */
export async function handle(message) {
  const body = new TextDecoder().decode(message.value);
  if (body === "crash") throw new Error("on purpose");
  const tally = (state.get(TALLY)?.[0] ?? 0) + 1;
  state.set(TALLY, Uint8Array.of(tally));
  const url = Object.fromEntries(getEnvironment()).URL;
  console.log(url, tally);

  try {
    const response = await fetch(url, { method: "POST", body });
    console.log("answer", response.status, (await response.text()).length);
  } catch (error) {
    return { tag: "nack", val: { reason: `no answer: ${error}` } };
  }
  return { tag: "ack" };
}
