// A mock model server on loopback. It replies with scripted tool calls in the four APIs that the hosts use.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

export interface ToolCall {
  readonly name: string;
  /** A string only for Codex's `apply_patch`. */
  readonly input: object | string;
  readonly namespace?: string;
}

/** A function step is evaluated when its request arrives, so a test can change state between two tool calls. */
export type Step = ToolCall | (() => Promise<ToolCall>);

/** Builds the stream events of one reply: a tool call, or the final text if `call` is undefined. */
type EventBuilder = (call: ToolCall | undefined, id: string) => readonly (object | string)[];

const FINAL_TEXT = "done";

const buildMessagesEvents: EventBuilder = (call, id) => [
  {
    type: "message_start",
    message: {
      id: `msg_${id}`,
      type: "message",
      role: "assistant",
      model: "scripted",
      content: [],
      usage: { input_tokens: 10, output_tokens: 1 },
    },
  },
  {
    type: "content_block_start",
    index: 0,
    content_block: call
      ? { type: "tool_use", id: `toolu_${id}`, name: call.name, input: {} }
      : { type: "text", text: "" },
  },
  {
    type: "content_block_delta",
    index: 0,
    delta: call
      ? { type: "input_json_delta", partial_json: JSON.stringify(call.input) }
      : { type: "text_delta", text: FINAL_TEXT },
  },
  { type: "content_block_stop", index: 0 },
  { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage: { output_tokens: 1 } },
  { type: "message_stop" },
];

function buildResponseItem(call: ToolCall | undefined, id: string): object {
  if (!call) return { type: "message", role: "assistant", id, content: [{ type: "output_text", text: FINAL_TEXT }] };
  const { input, ...toolName } = call;
  return typeof input === "string"
    ? { type: "custom_tool_call", call_id: id, ...toolName, input }
    : { type: "function_call", call_id: id, ...toolName, arguments: JSON.stringify(input) };
}

const buildResponsesEvents: EventBuilder = (call, id) => [
  { type: "response.created", response: { id } },
  { type: "response.output_item.done", item: buildResponseItem(call, id) },
  { type: "response.completed", response: { id, usage: { input_tokens: 10, output_tokens: 1, total_tokens: 11 } } },
];

const buildGenerateContentEvents: EventBuilder = (call) => {
  const part = call ? { functionCall: { name: call.name, args: call.input } } : { text: FINAL_TEXT };
  const candidate = { content: { role: "model", parts: [part] }, finishReason: "STOP" };
  return [{ candidates: [candidate], usageMetadata: { promptTokenCount: 10, totalTokenCount: 11 } }];
};

const buildChatCompletionEvents: EventBuilder = (call, id) => {
  const functionCall = call && { name: call.name, arguments: JSON.stringify(call.input) };
  const delta = functionCall
    ? { tool_calls: [{ index: 0, id, type: "function", function: functionCall }] }
    : { content: FINAL_TEXT };
  const finalChoice = { index: 0, delta: {}, finish_reason: call ? "tool_calls" : "stop" };
  return [
    { id, choices: [{ index: 0, delta: { role: "assistant", ...delta } }] },
    { id, choices: [finalChoice], usage: { prompt_tokens: 10, completion_tokens: 1, total_tokens: 11 } },
    "[DONE]",
  ];
};

const EVENT_BUILDERS_BY_PATH: readonly (readonly [RegExp, EventBuilder])[] = [
  [/\/messages(\?|$)/, buildMessagesEvents],
  [/\/responses$/, buildResponsesEvents],
  [/:streamGenerateContent/, buildGenerateContentEvents],
  [/\/chat\/completions$/, buildChatCompletionEvents],
];

function formatSseFrame(event: object | string): string {
  if (typeof event === "string") return `data: ${event}\n\n`;
  return `${"type" in event ? `event: ${String(event.type)}\n` : ""}data: ${JSON.stringify(event)}\n\n`;
}

export class ScriptedModel implements AsyncDisposable {
  /** The body of each request that offered tools: one before each step, and one after the last. */
  turns: string[] = [];
  #steps: readonly Step[] = [];
  #replyCount = 0;
  readonly #server = createServer(async (request, response) => {
    const body = await text(request);
    const buildEvents = EVENT_BUILDERS_BY_PATH.find(([path]) => path.test(request.url ?? ""))?.[1];
    if (!buildEvents) return void response.writeHead(404).end();
    const offersTools = Boolean((JSON.parse(body) as { tools?: unknown[] }).tools?.length);
    const step = offersTools ? this.#steps[this.turns.length] : undefined;
    if (offersTools) this.turns.push(body);
    const events = buildEvents(typeof step === "function" ? await step() : step, `call_${++this.#replyCount}`);
    response.writeHead(200, { "content-type": "text/event-stream" }).end(events.map(formatSseFrame).join(""));
  });

  static async start(): Promise<ScriptedModel> {
    const model = new ScriptedModel();
    await once(model.#server.listen(0, "127.0.0.1"), "listening");
    return model;
  }

  get url(): string {
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  /** Replaces the script, and clears `turns`. */
  setSteps(...steps: Step[]): void {
    this.#steps = steps;
    this.turns = [];
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#server.closeAllConnections();
    await this.#server[Symbol.asyncDispose]();
  }
}
