export function handle() {
  return { tag: "ack" };
}
