const runs = document.getElementById("runs");
const events = document.getElementById("events");
let source;

function item(text) {
  return Object.assign(document.createElement("li"), { textContent: text });
}

function show(runId) {
  source?.close();
  events.replaceChildren();
  source = new EventSource(`api/runs/${encodeURIComponent(runId)}/stream`);
  source.onmessage = (message) => events.append(item(JSON.parse(message.data).event_type));
}

async function listRuns() {
  const page = await (await fetch("api/runs")).json();
  runs.replaceChildren(
    ...page.runs.map((run) =>
      Object.assign(item(`${run.run_id}: ${run.status}`), { onclick: () => show(run.run_id) }),
    ),
  );
}

listRuns();
setInterval(listRuns, 1000);
