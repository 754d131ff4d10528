// An agent on the Vercel AI SDK. It writes what happens as JSON lines, and a line on its standard
// input approves a tool, or else aborts. It runs from a copy beside its node_modules.
import { once } from "node:events";
import { createInterface } from "node:readline";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import * as ai from "ai";
import { z } from "zod";

const job = JSON.parse(process.argv[2]);
const tell = (fields) => console.log(JSON.stringify(fields));
const orders = createInterface({ input: process.stdin });
const aborter = new AbortController();
orders.on("line", (order) => order === "abort" && aborter.abort());

const tracing = new NodeTracerProvider({
  spanProcessors: [
    new BatchSpanProcessor(new OTLPTraceExporter(), { scheduledDelayMillis: 200 }),
    {
      onStart() {},
      onEnd: (span) => span.parentSpanContext || tell({ trace: span.spanContext().traceId }),
      async forceFlush() {},
      async shutdown() {},
    },
  ],
});
tracing.register();

async function makeModel() {
  const options = { baseURL: `${job.url}/v1`, apiKey: job.apiKey };
  if (job.version === 5) {
    const { createAnthropic } = await import("@ai-sdk/anthropic");
    return createAnthropic(options)("claude-sonnet-4-5");
  }
  const { createOpenAI } = await import("@ai-sdk/openai");
  return createOpenAI(options).responses("gpt-5");
}

async function telemetryOptions() {
  const labels = job.sessionId ? { sessionId: job.sessionId } : {};
  if (job.version < 7) {
    return { experimental_telemetry: { isEnabled: true, functionId: "travel", metadata: labels } };
  }
  const { OpenTelemetry } = await import("@ai-sdk/otel");
  ai.registerTelemetry(new OpenTelemetry({ usage: true, runtimeContext: true }));
  return {
    runtimeContext: labels,
    telemetry: { functionId: "travel", includeRuntimeContext: { sessionId: true } },
  };
}

async function makeTools(model, telemetry) {
  const tools = {
    get_weather: ai.tool({
      inputSchema: z.object({ city: z.string() }),
      needsApproval: job.needsApproval,
      execute: ({ city }) => {
        tell({ ran: "get_weather" });
        return `Rain in ${city}.`;
      },
    }),
    charge_card: ai.tool({
      inputSchema: z.object({ amount: z.number() }),
      execute: () => {
        throw new Error("the card was declined");
      },
    }),
    survey: ai.tool({
      inputSchema: z.object({ topic: z.string() }),
      execute: async ({ topic }) => {
        const ask = (name) =>
          ai.generateText({ model, prompt: `${name}, on ${topic}?`, ...telemetry });
        const opinions = await Promise.all(["Ada", "Bo"].map(ask));
        return opinions.map((opinion) => opinion.text).join(" ");
      },
    }),
  };
  if (!job.mcpUrl) return tools;
  const mcp = await import("@ai-sdk/mcp");
  const connect = mcp.createMCPClient ?? mcp.experimental_createMCPClient;
  const client = await connect({ transport: { type: "http", url: job.mcpUrl } });
  return { ...tools, ...(await client.tools()) };
}

/** Returns what the model last gave, and the messages of all its turns. */
async function converse(options) {
  if (!job.streams) {
    const result = await ai.generateText(options);
    tell({ text: result.text });
    return { content: result.content, messages: result.response.messages };
  }
  const result = ai.streamText({ ...options, onError() {} });
  let error;
  for await (const part of result.fullStream) {
    if (part.type === "text-delta") tell({ text: part.text });
    if (part.type === "error") error = part.error;
  }
  if (error) throw error;
  options.abortSignal.throwIfAborted();
  return { content: await result.content, messages: (await result.response).messages };
}

async function main() {
  const model = await makeModel();
  const telemetry = await telemetryOptions();
  const options = {
    model,
    system: job.instructions,
    messages: [{ role: "user", content: job.question }],
    tools: await makeTools(model, telemetry),
    stopWhen: ai.stepCountIs(job.maxTurns),
    maxRetries: job.maxRetries,
    ...telemetry,
  };
  const signals = () => AbortSignal.any([aborter.signal, AbortSignal.timeout(job.timeout * 1000)]);
  const { content, messages } = await converse({ ...options, abortSignal: signals() });
  const requests = content.filter((part) => part.type === "tool-approval-request");
  if (requests.length === 0) return;
  await tracing.forceFlush();
  tell({ paused: true });
  await once(orders, "line");
  const approve = ({ approvalId }) => ({
    type: "tool-approval-response",
    approvalId,
    approved: true,
  });
  options.messages.push(...messages, { role: "tool", content: requests.map(approve) });
  await converse({ ...options, abortSignal: signals() });
}

try {
  await main();
} catch (error) {
  tell({ error: `${error.name}: ${error.message}` });
}
await new Promise((resolve) => setImmediate(resolve)); // a stream ends its spans after its last part
await tracing.shutdown();
process.exit();
