// For each line of input, one request by AG-UI's own client, which verifies every event.
const readline = require("node:readline");
const { HttpAgent } = require("@ag-ui/client");

const print = (line) => console.log(JSON.stringify(line));

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { url, messages, resume } = JSON.parse(line);
    const agent = new HttpAgent({ url, threadId: "thread", initialMessages: messages });
    const faults = [];
    console.warn = console.error = (...words) => faults.push(words.join(" "));
    try {
      await agent.runAgent({ runId: "mine", resume }, { onEvent: ({ event }) => print({ event }) });
    } catch (error) {
      faults.push(String(error));
    }
    print({ messages: agent.messages, faults });
  }
}

main();
