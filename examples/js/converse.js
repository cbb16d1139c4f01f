// Has Belay's shell agent run a command, allows it, and prints the reply.
//
//   NATS_URL=… NATS_CREDS=project.default.approver.creds node converse.js PROJECT THREAD TEXT

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { connect, credsAuthenticator } from "@nats-io/transport-node";

/**
 * The parts of docs/reference/schemas.json that are used here.
 * @typedef {{seq: number, message?: string, run?: string}} Receipt
 * @typedef {{seq: number, run?: string} & (
 *   {type: "run.dispatched", data: {message: string}} |
 *   {type: "request.pending", data: {request: string, command?: string}} |
 *   {type: "agent.text", data: {text: string}} |
 *   {type: "run.ended", data: {outcome: string, error?: string}})} Event
 */

const [project, thread, text] = process.argv.slice(2);
if (!text) throw new Error("give PROJECT THREAD TEXT");

const url = new URL(process.env.NATS_URL ?? "nats://127.0.0.1:4222");
const creds = process.env.NATS_CREDS;
const nats = await connect({
  servers: url.host,
  ...(creds ? { authenticator: credsAuthenticator(readFileSync(creds)) } : { token: url.username || undefined }),
  // A project's credentials allow no other inbox.
  inboxPrefix: `belay.reply.${project}`,
});

/** @type {(verb: string, body: object) => Promise<any>} */
async function ask(verb, body) {
  const reply = await nats.request(`belay.api.${project}.${thread}.${verb}`, JSON.stringify(body), { timeout: 30_000 });
  /** @type {{status?: string, code?: string, detail?: string}} */
  const answer = reply.json();
  if (answer.status === "refused") throw new Error(`${answer.code}: ${answer.detail}`);
  return answer;
}

/**
 * Yields the thread's events after a seq. Live commits are MessagePack and can be
 * missed, so they only say when to read the journal, which answers in JSON.
 * @param {number} after
 * @returns {AsyncGenerator<Event>}
 */
async function* follow(after) {
  let wake = () => {};
  nats.subscribe(`belay.live.${project}.${thread}`, { callback: () => wake() });
  for (;;) {
    const news = new Promise((resolve) => {
      wake = () => resolve(null);
      setTimeout(wake, 2000).unref();
    });
    /** @type {{events: Event[] | null, seq: number}} */
    const page = await ask("events", { after });
    for (const event of page.events ?? []) {
      after = event.seq;
      yield event;
    }
    if (after >= page.seq) await news;
  }
}

try {
  // With the same id, a command can be repeated after a timeout and still counts once.
  /** @type {Receipt} */
  const sent = await ask("send", { id: randomUUID(), agent: "shell", mode: "queue", text });
  let run = sent.run; // It is missing while the message waits in the queue.
  for await (const event of follow(sent.seq)) {
    if (event.type === "run.dispatched" && event.data.message === sent.message) run = event.run;
    if (!run || event.run !== run) continue;

    if (event.type === "request.pending") {
      console.error("allowing", event.data.command);
      await ask("answer", { id: randomUUID(), request: event.data.request, decision: "allow" });
    } else if (event.type === "agent.text") {
      process.stdout.write(event.data.text);
    } else if (event.type === "run.ended") {
      if (event.data.outcome !== "completed") throw new Error(`the run ended as ${event.data.outcome} ${event.data.error ?? ""}`);
      break;
    }
  }
} finally {
  await nats.close();
}
